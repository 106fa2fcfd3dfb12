from labutils import watch


def steps_per_second(load_ms, step_ms, workers):
    return min(workers * 1000 / load_ms, 1000 / step_ms)


def workers_needed(load_ms, step_ms):
    import math

    return math.ceil(load_ms / step_ms)


def verdict_on(batches, train_step):
    with watch(batches, show=False) as monitor:
        for batch in monitor:
            train_step(batch)
    return monitor.diagnose().verdict
