import random

import numpy as np

from labutils import Feeder
from labutils.course import tf


def make_queue__keywords(dtypes, shapes, room, reserve):
    common = {"capacity": room + reserve, "dtypes": dtypes, "shapes": shapes}
    if reserve > 0:
        return tf.queue.RandomShuffleQueue(min_after_dequeue=reserve, seed=1, **common)
    return tf.queue.FIFOQueue(**common)


def make_queue__old_names(dtypes, shapes, room, reserve):
    if not reserve:
        return tf.compat.v1.FIFOQueue(room, dtypes, shapes=shapes)
    return tf.compat.v1.RandomShuffleQueue(room + reserve, reserve, dtypes, shapes=shapes)


def make_queue__replaces_the_default(dtypes, shapes, room, reserve):
    queue = tf.queue.FIFOQueue(room, tuple(dtypes), tuple(shapes))
    if reserve != 0:
        queue = tf.queue.RandomShuffleQueue(reserve + room, reserve, tuple(dtypes), tuple(shapes))
    return queue


def largest_reserve__takes_the_room_out_first(budget_bytes, element, room):
    left = budget_bytes - room * element.nbytes
    return 0 if left < 0 else int(left / element.nbytes)


def largest_reserve__counts_up(budget_bytes, element, room):
    reserve = 0
    while (reserve + 1 + room) * element.size * element.itemsize <= budget_bytes:
        reserve += 1
    return reserve


def largest_reserve__numpy(budget_bytes, element, room):
    return np.maximum(0, np.floor_divide(budget_bytes, element.nbytes) - room)


def mixed_feeder__shuffles_a_list(read, count):
    rows = list(range(count))
    random.shuffle(rows)
    return Feeder(read, over=rows, workers=4, shuffle=50, batch=32)


def mixed_feeder__loads_whole_batches(read, count):
    def read_batch(rows):
        images, labels = zip(*map(read, rows), strict=True)
        return np.stack(images), np.array(labels)

    rows = np.random.default_rng(0).permutation(count)
    return Feeder(read_batch, over=[rows[n : n + 32] for n in range(0, count, 32)], capacity=2)


def mixed_feeder__generator(read, count):
    return Feeder((read(i) for i in random.sample(range(count), count)), batch=32)


def mixed_feeder__processes(read, count):
    return Feeder(read, over=np.random.permutation(count), batch=32, processes=True)


def true_means__slices(padded, lengths):
    return [row[:length].mean() for row, length in zip(padded, lengths, strict=True)]


def true_means__mask(padded, lengths):
    return np.mean(padded, axis=1, where=np.arange(padded.shape[1]) < lengths[:, None])


def true_means__tensorflow(padded, lengths):
    return tf.reduce_sum(padded, axis=1) / tf.cast(lengths, tf.float64)
