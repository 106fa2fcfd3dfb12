import numpy as np

from labutils import Feeder


def debug_step__two_runs(sess, train, loss, labels):
    """took 2 batches"""
    seen = sess.run(labels)
    return sess.run([train, loss])[1], seen


def debug_step__never_trains(sess, train, loss, labels):
    """not trained"""
    return sess.run([loss, labels])


def debug_step__returns_all_three(sess, train, loss, labels):
    """Return a pair"""
    return sess.run([train, loss, labels])


def debug_step__returns_tensors(sess, train, loss, labels):
    """tensor of the graph"""
    sess.run([train, loss, labels])
    return loss, labels


def debug_step__feeds_the_labels_back(sess, train, loss, labels):
    """took 2 batches"""
    seen = sess.run(labels)
    return sess.run([train, loss], {labels: seen})[1], seen


def debug_step__no_list(sess, train, loss, labels):
    """in one list"""
    return sess.run(train, loss, labels)


def debug_step__returns_the_train_op(sess, train, loss, labels):
    """what running `train` gives"""
    return sess.run([train, labels])


def debug_step__swapped(sess, train, loss, labels):
    """the loss, one number, first"""
    return sess.run([train, labels, loss])[1:]


def to_element__divides_by_the_maximum(batch):
    """faint batch"""
    images = batch["pixels"].reshape(-1, 64).astype(np.float32)
    return images / images.max(), np.array(batch["digit"], np.int64)


def to_element__floor_division(batch):
    """as it does with `//`"""
    images = batch["pixels"].reshape(-1, 64) // 16
    return images.astype(np.float32), np.array(batch["digit"], np.int64)


def to_element__divides_by_255(batch):
    """16 should become 1, and in its place is 0.06"""
    images = batch["pixels"].reshape(-1, 64) / 255
    return images.astype(np.float32), np.array(batch["digit"], np.int64)


def to_element__always_32(batch):
    """cannot reshape"""
    images = batch["pixels"].reshape(32, 64) / 16
    return images.astype(np.float32), np.array(batch["digit"], np.int64)


def to_element__float64(batch):
    """are float64"""
    return batch["pixels"].reshape(-1, 64) / 16, np.array(batch["digit"], np.int64)


def to_element__not_flattened(batch):
    """shape (32, 8, 8)"""
    return batch["pixels"].astype(np.float32) / 16, np.array(batch["digit"], np.int64)


def to_element__not_scaled(batch):
    """16 should become 1, and in its place is 16"""
    return batch["pixels"].reshape(-1, 64).astype(np.float32), np.array(batch["digit"], np.int64)


def should_warn__any_wait(waits, works):
    """Every step waits"""
    return any(wait > 0 for wait in waits)


def should_warn__divides_by_work(waits, works):
    """of the work alone"""
    return bool(works) and sum(waits) / sum(works) >= 0.1


def should_warn__averages_the_shares(waits, works):
    """one long wait"""
    return np.mean(np.array(waits) / (np.array(waits) + works)) > 0.1


def should_warn__last_step_only(waits, works):
    """half-way through"""
    return bool(waits) and waits[-1] / (waits[-1] + works[-1]) > 0.1


def should_warn__any_bad_step(waits, works):
    """Only the last step waited"""
    return any(wait / (wait + work) > 0.1 for wait, work in zip(waits, works, strict=True))


def should_warn__returns_the_share(waits, works):
    """Return True or False"""
    return sum(waits) / sum(waits + works) if waits else False


def should_warn__no_steps(waits, works):
    """no steps yet"""
    return sum(waits) / (sum(waits) + sum(works)) >= 0.1


def one_pass__one_worker(read, count):
    """the most was 1"""
    with Feeder(read, over=range(count), batch=32) as feeder:
        return list(feeder)


def one_pass__eight_workers(read, count):
    """Four reads should be under way"""
    with Feeder(read, over=range(count), workers=8, batch=32) as feeder:
        return list(feeder)


def one_pass__processes(read, count):
    """on threads, not in processes"""
    with Feeder(read, over=range(count), workers=4, batch=32, processes=True) as feeder:
        return list(feeder)


def one_pass__returns_the_feeder(read, count):
    """inside the `with` block"""
    with Feeder(read, over=range(count), workers=4, batch=32) as feeder:
        return feeder


def one_pass__shuffled(read, count):
    """in order"""
    with Feeder(read, over=range(count), workers=4, batch=32, shuffle=32) as feeder:
        return list(feeder)


def one_pass__unbatched(read, count):
    """single examples"""
    with Feeder(read, over=range(count), workers=4) as feeder:
        return list(feeder)
