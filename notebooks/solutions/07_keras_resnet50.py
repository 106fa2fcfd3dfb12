import numpy as np

from labutils.course import keras, tf

v1 = tf.compat.v1


def both_phases(model, images, training):
    @tf.function  # without it, nothing depends on BatchNorm's updates
    def either(images, training):
        return tf.cond(
            training,
            lambda: model(images, training=True),
            lambda: model(images, training=False),
        )

    return either(images, training)


def restore(sess, model, saved):
    feed = {}
    for name, arrays in saved.items():
        for weight, array in zip(model.get_layer(name).weights, arrays, strict=True):
            feed[weight.value.initial_value] = array
    sess.run(v1.global_variables_initializer(), feed)


def cut_at(model, name):
    return keras.Model(model.input, model.get_layer(name).output)


def evaluate(sess, net, batches):
    losses = [
        sess.run(net.eval_loss, {net.images: images, net.targets: targets})
        for images, targets in batches
    ]
    return np.mean(losses)
