import tensorflow as tf


def take_all__waits_for_an_end_that_never_comes(sess, get, size):
    """it waits for ever"""
    batches = []
    try:
        while True:
            batches.append(sess.run(get))
    except tf.errors.OutOfRangeError:
        return batches


def take_all__catches_everything(sess, get, size):
    """it waits for ever"""
    batches = []
    try:
        while True:
            batches.append(sess.run(get, options=tf.compat.v1.RunOptions(timeout_in_ms=100)))
    except Exception:
        return batches


def take_all__one_run_for_all(sess, get, size):
    """but you returned"""
    return sess.run([get] * sess.run(size))


def take_all__tests_the_op(sess, get, size):
    """Fetch the value first"""
    batches = []
    while size > 0:
        batches.append(sess.run(get))
    return batches


def take_all__never_runs_the_get(sess, get, size):
    """sess.run(get)"""
    return [get for _ in range(sess.run(size))]


def take_all__leaves_the_last(sess, get, size):
    """but you returned"""
    return [sess.run(get) for _ in range(sess.run(size) - 1)]


def staged_epoch__no_warm_up(batches, ahead, put, step):
    """empty area"""
    for batch in batches:
        step(batch)


def staged_epoch__drops_the_tail(batches, ahead, put, step):
    """Each batch is due once"""
    for batch in batches[:ahead]:
        put(batch)
    for batch in batches[ahead:]:
        step(batch)


def staged_epoch__puts_between_steps(batches, ahead, put, step):
    """overlaps with nothing"""
    for batch in batches:
        put(batch)
        step(None)


def staged_epoch__ignores_ahead(batches, ahead, put, step):
    """It should put 2"""
    put(batches[0])
    for batch in [*batches[1:], None]:
        step(batch)


def staged_epoch__lets_the_area_run_down(batches, ahead, put, step):
    """the steps found [2, 1, 1, 1, 1]"""
    for batch in batches[:ahead]:
        put(batch)
    for batch in [*[None] * (ahead - 1), *batches[ahead:], None]:
        step(batch)


def staged_rate__the_factor(plain_rate, batch_size, copy_seconds):
    """That is the factor"""
    step = batch_size / plain_rate
    return step / max(copy_seconds, step - copy_seconds)


def staged_rate__steps_per_second(plain_rate, batch_size, copy_seconds):
    """That is steps per second"""
    return 1 / max(copy_seconds, batch_size / plain_rate - copy_seconds)


def staged_rate__always_doubles(plain_rate, batch_size, copy_seconds):
    """gave 200, not 125 images/s."""
    return 2 * plain_rate


def staged_rate__takes_the_step_for_the_computing(plain_rate, batch_size, copy_seconds):
    """already includes the copy"""
    return batch_size / max(batch_size / plain_rate, copy_seconds)


def staged_rate__hides_any_copy(plain_rate, batch_size, copy_seconds):
    """the copy is the longer part"""
    return batch_size / (batch_size / plain_rate - copy_seconds)
