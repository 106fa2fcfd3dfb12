"""Solutions for 05_shuffling_and_padding. `lesson.solution("name")` shows one at a time."""

import numpy as np

from labutils import Feeder
from labutils.course import tf


def make_queue(dtypes, shapes, room, reserve):
    if reserve == 0:
        return tf.queue.FIFOQueue(room, dtypes, shapes)
    return tf.queue.RandomShuffleQueue(reserve + room, reserve, dtypes, shapes)


def largest_reserve(budget_bytes, element, room):
    return max(budget_bytes // element.nbytes - room, 0)


def mixed_feeder(read, count):
    # Row numbers are tiny, so all of them can be shuffled before anything is loaded.
    return Feeder(read, over=np.random.permutation(count), batch=32)


def true_means(padded, lengths):
    return padded.sum(axis=1) / lengths  # the padding adds nothing to a sum
