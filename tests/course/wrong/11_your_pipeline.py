import labutils
from labutils import watch


def _speed(path):
    return labutils.load(path).diagnose().steps_per_second


def diagnose_job__goes_round_the_monitor(batches, train_step):
    """Loop over the monitor"""
    with watch(batches, show=False) as monitor:
        for batch in batches:
            train_step(batch)
    return monitor.diagnose()


def diagnose_job__loads_first(batches, train_step):
    """went unmeasured"""
    with watch(list(batches), show=False) as monitor:
        for batch in monitor:
            train_step(batch)
    return monitor.diagnose()


def diagnose_job__only_the_verdict(batches, train_step):
    """the whole of what"""
    with watch(batches, show=False) as monitor:
        for batch in monitor:
            train_step(batch)
    return monitor.diagnose().verdict


def diagnose_job__shows_the_run(batches, train_step):
    """show=False"""
    with watch(batches) as monitor:
        for batch in monitor:
            train_step(batch)
    return monitor.diagnose()


def fewest_workers__aims_at_the_peak(run, most):
    """is 2. This returned 3"""
    speeds = [run.predict(workers=n) for n in range(1, most + 1)]
    return next(n for n, speed in enumerate(speeds, 1) if speed >= 0.95 * max(speeds))


def fewest_workers__aims_at_the_ceiling(run, most):
    """the target comes from run.predict"""
    target = 0.95 * run.diagnose().ceiling
    return next(n for n in range(1, most + 1) if run.predict(workers=n) >= target)


def fewest_workers__takes_the_fastest(run, most):
    """is 5. This returned 6"""
    return max(range(1, most + 1), key=lambda n: run.predict(workers=n))


def fewest_workers__stops_short(run, most):
    """This gave None"""
    for n in range(1, most):
        if run.predict(workers=n) >= 0.95 * run.predict(workers=most):
            return n


def hours_saved__in_seconds(before_path, after_path, steps):
    """in seconds"""
    return steps / _speed(before_path) - steps / _speed(after_path)


def hours_saved__backwards(before_path, after_path, steps):
    """The sign is wrong"""
    return (steps / _speed(after_path) - steps / _speed(before_path)) / 3600


def hours_saved__whole_hours(before_path, after_path, steps):
    """hours sooner. This returned"""
    return (steps / _speed(before_path) - steps / _speed(after_path)) // 3600


def hours_saved__subtracts_speeds(before_path, after_path, steps):
    """Subtract the times"""
    return steps / (_speed(after_path) - _speed(before_path)) / 3600
