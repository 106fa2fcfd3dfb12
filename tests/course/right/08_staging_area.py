from itertools import islice, zip_longest

import numpy as np


def take_all__counts_once(sess, get, size):
    return [sess.run(get) for _ in range(sess.run(size))]


def take_all__breaks_out(sess, get, size):
    taken = []
    while True:
        if sess.run(size) == 0:
            break
        taken += sess.run([get])
    return taken


def take_all__recursive_with_eval(sess, get, size):
    def rest():
        return [get.eval(session=sess).tolist(), *rest()] if size.eval(session=sess) else []

    return rest()


def staged_epoch__one_iterator(batches, ahead, put, step):
    coming = iter(batches)
    for batch in islice(coming, ahead):
        put(batch)
    for _ in batches:
        step(next(coming, None))


def staged_epoch__three_loops(batches, ahead, put, step):
    count = min(ahead, len(batches))
    for _ in range(count):
        put(batches.pop(0))
    while batches:
        step(batches.pop(0))
    for _ in range(count):
        step(None)


def staged_epoch__pads_with_none(batches, ahead, put, step):
    list(map(put, batches[:ahead]))
    for _, later in zip_longest(batches, batches[ahead:]):
        step(later)


def staged_rate__times_the_ceiling(plain_rate, batch_size, copy_seconds):
    compute = batch_size / plain_rate - copy_seconds
    return plain_rate * (copy_seconds + compute) / max(copy_seconds, compute)


def staged_rate__the_slower_of_two_rates(plain_rate, batch_size, copy_seconds):
    link = batch_size / copy_seconds
    return np.minimum(link, 1 / (1 / plain_rate - 1 / link))


def staged_rate__by_cases_and_rounded(plain_rate, batch_size, copy_seconds):
    step = batch_size / plain_rate
    if copy_seconds > step / 2:
        return round(batch_size / copy_seconds, 2)
    return round(batch_size / (step - copy_seconds), 2)
