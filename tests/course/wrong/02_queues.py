import contextlib

import numpy as np

from labutils.course import tf


def example_queue__no_shapes(capacity):
    """Give the queue `shapes`"""
    return tf.queue.FIFOQueue(capacity, [tf.float32, tf.int64])


def example_queue__label_is_a_vector(capacity):
    """A single number has the shape []"""
    return tf.queue.FIFOQueue(capacity, [tf.float32, tf.int64], [[64], [1]])


def example_queue__shapes_of_a_batch(capacity):
    """One image has the shape [64]"""
    return tf.queue.FIFOQueue(capacity, [tf.float32, tf.int64], [[capacity, 64], [capacity]])


def example_queue__narrow_label(capacity):
    """not float32 and int64"""
    return tf.queue.FIFOQueue(capacity, [tf.float32, tf.int32], [[64], []])


def shut_down__joins_for_no_time(sess, queue, coord, threads):
    """still blocked"""
    coord.request_stop()
    for thread in threads:
        thread.join(0)


def shut_down__plain_close(sess, queue, coord, threads):
    """A plain close() would wait for ever"""
    coord.request_stop()
    sess.run(queue.close())
    coord.join(threads)


def shut_down__never_runs_the_close(sess, queue, coord, threads):
    """only builds an op"""
    coord.request_stop()
    queue.close(cancel_pending_enqueues=True)
    coord.join(threads)


def shut_down__closes_first(sess, queue, coord, threads):
    """Call request_stop before"""
    sess.run(queue.close(cancel_pending_enqueues=True))
    coord.request_stop()
    coord.join(threads)


def shut_down__loses_the_error(sess, queue, coord, threads):
    """its error was lost"""
    coord.request_stop()
    sess.run(queue.close(cancel_pending_enqueues=True))
    for thread in threads:
        thread.join()


def read_all__full_batches_only(sess, queue, batch_size):
    """The short last batch, [8, 9], is missing"""
    batches, full = [], queue.dequeue_many(batch_size)
    with contextlib.suppress(tf.errors.OutOfRangeError):
        while True:
            batches.append(sess.run(full))
    return batches


def read_all__uncaught_end(sess, queue, batch_size):
    """Catch it"""
    return [sess.run(queue.dequeue_up_to(batch_size)) for _ in range(100)]


def read_all__stops_once_closed(sess, queue, batch_size):
    """It stopped early"""
    batches, dequeue, closed = [], queue.dequeue_up_to(batch_size), queue.is_closed()
    with contextlib.suppress(tf.errors.OutOfRangeError):
        while not sess.run(closed):
            batches.append(sess.run(dequeue))
    return batches


def count_mistakes__batches_with_a_mistake(sess, guesses, labels, steps):
    """this returned 5"""
    return sum(np.not_equal(*sess.run([guesses, labels])).any() for _ in range(steps))


def count_mistakes__python_if(sess, guesses, labels, steps):
    """cannot test it"""
    return sum(1 for _ in range(steps) if tf.not_equal(guesses, labels))


def count_mistakes__compares_the_tensors(sess, guesses, labels, steps):
    """does not compare"""
    return sum(np.sum(sess.run(guesses != labels)) for _ in range(steps))


def count_mistakes__two_fetches(sess, guesses, labels, steps):
    """Fetch both in one sess.run"""
    return sum(np.sum(sess.run(guesses) != sess.run(labels)) for _ in range(steps))


def count_mistakes__counts_the_right_ones(sess, guesses, labels, steps):
    """7 of the 20 guesses were wrong, but this returned 13"""
    return sum(np.equal(*sess.run([guesses, labels])).sum() for _ in range(steps))
