import labutils
from labutils import watch


def diagnose_job(batches, train_step):
    with watch(batches, show=False) as monitor:
        for batch in monitor:
            train_step(batch)
    return monitor.diagnose()


def fewest_workers(run, most):
    target = 0.95 * run.predict(workers=most)
    return next(n for n in range(1, most + 1) if run.predict(workers=n) >= target)


def hours_saved(before_path, after_path, steps):
    before = labutils.load(before_path).diagnose().steps_per_second
    after = labutils.load(after_path).diagnose().steps_per_second
    return (steps / before - steps / after) / 3600
