import numpy as np

import labutils
from labutils import watch


def diagnose_job__returns_inside_the_block(batches, train_step):
    with watch(batches, show=False) as monitor:
        for batch in monitor:
            train_step(batch)
        return monitor.diagnose()


def diagnose_job__named_and_mapped(batches, train_step):
    monitor = labutils.watch(source=batches, name="mine", show=False)
    with monitor:
        list(map(train_step, monitor))
    return monitor.diagnose()


def diagnose_job__with_next(batches, train_step):
    with watch(batches, show=False) as monitor:
        timed = iter(monitor)
        while (batch := next(timed, None)) is not None:
            train_step(batch)
    return monitor.diagnose()


def fewest_workers__counts_up(run, most):
    workers = 1
    while run.predict(workers=workers) / run.predict(workers=most) < 0.95:
        workers += 1
    return workers


def fewest_workers__numpy(run, most):
    speeds = np.array([run.predict(workers=n) for n in np.arange(1, most + 1)])
    return np.argmax(speeds >= 0.95 * speeds[-1]) + 1


def fewest_workers__least_of_those_that_do(run, most):
    top = run.predict(workers=most)
    return min(n for n in range(most, 0, -1) if 100 * run.predict(workers=n) >= 95 * top)


def hours_saved__hours_of_each(before_path, after_path, steps):
    def hours(path):
        return steps / labutils.load(path).diagnose().steps_per_second / 60 / 60

    return hours(before_path) - hours(after_path)


def hours_saved__for_each_step(before_path, after_path, steps):
    runs = [labutils.load(str(path)).diagnose() for path in (before_path, after_path)]
    slow, quick = (1 / run.steps_per_second for run in runs)
    return (slow - quick) * steps / 3600


def hours_saved__share_of_the_first(before_path, after_path, steps):
    speeds = np.array(
        [labutils.load(path).diagnose().steps_per_second for path in (before_path, after_path)]
    )
    return steps / speeds[0] / 3600 * (1 - speeds[0] / speeds[1])
