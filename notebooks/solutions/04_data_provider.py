"""Solutions for 04_data_provider. `lesson.solution("name")` shows one at a time."""

import numpy as np

from labutils import Feeder


def debug_step(sess, train, loss, labels):
    _, loss_value, label_values = sess.run([train, loss, labels])  # one run, so one dequeue
    return loss_value, label_values


def to_element(batch):
    images = batch["pixels"].reshape(-1, 64) / 16  # dividing integers gives float64
    return images.astype(np.float32), np.array(batch["digit"], np.int64)


def should_warn(waits, works):
    total = sum(waits) + sum(works)
    return total > 0 and sum(waits) / total > 0.1


def one_pass(read, count):
    with Feeder(read, over=range(count), workers=4, batch=32) as feeder:
        return list(feeder)
