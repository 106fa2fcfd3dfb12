from labutils.course import tf

v1 = tf.compat.v1


def make_runner(queue, load, threads):
    enqueue = queue.enqueue(v1.py_func(load, [], queue.dtypes))
    return v1.train.QueueRunner(queue, [enqueue] * threads)


def queue_sizes(sess):
    runners = v1.get_collection(v1.GraphKeys.QUEUE_RUNNERS)
    return {runner.queue.name: sess.run(runner.queue.size()) for runner in runners}


def cured_batches(paths, download):
    names = v1.train.string_input_producer(paths)
    jpeg = v1.py_func(download, [names.dequeue()], tf.string)
    # These threads run the download. 8 × 15 ms ÷ 20 ms makes six, and the rest are to spare.
    jpegs = v1.train.batch([jpeg], batch_size=1, shapes=[[]], num_threads=8)
    image = tf.image.resize(tf.io.decode_jpeg(jpegs[0], channels=3), [48, 48])
    return v1.train.shuffle_batch([image], 8, capacity=100, min_after_dequeue=20)


def train(sess, step, max_steps):
    coord = tf.train.Coordinator()
    threads = v1.train.start_queue_runners(sess, coord)
    steps = 0
    try:
        while steps < max_steps:
            sess.run(step)
            steps += 1
    except tf.errors.OutOfRangeError:
        pass  # the end of the data, or else a failure, which join is about to raise
    finally:
        coord.request_stop()
        coord.join(threads)
    return steps
