import numpy as np

from labutils.course import tf


def rebalance__casts(common, rare, share):
    selector = tf.cast(tf.random.uniform([]) >= share, tf.int32)
    return tf.queue.QueueBase.from_list(selector, [rare, common]).dequeue()


def rebalance__batch_of_one(common, rare, share):
    selector = tf.where(share > tf.random.uniform(()), 0, 1)
    return tf.queue.QueueBase.from_list(selector, [rare, common]).dequeue_many(1)


def rebalance__cond(common, rare, share):
    return tf.cond(tf.random.uniform(()) < share, rare.dequeue, common.dequeue)


def rebalance__python_inside_the_graph(common, rare, share):
    selector = tf.numpy_function(lambda: np.int32(np.random.random() < share), [], tf.int32)
    return tf.queue.QueueBase.from_list(tf.reshape(selector, ()), [common, rare]).dequeue()


def safe_cond__methods(is_training, train_queue, test_queue):
    return tf.cond(is_training, train_queue.dequeue, test_queue.dequeue)


def safe_cond__named_functions(is_training, train_queue, test_queue):
    def test():
        return test_queue.dequeue()

    def train():
        return train_queue.dequeue()

    return tf.compat.v1.cond(tf.logical_not(is_training), true_fn=test, false_fn=train)


def safe_cond__chooses_the_selector(is_training, train_queue, test_queue):
    selector = tf.cond(is_training, lambda: tf.constant(0), lambda: tf.constant(1))
    return tf.queue.QueueBase.from_list(selector, [train_queue, test_queue]).dequeue()


def overall_accuracy__counts_down(run_batch, count, batch_size):
    left, correct = count, 0
    while left > 0:
        n = batch_size if left > batch_size else left
        correct += round(run_batch(n) * n)
        left -= n
    return correct / count


def overall_accuracy__weighted_average(run_batch, count, batch_size):
    full, rest = divmod(count, batch_size)
    sizes = np.array([batch_size] * full + [rest] * (rest > 0))
    return np.average([run_batch(n) for n in sizes], weights=sizes)


def overall_accuracy__one_at_a_time(run_batch, count, batch_size):
    return np.float32(sum(run_batch(1) for _ in range(count)) / count)
