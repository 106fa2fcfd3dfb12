import time

from labutils.course import tf

v1 = tf.compat.v1


def build_error():
    guess = v1.placeholder(tf.float32, [None])
    truth = v1.placeholder(tf.float32, [None])
    error = tf.reduce_mean((guess - truth) ** 2)
    return guess, truth, error


def run_epoch(sess, train_op, loss, images, labels, data):
    losses = []
    for x, y in data:
        _, value = sess.run([train_op, loss], {images: x, labels: y})
        losses.append(value)
    return losses


def time_loop(load, train_step, steps):
    loading = training = 0.0
    for _ in range(steps):
        start = time.perf_counter()
        batch = load()
        loaded = time.perf_counter()
        train_step(batch)
        loading += loaded - start
        training += time.perf_counter() - loaded
    return loading, training


def brightest_pixels(sess, image_batches):
    pixels = v1.placeholder(tf.float32, [None, 64])
    brightest = tf.reduce_max(pixels)
    return [sess.run(brightest, {pixels: batch}) for batch in image_batches]
