import contextlib
import functools

from labutils.course import tf

v1 = tf.compat.v1


def make_runner__with_the_lessons_shapes(queue, load, threads):
    image, label = v1.py_func(load, [], [tf.float32, tf.int64])
    image.set_shape([64])
    return v1.train.QueueRunner(queue, threads * [queue.enqueue([image, label])])


def make_runner__an_op_for_each_thread(queue, load, threads):
    ops = [queue.enqueue(tf.numpy_function(load, [], queue.dtypes)) for _ in range(threads)]
    return v1.train.QueueRunner(queue=queue, enqueue_ops=ops)


def make_runner__added_to_the_collection(queue, load, threads):
    enqueue = queue.enqueue(v1.py_func(lambda: load(), inp=[], Tout=queue.dtypes))
    runner = v1.train.QueueRunner(queue, [enqueue for _ in range(threads)])
    v1.train.add_queue_runner(runner)
    return runner


def queue_sizes__in_one_run(sess):
    runners = sess.graph.get_collection("queue_runners")
    return sess.run({runner.queue.name: runner.queue.size() for runner in runners})


def queue_sizes__in_a_loop(sess):
    sizes = {}
    for runner in v1.get_collection(v1.GraphKeys.QUEUE_RUNNERS):
        sizes[runner.queue.name] = int(runner.queue.size().eval(session=sess))
    return sizes


def queue_sizes__zipped(sess):
    queues = [runner.queue for runner in v1.get_collection(v1.GraphKeys.QUEUE_RUNNERS)]
    sizes = sess.run(tf.stack([queue.size() for queue in queues]))
    return dict(zip([queue.name for queue in queues], sizes, strict=True))


def _decode(jpeg):
    return tf.image.resize(tf.io.decode_jpeg(jpeg, channels=3), [48, 48])


def cured_batches__just_enough_threads(paths, download):
    jpeg = v1.py_func(download, [v1.train.string_input_producer(paths).dequeue()], tf.string)
    jpegs = v1.train.batch([jpeg], batch_size=1, shapes=[[]], num_threads=6)
    return v1.train.shuffle_batch([_decode(jpegs[0])], 8, 100, 20, num_threads=8)


def cured_batches__without_the_middle_queue(paths, download):
    jpeg = v1.py_func(download, [v1.train.string_input_producer(paths).dequeue()], tf.string)
    return v1.train.shuffle_batch([_decode(jpeg)], 8, 100, 20, num_threads=8)


def cured_batches__with_a_runner_by_hand(paths, download):
    names = v1.train.string_input_producer(paths)
    jpegs = tf.queue.FIFOQueue(32, [tf.string], [[]])
    enqueue = jpegs.enqueue(v1.py_func(download, [names.dequeue()], [tf.string]))
    v1.train.add_queue_runner(v1.train.QueueRunner(jpegs, [enqueue] * 12))
    return v1.train.shuffle_batch([_decode(jpegs.dequeue())], 8, 200, min_after_dequeue=40)


def cured_batches__downloading_each_file_once(paths, download):
    names = v1.train.string_input_producer(paths)
    jpeg = v1.py_func(functools.cache(download), [names.dequeue()], tf.string)
    return v1.train.shuffle_batch([_decode(jpeg)], 8, 100, 20)


def train__as_old_programs_do(sess, step, max_steps):
    coord, steps = tf.train.Coordinator(), 0
    threads = v1.train.start_queue_runners(sess=sess, coord=coord)
    try:
        while not coord.should_stop() and steps < max_steps:
            sess.run(step)
            steps += 1
    except Exception as error:
        coord.request_stop(error)
    finally:
        coord.request_stop()
        coord.join(threads)
    return steps


def train__returning_early(sess, step, max_steps):
    coord = tf.train.Coordinator()
    threads = v1.train.start_queue_runners(coord=coord)
    try:
        for done in range(max_steps):
            try:
                sess.run(step)
            except tf.errors.OutOfRangeError:
                return done
        return max_steps
    finally:
        coord.request_stop()
        coord.join(threads)


def train__starting_each_runner(sess, step, max_steps):
    coord, results = tf.train.Coordinator(), []
    for runner in v1.get_collection(v1.GraphKeys.QUEUE_RUNNERS):
        runner.create_threads(sess, coord, daemon=True, start=True)
    with contextlib.ExitStack() as stack, contextlib.suppress(tf.errors.OutOfRangeError):
        stack.callback(coord.join)
        stack.callback(coord.request_stop)
        while len(results) < max_steps:
            results.append(sess.run(step))
    return len(results)
