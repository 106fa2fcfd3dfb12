from labutils.course import tf


def decode_once(numbers, decode, augment):
    return numbers.map(decode).cache().map(augment)


def shuffled_photos(paths, labels, load):
    files = tf.data.Dataset.from_tensor_slices((paths, labels))
    return files.shuffle(len(paths)).map(load)


def write_shard(path, rows, labels):
    with tf.io.TFRecordWriter(path) as writer:
        for n, row in enumerate(rows):
            features = {
                "pixels": tf.train.Feature(float_list=tf.train.FloatList(value=row)),
                "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[labels[n]])),
            }
            example = tf.train.Example(features=tf.train.Features(feature=features))
            writer.write(example.SerializeToString())


def read_shards(shards, open_shard):
    return shards.interleave(open_shard, cycle_length=4, num_parallel_calls=4)


def parse_batch(lines):
    label, *readings = tf.io.decode_csv(lines, [0.0] * 4)
    readings = tf.stack(readings, axis=1)  # a row for each line
    return readings / tf.reduce_max(readings, axis=1, keepdims=True), label
