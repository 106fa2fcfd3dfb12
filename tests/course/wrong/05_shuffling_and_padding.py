import numpy as np

from labutils import Feeder
from labutils.course import tf


def make_queue__capacity_is_only_the_room(dtypes, shapes, room, reserve):
    """no element could ever be taken"""
    return tf.queue.RandomShuffleQueue(room, reserve, dtypes, shapes)


def make_queue__no_reserve(dtypes, shapes, room, reserve):
    """min_after_dequeue is 0"""
    return tf.queue.RandomShuffleQueue(room + reserve, 0, dtypes, shapes)


def make_queue__always_shuffles(dtypes, shapes, room, reserve):
    """Return a FIFOQueue"""
    return tf.queue.RandomShuffleQueue(room + reserve, reserve, dtypes, shapes)


def make_queue__no_shapes(dtypes, shapes, room, reserve):
    """Give the queue the shapes"""
    return tf.queue.RandomShuffleQueue(room + reserve, reserve, dtypes)


def largest_reserve__forgets_the_room(budget_bytes, element, room):
    """does not fit: with the room"""
    return budget_bytes // element.nbytes


def largest_reserve__counts_values(budget_bytes, element, room):
    """does not fit"""
    return max(budget_bytes // element.size - room, 0)


def largest_reserve__fraction(budget_bytes, element, room):
    """Return an `int`"""
    return max(budget_bytes / element.nbytes - room, 0)


def largest_reserve__rounds(budget_bytes, element, room):
    """does not fit"""
    return max(round(budget_bytes / element.nbytes) - room, 0)


def largest_reserve__assumes_float32(budget_bytes, element, room):
    """A larger reserve would still fit"""
    return max(budget_bytes // (4 * element.size) - room, 0)


def largest_reserve__goes_negative(budget_bytes, element, room):
    """return 0"""
    return budget_bytes // element.nbytes - room


def mixed_feeder__huge_reserve(read, count):
    """there is memory for 200"""
    return Feeder(read, over=range(count), shuffle=count, batch=32)


def mixed_feeder__small_reserve(read, count):
    """poorly mixed"""
    return Feeder(read, over=range(count), shuffle=100, batch=32)


def mixed_feeder__draws_with_replacement(read, count):
    """should come once"""
    return Feeder(read, over=np.random.randint(count, size=count), batch=32)


def mixed_feeder__huge_reserve_in_processes(read, count):
    """there is memory for 200"""
    return Feeder(read, over=range(count), shuffle=count, batch=32, processes=True)


def mixed_feeder__huge_capacity(read, count):
    """there is memory for 200"""
    return Feeder(read, over=np.random.permutation(count), capacity=400, batch=32)


def mixed_feeder__loads_everything_first(read, count):
    """there is memory for 200"""
    return Feeder([read(row) for row in np.random.permutation(count)], batch=32)


def mixed_feeder__never_ends(read, count):
    """It went on after"""
    return Feeder(lambda: read(np.random.randint(count)), batch=32)


def mixed_feeder__one_huge_batch(read, count):
    """Batch 1 of 1 had 1437"""
    return Feeder(read, over=np.random.permutation(count), batch=count)


def mixed_feeder__shuffles_in_place(read, count):
    """Is `over` missing, or None?"""
    return Feeder(read, over=np.random.shuffle(np.arange(count)), batch=32)


def mixed_feeder__reads_slices(read, count):
    """takes one row number"""
    return Feeder(read, over=[slice(n, n + 32) for n in range(0, count, 32)], shuffle=4)


def mixed_feeder__closed(read, count):
    """closed already"""
    with Feeder(read, over=np.random.permutation(count), batch=32) as feeder:
        return feeder


def mixed_feeder__unbatched(read, count):
    """single examples"""
    return Feeder(read, over=np.random.permutation(count))


def true_means__floor_division(padded, lengths):
    """rounded down"""
    return padded.sum(axis=1) // lengths


def true_means__plain_mean(padded, lengths):
    """padding was averaged in"""
    return padded.mean(axis=1)


def true_means__drops_every_zero(padded, lengths):
    """real zero was dropped"""
    return [row[row != 0].mean() for row in padded]


def true_means__sums_everything(padded, lengths):
    """Sum each row by itself"""
    return padded.sum() / lengths
