import contextlib

import numpy as np

from labutils.course import tf


def example_queue__numpy_dtypes(capacity):
    return tf.queue.FIFOQueue(capacity, [np.float32, np.int64], [[64], []])


def example_queue__tuples(capacity):
    return tf.queue.FIFOQueue(capacity=capacity, dtypes=("float32", "int64"), shapes=[(64,), ()])


def example_queue__named_components(capacity):
    shapes = [tf.TensorShape([64]), tf.TensorShape([])]
    return tf.compat.v1.FIFOQueue(capacity, [tf.float32, tf.int64], shapes, ["image", "label"])


def shut_down__builds_the_close_first(sess, queue, coord, threads):
    close = queue.close(True)
    coord.request_stop()
    close.run(session=sess)
    coord.join(threads=threads, stop_grace_period_secs=30)


def shut_down__joins_each_thread(sess, queue, coord, threads):
    coord.request_stop()
    sess.run(queue.close(cancel_pending_enqueues=True))
    for thread in threads:
        thread.join()
    coord.raise_requested_exception()


def shut_down__asks_only_if_nobody_has(sess, queue, coord, threads):
    try:
        if not coord.should_stop():
            coord.request_stop()
        sess.run([queue.close(cancel_pending_enqueues=True)])
    finally:
        coord.join(threads)


def read_all__breaks_out(sess, queue, batch_size):
    batches = []
    while True:
        try:
            batches.append(sess.run(queue.dequeue_up_to(batch_size)))
        except tf.errors.OutOfRangeError:
            break
    return batches


def read_all__one_at_a_time(sess, queue, batch_size):
    numbers, dequeue = [], queue.dequeue()
    with contextlib.suppress(tf.errors.OutOfRangeError):
        while True:
            numbers.append(sess.run(dequeue))
    return [numbers[start : start + batch_size] for start in range(0, len(numbers), batch_size)]


def read_all__from_a_generator(sess, queue, batch_size):
    def batches(dequeue):
        try:
            while True:
                yield sess.run(dequeue).tolist()
        except tf.errors.OpError:
            return

    return list(batches(queue.dequeue_up_to(batch_size)))


def count_mistakes__in_the_graph(sess, guesses, labels, steps):
    wrong = tf.reduce_sum(tf.cast(tf.not_equal(guesses, labels), tf.int32))
    return sum(sess.run(wrong) for _ in range(steps))


def count_mistakes__one_by_one(sess, guesses, labels, steps):
    mistakes = 0
    for _ in range(steps):
        for guess, label in zip(*sess.run((guesses, labels)), strict=True):
            if guess != label:
                mistakes += 1
    return mistakes


def count_mistakes__all_at_once(sess, guesses, labels, steps):
    fetched = np.array([sess.run([labels, guesses]) for _ in range(steps)])
    return np.count_nonzero(fetched[:, 0] - fetched[:, 1])
