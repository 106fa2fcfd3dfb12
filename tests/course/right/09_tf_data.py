import math

import numpy as np

from labutils.course import keras, tf


def _with_pool(dataset, threads):
    options = tf.data.Options()
    options.threading.private_threadpool_size = threads
    return dataset.with_options(options)


def fetch_all__with_room_to_spare(fetch, count):
    return _with_pool(tf.data.Dataset.range(count).map(fetch, 16).prefetch(8), 20)


def fetch_all__pool_first(fetch, count):
    numbers = _with_pool(tf.data.Dataset.from_tensor_slices(list(range(count))), 12)
    return numbers.map(lambda n: fetch(n), num_parallel_calls=12, deterministic=True)


def fetch_all__from_a_counter(fetch, count):
    numbers = tf.data.Dataset.counter().take(count)
    return _with_pool(numbers.map(fetch, num_parallel_calls=12), 14).prefetch(tf.data.AUTOTUNE)


class ArrayBatches__with_ceil(keras.utils.PyDataset):
    def __init__(self, x, y, size, **options):
        super().__init__(**options)
        self.data, self.size = (x, y), size

    def __len__(self):
        return math.ceil(self.data[1].shape[0] / self.size)

    def __getitem__(self, index):
        low = index * self.size
        return [part[low : low + self.size] for part in self.data]


class ArrayBatches__cut_in_advance(keras.utils.PyDataset):
    def __init__(self, x, y, size, **options):
        self.batches = [(x[n : n + size], y[n : n + size]) for n in range(0, len(x), size)]
        super().__init__(**options)

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


class ArrayBatches__by_row_numbers(keras.utils.PyDataset):
    def __init__(self, x, y, size, workers=1):
        super().__init__(workers=workers)
        self.x, self.y, self.size = x, y, size

    def __len__(self):
        return np.ceil(len(self.x) / self.size).astype(int)

    def __getitem__(self, index):
        rows = np.arange(index * self.size, min((index + 1) * self.size, len(self.x)))
        return self.x[rows], self.y[rows]
