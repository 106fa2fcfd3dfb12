import numpy as np

from labutils.course import tf


def rebalance__chooses_in_python(common, rare, share):
    """Is the choice made just once?"""
    return rare.dequeue() if np.random.random() < share else common.dequeue()


def rebalance__dequeues_from_both(common, rare, share):
    """took from both queues"""
    return tf.where(tf.random.uniform(()) < share, rare.dequeue(), common.dequeue())


def rebalance__swapped(common, rare, share):
    """It should be about 150"""
    selector = tf.where(tf.random.uniform(()) < share, 0, 1)
    return tf.queue.QueueBase.from_list(selector, [common, rare]).dequeue()


def rebalance__needs_feeding(common, rare, share):
    """depends on a placeholder"""
    selector = tf.compat.v1.placeholder(tf.int32, ())
    return tf.queue.QueueBase.from_list(selector, [common, rare]).dequeue()


def rebalance__returns_the_queue(common, rare, share):
    """the tensor that a dequeue gives"""
    selector = tf.where(tf.random.uniform(()) < share, 1, 0)
    return tf.queue.QueueBase.from_list(selector, [common, rare])


def overall_accuracy__percentage(run_batch, count, batch_size):
    """not a percentage"""
    return 100 * sum(run_batch(1) for _ in range(count)) / count


def overall_accuracy__never_divides(run_batch, count, batch_size):
    """That is their number"""
    return sum(run_batch(1) for _ in range(count))


def overall_accuracy__empty_last_batch(run_batch, count, batch_size):
    """It asked for 0 examples"""
    sizes = [batch_size] * (count // batch_size) + [count % batch_size]
    return sum(n * run_batch(n) for n in sizes) / count


def overall_accuracy__drops_the_rest(run_batch, count, batch_size):
    """8 of 360 examples were never evaluated"""
    return np.mean([run_batch(batch_size) for _ in range(count // batch_size)])


def overall_accuracy__full_last_batch(run_batch, count, batch_size):
    """would wait for ever"""
    return np.mean([run_batch(batch_size) for _ in range(0, count, batch_size)])


def overall_accuracy__mean_of_means(run_batch, count, batch_size):
    """must count for less"""
    return np.mean([run_batch(min(batch_size, count - n)) for n in range(0, count, batch_size)])


def safe_cond__dequeues_outside(is_training, train_queue, test_queue):
    """took from both queues"""
    train_batch, test_batch = train_queue.dequeue(), test_queue.dequeue()
    return tf.cond(is_training, lambda: train_batch, lambda: test_batch)


def safe_cond__swapped(is_training, train_queue, test_queue):
    """is_training=True, it read the test queue"""
    return tf.cond(is_training, test_queue.dequeue, train_queue.dequeue)


def safe_cond__no_cond(is_training, train_queue, test_queue):
    """Now do it with tf.cond"""
    selector = tf.where(is_training, 0, 1)
    return tf.queue.QueueBase.from_list(selector, [train_queue, test_queue]).dequeue()


def safe_cond__python_if(is_training, train_queue, test_queue):
    """cannot test it"""
    return train_queue.dequeue() if is_training else test_queue.dequeue()
