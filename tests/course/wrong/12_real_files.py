import random
from pathlib import Path

from labutils.course import tf

_slices = tf.data.Dataset.from_tensor_slices


def decode_once__cache_last(numbers, decode, augment):
    """augmentation was cached too"""
    return numbers.map(decode).map(augment).cache()


def decode_once__file_cache_last(numbers, decode, augment):
    """augmentation was cached too"""
    return numbers.map(decode).map(augment).cache("decoded")


def decode_once__cache_first(numbers, decode, augment):
    """took 18 decodes"""
    return numbers.cache().map(decode).map(augment)


def decode_once__augments_on_both_sides(numbers, decode, augment):
    """augmented twice"""
    return numbers.map(decode).map(augment).cache().map(augment)


def decode_once__batched(numbers, decode, augment):
    """not batched"""
    return numbers.map(decode).cache().map(augment).batch(4)


def shuffled_photos__pixels(paths, labels, load):
    """Shuffle before loading"""
    return _slices((paths, labels)).map(load).shuffle(len(paths))


def shuffled_photos__the_lessons_buffer(paths, labels, load):
    """a buffer that holds them all"""
    return _slices((paths, labels)).shuffle(1280).map(load)


def shuffled_photos__paths_alone(paths, labels, load):
    """another file's label"""
    return tf.data.Dataset.zip(_slices(paths).shuffle(len(paths)), _slices(labels)).map(load)


def shuffled_photos__once(paths, labels, load):
    """the same order"""
    order = random.sample(range(len(paths)), len(paths))
    return _slices(([paths[n] for n in order], [labels[n] for n in order])).map(load)


def shuffled_photos__once_and_then_a_little(paths, labels, load):
    """nearly the order of the first"""
    files = _slices((paths, labels)).shuffle(len(paths), reshuffle_each_iteration=False)
    return files.shuffle(64).map(load)


def shuffled_photos__cached(paths, labels, load):
    """kept in a cache"""
    return _slices((paths, labels)).map(load).cache().shuffle(len(paths))


def shuffled_photos__never_loads(paths, labels, load):
    """that `load` returns"""
    return _slices((paths, labels)).shuffle(len(paths))


def _record(row, label, name="pixels", kind="int64_list"):
    feature = {name: {"float_list": {"value": row}}, "label": {kind: {"value": [label]}}}
    return tf.train.Example(features={"feature": feature}).SerializeToString()


def _write(path, records):
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)


def write_shard__opens_for_each_row(path, rows, labels):
    """The file has 1"""
    for record in map(_record, rows, labels):
        _write(path, [record])


def write_shard__plain_file(path, rows, labels):
    """not a plain TFRecord file"""
    Path(path).write_bytes(b"".join(map(_record, rows, labels)))


def write_shard__raw_bytes(path, rows, labels):
    """should be a tf.train.Example"""
    _write(path, [row.tobytes() for row in rows])


def write_shard__the_lessons_name(path, rows, labels):
    """has ['jpeg', 'label']"""
    _write(path, [_record(row, labels[n], name="jpeg") for n, row in enumerate(rows)])


def write_shard__label_as_a_float(path, rows, labels):
    """'label' belongs in int64_list"""
    _write(path, [_record(row, labels[n], kind="float_list") for n, row in enumerate(rows)])


def write_shard__numbers_the_rows(path, rows, labels):
    """'label' of record 0"""
    _write(path, [_record(row, n) for n, row in enumerate(rows)])


def write_shard__row_in_brackets(path, rows, labels):
    """needs no brackets"""
    tf.train.FloatList(value=[rows[0]])


def write_shard__bare_label(path, rows, labels):
    """Put brackets round a single label"""
    tf.train.Int64List(value=labels[0])


def write_shard__not_serialized(path, rows, labels):
    """Call its SerializeToString"""
    _write(path, [tf.train.Example.FromString(_record(rows[0], labels[0]))])


def write_shard__loops_over_a_number(path, rows, labels):
    """It raised TypeError"""
    _write(path, [_record(rows[n], labels[n]) for n in len(rows)])


def read_shards__one_reader(shards, open_shard):
    """read 1 at a time"""
    return shards.interleave(open_shard, cycle_length=4)


def read_shards__the_lessons_numbers(shards, open_shard):
    """Yours starts [0, 10, 1, 11, 2, 12]"""
    return shards.interleave(open_shard, cycle_length=2, num_parallel_calls=2)


def read_shards__any_order(shards, open_shard):
    """should take turns"""
    return shards.interleave(open_shard, 4, num_parallel_calls=4, deterministic=False)


def read_shards__too_few_open(shards, open_shard):
    """than it has open"""
    return shards.interleave(open_shard, cycle_length=2, num_parallel_calls=4)


def read_shards__map(shards, open_shard):
    """a whole dataset"""
    return shards.map(open_shard)


def _parse_line(line):
    label, *readings = tf.io.decode_csv(line, [0.0] * 4)
    readings = tf.stack(readings)
    return readings / tf.reduce_max(readings), label


def parse_batch__unchanged(lines):
    """came out as a column"""
    return _parse_line(lines)


def parse_batch__largest_of_the_batch(lines):
    """of the whole batch"""
    label, *readings = tf.io.decode_csv(lines, [0.0] * 4)
    readings = tf.stack(readings, axis=-1)
    return readings / tf.reduce_max(readings), label


def parse_batch__no_keepdims(lines):
    """divided a column and not its own row"""
    label, *readings = tf.io.decode_csv(lines, [0.0] * 4)
    readings = tf.stack(readings, axis=-1)
    return readings / tf.reduce_max(readings, axis=-1), label


def parse_batch__stacked_sideways(lines):
    """came out as a column"""
    label, *readings = tf.io.decode_csv(lines, [0.0] * 4)
    return tf.stack(readings) / tf.reduce_max(readings, axis=0), label


def parse_batch__largest_of_each_column(lines):
    """divided by their largest"""
    label, *readings = tf.io.decode_csv(lines, [0.0] * 4)
    readings = tf.stack(readings, axis=-1)
    return readings / tf.reduce_max(readings, axis=0, keepdims=True), label


def parse_batch__loops(lines):
    """come from a loop"""
    return tf.map_fn(_parse_line, lines, fn_output_signature=(tf.float32, tf.float32))
