from labutils.course import keras, tf


def fetch_all(fetch, count):
    options = tf.data.Options()
    options.threading.private_threadpool_size = 12
    dataset = tf.data.Dataset.range(count).map(fetch, num_parallel_calls=12)
    return dataset.with_options(options)


class ArrayBatches(keras.utils.PyDataset):
    def __init__(self, x, y, size, **options):
        super().__init__(**options)
        self.x, self.y, self.size = x, y, size

    def __len__(self):
        return (len(self.x) + self.size - 1) // self.size  # rounded up, for the short batch

    def __getitem__(self, index):
        rows = slice(index * self.size, (index + 1) * self.size)
        return self.x[rows], self.y[rows]
