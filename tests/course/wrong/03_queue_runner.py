import contextlib

from labutils.course import tf

v1 = tf.compat.v1


def make_runner__loads_while_building(queue, load, threads):
    """load ran while the graph was built"""
    return v1.train.QueueRunner(queue, [queue.enqueue(load())] * threads)


def make_runner__one_thread(queue, load, threads):
    """3 are needed, not 1"""
    return v1.train.QueueRunner(queue, [queue.enqueue(v1.py_func(load, [], queue.dtypes))])


def make_runner__never_enqueues(queue, load, threads):
    """left the queue empty"""
    return v1.train.QueueRunner(queue, [v1.py_func(load, [], queue.dtypes)[0]] * threads)


def make_runner__returns_what_adding_it_gives(queue, load, threads):
    """gives back None"""
    enqueue = queue.enqueue(v1.py_func(load, [], queue.dtypes))
    return v1.train.add_queue_runner(v1.train.QueueRunner(queue, [enqueue] * threads))


def _count_steps(sess, step, max_steps, catch=tf.errors.OutOfRangeError):
    for done in range(max_steps):
        try:
            sess.run(step)
        except catch:
            return done
    return max_steps


@contextlib.contextmanager
def _runners(sess, join):
    coord = tf.train.Coordinator()
    threads = v1.train.start_queue_runners(sess, coord)
    try:
        yield
    finally:
        coord.request_stop()
        join(coord, threads)


def train__never_starts_the_runners(sess, step, max_steps):
    """before the runners had been started"""
    return _count_steps(sess, step, max_steps)


def train__keeps_the_coordinator_to_itself(sess, step, max_steps):
    """given no Coordinator"""
    coord = tf.train.Coordinator()
    threads = v1.train.start_queue_runners(sess)
    try:
        return _count_steps(sess, step, max_steps)
    finally:
        coord.request_stop()
        coord.join(threads)


def train__joins_the_threads_directly(sess, step, max_steps):
    """coord.join(threads) raises the real one"""
    with _runners(sess, lambda _, threads: [thread.join() for thread in threads]):
        return _count_steps(sess, step, max_steps)


def train__catches_everything(sess, step, max_steps):
    """it was swallowed"""
    with _runners(sess, tf.train.Coordinator.join):
        return _count_steps(sess, step, max_steps, catch=Exception)


def train__returns_what_was_asked_for(sess, step, max_steps):
    """it completed 7, but returned 20"""
    with _runners(sess, tf.train.Coordinator.join):
        _count_steps(sess, step, max_steps)
    return max_steps


def train__no_finally(sess, step, max_steps):
    """Threads were left running"""
    coord = tf.train.Coordinator()
    threads = v1.train.start_queue_runners(sess, coord)
    steps = _count_steps(sess, step, max_steps)
    coord.request_stop()
    coord.join(threads)
    return steps


def queue_sizes__never_runs_them(sess):
    """only builds an op"""
    return {each.queue.name: each.queue.size() for each in _runners_in(sess)}


def queue_sizes__named_by_runner(sess):
    """The keys should be"""
    return {each: sess.run(each.queue.size()) for each in _runners_in(sess)}


def queue_sizes__counts_the_threads(sess):
    """holds 5 elements, but you report 1"""
    return {each.queue.name: len(each.enqueue_ops) for each in _runners_in(sess)}


def queue_sizes__empties_them(sess):
    """Elements were taken out"""
    queues = [each.queue for each in _runners_in(sess)]
    return {queue.name: len(sess.run(queue.dequeue_up_to(100))) for queue in queues}


def _runners_in(sess):
    return sess.graph.get_collection(v1.GraphKeys.QUEUE_RUNNERS)


def _images(paths, download, epochs=None, batch_size=1, **options):
    names = v1.train.string_input_producer(paths, num_epochs=epochs)
    jpeg = v1.py_func(download, [names.dequeue()], tf.string)
    jpegs = v1.train.batch([jpeg], batch_size, shapes=[[]], **options)
    return [tf.image.resize(tf.io.decode_jpeg(jpegs[0], channels=3), [48, 48])]


def cured_batches__more_threads_at_the_end(paths, download):
    """Downloads under way at once: 1."""
    return v1.train.shuffle_batch(_images(paths, download, capacity=500), 8, 500, 20, 16)


def cured_batches__too_few_threads(paths, download):
    """Those of one batch then take 30 ms"""
    return v1.train.shuffle_batch(_images(paths, download, num_threads=4), 8, 100, 20)


def cured_batches__smaller_batches(paths, download):
    """A batch has the shape (8, 48, 48, 3)"""
    return v1.train.shuffle_batch(_images(paths, download), 1, 100, 20)


def cured_batches__no_shuffling(paths, download):
    """less shuffled"""
    return v1.train.batch(_images(paths, download, num_threads=8), 8)


def cured_batches__one_epoch(paths, download):
    """The batches ran out"""
    return v1.train.shuffle_batch(_images(paths, download, 1, num_threads=8), 8, 100, 20)


def cured_batches__throws_downloads_away(paths, download):
    """240 downloads gave only 24 images"""
    return v1.train.shuffle_batch(_images(paths, download, batch_size=8, num_threads=8), 8, 100, 20)


def cured_batches__one_file(paths, download):
    """the pictures of all the paths"""
    return v1.train.shuffle_batch(_images(paths[:1], download, num_threads=8), 8, 100, 20)
