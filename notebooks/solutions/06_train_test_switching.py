"""Solutions for 06_train_test_switching. `lesson.solution("name")` shows one at a time."""

from labutils.course import tf


def rebalance(common, rare, share):
    # The random number is a tensor, so it is drawn afresh in every run.
    selector = tf.where(tf.random.uniform(()) < share, 1, 0)
    return tf.queue.QueueBase.from_list(selector, [common, rare]).dequeue()


def safe_cond(is_training, train_queue, test_queue):
    # Each dequeue op is created inside its branch, so it runs only when that branch is chosen.
    return tf.cond(is_training, lambda: train_queue.dequeue(), lambda: test_queue.dequeue())


def overall_accuracy(run_batch, count, batch_size):
    correct = 0
    for start in range(0, count, batch_size):
        n = min(batch_size, count - start)
        correct += n * run_batch(n)  # so that a short batch counts for less
    return correct / count
