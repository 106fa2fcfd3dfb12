import numpy as np

from labutils.course import tf


def example_queue(capacity):
    return tf.queue.FIFOQueue(capacity, dtypes=[tf.float32, tf.int64], shapes=[[64], []])


def shut_down(sess, queue, coord, threads):
    coord.request_stop()
    sess.run(queue.close(cancel_pending_enqueues=True))
    coord.join(threads)


def read_all(sess, queue, batch_size):
    dequeue = queue.dequeue_up_to(batch_size)
    batches = []
    try:
        while True:
            batches.append(sess.run(dequeue))
    except tf.errors.OutOfRangeError:
        return batches


def count_mistakes(sess, guesses, labels, steps):
    mistakes = 0
    for _ in range(steps):
        guessed, true = sess.run([guesses, labels])
        mistakes += np.sum(guessed != true)
    return mistakes
