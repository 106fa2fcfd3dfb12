import numpy as np

from labutils import Feeder


def debug_step__slices_the_list(sess, train, loss, labels):
    return sess.run([train, loss, labels])[1:]


def debug_step__fetches_a_dict(sess, train, loss, labels):
    values = sess.run({"train": train, "loss": loss, "labels": labels})
    return float(values["loss"]), values["labels"].tolist()


def debug_step__nested_fetch(sess, train, loss, labels):
    pair, _ = sess.run(((loss, labels), train))
    return pair


def to_element__casts_first(batch):
    pixels = batch["pixels"].astype("float32")
    pixels /= 16
    return pixels.reshape(len(pixels), -1), np.asarray(batch["digit"], dtype="int64")


def to_element__one_image_at_a_time(batch):
    images = [image.flatten() / 16.0 for image in batch["pixels"]]
    return [np.array(images, dtype=np.float32), np.array(batch["digit"]).astype(np.int64)]


def to_element__multiplies(batch):
    images = np.reshape(batch.pop("pixels"), (len(batch["digit"]), 64))
    return np.float32(images * 0.0625), np.int64(batch["digit"])


def should_warn__from_the_work(waits, works):
    if not waits:
        return False
    return 1 - sum(works) / (sum(waits) + sum(works)) >= 0.1


def should_warn__no_division(waits, works):
    return 9 * sum(waits) > sum(works)


def should_warn__numpy_means(waits, works):
    return len(waits) > 0 and 100 * np.mean(waits) / np.mean(np.add(waits, works)) > 10


def one_pass__appends(read, count):
    batches = []
    with Feeder(read, over=list(range(count)), batch=32, workers=4, capacity=100) as feeder:
        for images, labels in feeder:
            batches.append((images.numpy(), labels.numpy()))
    return batches


def one_pass__closes_by_hand(read, count):
    feeder = Feeder(lambda number: read(number), over=np.arange(count), workers=4, batch=32)
    try:
        return [[images, labels] for images, labels in feeder]
    finally:
        feeder.close()


def one_pass__stacks_by_hand(read, count):
    with Feeder(read, over=range(count), workers=4) as feeder:
        images, labels = map(np.array, zip(*feeder, strict=True))
    return [(images[n : n + 32], labels[n : n + 32]) for n in range(0, count, 32)]
