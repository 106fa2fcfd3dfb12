import math

import numpy as np

from labutils import watch


def steps_per_second__from_the_slower_time(load_ms, step_ms, workers):
    return 1000 / max(load_ms / workers, step_ms)


def steps_per_second__with_an_if(load_ms, step_ms, workers):
    supply = 1000 / load_ms * workers
    if supply > 1000 / step_ms:
        return round(1000 / step_ms, 1)
    return round(supply, 1)


def steps_per_second__in_numpy(load_ms, step_ms, workers):
    return np.min(np.array([workers, 1]) / (np.array([load_ms, step_ms]) / 1000))


def workers_needed__by_counting(load_ms, step_ms):
    workers = 1
    while load_ms / workers > step_ms:
        workers += 1
    return workers


def workers_needed__in_integers(load_ms, step_ms):
    return (load_ms + step_ms - 1) // step_ms


def workers_needed__in_numpy(load_ms, step_ms):
    return np.ceil(load_ms / step_ms)


def workers_needed__from_the_rates(load_ms, step_ms):
    return math.ceil((1000 / step_ms) / (1000 / load_ms))


def verdict_on__inside_the_block(batches, train_step):
    with watch(batches, show=False) as monitor:
        for batch in monitor:
            train_step(batch)
        return monitor.diagnose().verdict


def verdict_on__with_a_name(batches, train_step):
    monitor = watch(batches, name="my job", show=False)
    with monitor:
        list(map(train_step, monitor))
    return monitor.diagnose().verdict


def verdict_on__counting_the_steps(batches, train_step):
    with watch(iter(batches), show=False) as watched:
        for number, batch in enumerate(watched):
            print("step", number)
            train_step(batch)
    diagnosis = watched.diagnose()
    return diagnosis.verdict
