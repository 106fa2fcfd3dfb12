import numpy as np

from labutils.course import tf

_AUTO = tf.data.AUTOTUNE


def decode_once__in_parallel(numbers, decode, augment):
    return numbers.map(decode, _AUTO).cache().map(augment, _AUTO).prefetch(_AUTO)


def decode_once__in_a_file(numbers, decode, augment):
    return numbers.map(decode).cache("decoded").map(augment)


def decode_once__in_the_same_file_again(numbers, decode, augment):
    kept = numbers.map(decode).cache(filename="decoded")
    return kept.shuffle(100).map(lambda x: augment(x))


def shuffled_photos__in_parallel(paths, labels, load):
    files = tf.data.Dataset.from_tensor_slices((paths, labels))
    return files.shuffle(files.cardinality()).map(load, _AUTO).prefetch(_AUTO)


def shuffled_photos__zipped(paths, labels, load):
    slices = tf.data.Dataset.from_tensor_slices
    return tf.data.Dataset.zip(slices(paths), slices(labels)).shuffle(len(labels), 7).map(load)


def shuffled_photos__by_place(paths, labels, load):
    places = tf.data.Dataset.range(len(paths)).shuffle(len(paths))
    paths, labels = tf.constant(paths), tf.constant(np.array(labels))
    return places.map(lambda n: load(paths[n], labels[n]))


def write_shard__filled_in(path, rows, labels):
    writer = tf.io.TFRecordWriter(path)
    for row, label in zip(rows, labels, strict=True):
        example = tf.train.Example()
        example.features.feature["pixels"].float_list.value.extend(row)
        example.features.feature["label"].int64_list.value.append(label)
        writer.write(example.SerializeToString())
    writer.close()


def write_shard__from_dictionaries(path, rows, labels):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
            feature = {
                "label": {"int64_list": {"value": [label]}},
                "pixels": {"float_list": {"value": row}},
            }
            writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())
    return path


def write_shard__records_first(path, rows, labels):
    def record(n):
        pixels = tf.train.Feature(float_list=tf.train.FloatList(value=list(rows[n])))
        label = tf.train.Feature(int64_list=tf.train.Int64List(value=[int(labels[n])]))
        features = tf.train.Features(feature={"pixels": pixels, "label": label})
        return tf.train.Example(features=features).SerializeToString()

    records = [record(n) for n in range(len(rows))]
    with tf.io.TFRecordWriter(path) as writer:
        for each in records:
            writer.write(each)


def read_shards__by_position(shards, open_shard):
    return shards.interleave(open_shard, 4, 1, 4)


def read_shards__spelt_out(shards, open_shard):
    records = shards.interleave(
        lambda n: open_shard(n), cycle_length=4, num_parallel_calls=4, deterministic=True
    )
    return records.prefetch(_AUTO)


def read_shards__a_thread_in_each(shards, open_shard):
    return shards.interleave(
        lambda n: open_shard(n).prefetch(2), cycle_length=4, num_parallel_calls=4
    )


def parse_batch__transposed(lines):
    columns = tf.io.decode_csv(lines, [0.0] * 4)
    readings = tf.stack(columns[1:])
    return tf.transpose(readings / tf.reduce_max(readings, axis=0)), columns[0]


def parse_batch__split(lines):
    table = tf.strings.to_number(tf.strings.split(lines, ",")).to_tensor()
    return table[:, 1:] / tf.reduce_max(table[:, 1:], -1)[:, None], table[:, 0]


def parse_batch__column_by_column(lines):
    label, a, b, c = tf.io.decode_csv(lines, [[0.0]] * 4)
    largest = tf.maximum(a, tf.maximum(b, c))
    return [tf.stack([column / largest for column in (a, b, c)], axis=-1), label]
