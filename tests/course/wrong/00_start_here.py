from labutils import watch


def steps_per_second__no_ceiling(load_ms, step_ms, workers):
    """the trainer has a limit too"""
    return workers * 1000 / load_ms


def steps_per_second__no_overlap(load_ms, step_ms, workers):
    """they overlap"""
    return 1000 / (load_ms / workers + step_ms)


def steps_per_second__wrong_unit(load_ms, step_ms, workers):
    """steps per millisecond"""
    return min(workers / load_ms, 1 / step_ms)


def steps_per_second__whole_division(load_ms, step_ms, workers):
    """rounded down"""
    return min(workers * 1000 // load_ms, 1000 // step_ms)


def steps_per_second__rounded(load_ms, step_ms, workers):
    """That is rounded, and"""
    return round(1000 / max(load_ms / workers, step_ms))


def steps_per_second__ignores_the_workers(load_ms, step_ms, workers):
    """The workers can supply 40 a second"""
    return 1000 / max(load_ms, step_ms)


def workers_needed__a_fraction(load_ms, step_ms):
    """whole numbers"""
    return load_ms / step_ms


def workers_needed__rounds_to_the_nearest(load_ms, step_ms):
    """too few"""
    return max(round(load_ms / step_ms), 1)


def workers_needed__rounds_down(load_ms, step_ms):
    """too few"""
    return load_ms // step_ms


def workers_needed__always_adds_one(load_ms, step_ms):
    """fewer would keep up"""
    return load_ms // step_ms + 1


def verdict_on__bypasses_the_monitor(batches, train_step):
    """Loop over `monitor`"""
    with watch(batches, show=False) as monitor:
        for batch in batches:
            train_step(batch)
    return monitor.diagnose().verdict


def verdict_on__the_whole_diagnosis(batches, train_step):
    """Return the verdict itself"""
    with watch(batches, show=False) as monitor:
        for batch in monitor:
            train_step(batch)
    return monitor.diagnose()


def verdict_on__always_starved(batches, train_step):
    """This job is 'healthy'"""
    for batch in batches:
        train_step(batch)
    return "starved"


def verdict_on__never_trains(batches, train_step):
    """Call train_step(batch)"""
    with watch(batches, show=False) as monitor:
        for _ in monitor:
            pass
    return monitor.diagnose().verdict


def verdict_on__shows_the_dashboard(batches, train_step):
    """pass show=False"""
    with watch(batches) as monitor:
        for batch in monitor:
            train_step(batch)
    return monitor.diagnose().verdict
