"""One repair for each patient of lesson 12's ward."""

from labutils.course import tf

AUTO = tf.data.AUTOTUNE


def bed_1(job):
    def decode(path, label):
        return tf.io.decode_jpeg(tf.io.read_file(path), channels=3), label

    def augment(photo, label):
        return tf.image.random_hue(tf.image.random_flip_left_right(photo), 0.1), label

    def shrink(photo, label):
        return tf.image.resize(photo, (32, 32)) / 255, label  # `resize` keeps the scale of 0 to 255

    data = tf.data.Dataset.from_tensor_slices((job.paths, job.labels)).shuffle(384)
    data = data.map(decode, AUTO).map(shrink, AUTO).map(augment, AUTO)
    job.model.fit(data.batch(16), epochs=2)


def bed_2(job):
    def load(path, label):
        photo = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        return tf.image.resize(photo, (32, 32)) / 255, label

    names = tf.data.Dataset.from_tensor_slices((job.paths, job.labels))  # so they move together
    data = names.shuffle(384).map(load, AUTO)
    job.model.fit(data.batch(16), epochs=2)


def bed_3(job):
    def parse(lines):
        *columns, labels = tf.io.decode_csv(lines, [0.0] * 12 + [0])
        counts = tf.stack(columns, axis=1)
        return counts / tf.reduce_sum(counts, axis=1, keepdims=True), labels

    lines = tf.data.TextLineDataset(job.csv).skip(1)
    job.model.fit(lines.batch(128).map(parse, AUTO), epochs=1)


def bed_4(job):
    def parse(record):
        return tf.io.parse_single_example(record, job.features)

    def decode(fields):
        photo = tf.io.decode_jpeg(fields["jpeg"], channels=3)
        return tf.image.resize(photo, (32, 32)) / 255, fields["label"]

    data = tf.data.TFRecordDataset(job.shards).map(parse)
    data = data.filter(lambda fields: fields["checked"] == 1).map(decode, AUTO)
    job.model.fit(data.shuffle(128).batch(16), epochs=2)


def bed_5(job):
    def load(path, label):
        photo = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        return tf.image.resize(photo, (32, 32)) / 255, label

    def augment(photo, label):
        return tf.image.random_hue(tf.image.random_flip_left_right(photo), 0.1), label

    names = tf.data.Dataset.from_tensor_slices((job.paths, job.labels))
    data = names.map(load, AUTO).cache().shuffle(384).map(augment, AUTO)
    job.model.fit(data.batch(16), epochs=3)


def bed_6(job):
    def load(record):
        fields = tf.io.parse_single_example(record, job.features)
        photo = tf.io.decode_jpeg(fields["jpeg"], channels=3)
        return tf.image.resize(photo, (32, 32)) / 255, fields["label"]

    names = tf.data.Dataset.from_tensor_slices(job.shards)
    records = names.interleave(tf.data.TFRecordDataset, cycle_length=len(job.shards))
    job.model.fit(records.shuffle(48).map(load, AUTO).batch(16), epochs=2)


def bed_7(job):
    def load(path, label):
        photo = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        return tf.image.resize(photo, (32, 32)) / 255, label

    names = tf.data.Dataset.from_tensor_slices((job.paths, job.labels))
    train = names.take(320).map(load, AUTO).cache().shuffle(320).batch(16)
    validation = names.skip(320).map(load, AUTO).batch(16).cache()
    job.model.fit(train, validation_data=validation, epochs=3)
