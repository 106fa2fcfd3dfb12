import numpy as np

from labutils.course import keras, tf

v1 = tf.compat.v1


def both_phases__bare_cond(model, images, training):
    """stayed frozen"""
    return tf.cond(
        training, lambda: model(images, training=True), lambda: model(images, training=False)
    )


def both_phases__placeholder_to_keras(model, images, training):
    """used as a Python bool"""
    return model(images, training=training)


def both_phases__calls_outside_the_branches(model, images, training):
    """moved when False was fed"""
    learning = tf.function(model)(images, training=True)
    return tf.cond(training, lambda: learning, lambda: model(images, training=False))


def both_phases__never_trains(model, images, training):
    """With True fed"""
    return tf.function(model)(images)


def both_phases__branches_swapped(model, images, training):
    """With False fed, the output is that of the other phase"""
    call = tf.function(model)
    return tf.cond(training, lambda: call(images), lambda: call(images, training=True))


def both_phases__returns_the_function(model, images, training):
    """Call it"""
    return tf.function(lambda: model(images, training=True))


def _assignments(model, saved, kind="weights"):
    return [
        weight.value.assign(array)
        for name, arrays in saved.items()
        for weight, array in zip(getattr(model.get_layer(name), kind), arrays, strict=False)
    ]


def restore__set_weights(sess, model, saved):
    """set_weights does nothing"""
    sess.run(v1.global_variables_initializer())
    for name, arrays in saved.items():
        model.get_layer(name).set_weights(arrays)


def restore__initialises_last(sess, model, saved):
    """a later initialiser wipes"""
    sess.run(_assignments(model, saved))
    sess.run(v1.global_variables_initializer())


def restore__no_initialiser(sess, model, saved):
    """never initialised"""
    sess.run(_assignments(model, saved))


def restore__trainable_only(sess, model, saved):
    """moving statistics are weights too"""
    sess.run(v1.global_variables_initializer())
    sess.run(_assignments(model, saved, "trainable_weights"))


def restore__initialises_for_each_layer(sess, model, saved):
    """layer 'norm' has its usual starting value"""
    for name, arrays in saved.items():
        starts = [weight.value.initial_value for weight in model.get_layer(name).weights]
        sess.run(v1.global_variables_initializer(), dict(zip(starts, arrays, strict=True)))


def restore__zeros_for_the_rest(sess, model, saved):
    """should have its usual starting value"""
    zeros = {weight.value.initial_value: np.zeros(weight.shape) for weight in model.weights}
    sess.run(v1.global_variables_initializer(), zeros)
    sess.run(_assignments(model, saved))


def cut_at__sequential(model, name):
    """a residual add needs two"""
    return keras.Sequential(model.layers[1 : model.layers.index(model.get_layer(name)) + 1])


def cut_at__one_too_early(model, name):
    """your model ends at 'conv'"""
    return keras.Model(model.input, model.get_layer(name).input)


def cut_at__pops(model, name):
    """your model ends at 'head'"""
    for _ in range(3):
        model.layers.pop()
    return model


def cut_at__returns_the_tensor(model, name):
    """Return a keras.Model"""
    return model.get_layer(name).output


def cut_at__clones(model, name):
    """does not share"""
    copy = keras.models.clone_model(model)
    return keras.Model(copy.input, copy.get_layer(name).output)


def cut_at__one_layer(model, name):
    """whole model's input"""
    layer = model.get_layer(name)
    return keras.Model(layer.input, layer.output)


def evaluate__feeds_images_only(sess, net, batches):
    """took 3 training batches"""
    return np.mean([sess.run(net.eval_loss, {net.images: images}) for images, _ in batches])


def _fetch_each(sess, net, fetch, batches):
    return [sess.run(fetch, {net.images: x, net.targets: y}) for x, y in batches]


def evaluate__training_phase(sess, net, batches):
    """moving statistics changed"""
    return np.mean(_fetch_each(sess, net, net.train_loss, batches))


def evaluate__trains(sess, net, batches):
    """weights changed"""
    return np.mean(
        [loss for _, loss in _fetch_each(sess, net, [net.train, net.eval_loss], batches)]
    )


def evaluate__goes_through_the_queue(sess, net, batches):
    """put batches into the queue"""
    for batch in batches:
        sess.run(net.enqueue, {net.incoming: batch})
    return np.mean([sess.run(net.eval_loss) for _ in batches])


def evaluate__returns_every_loss(sess, net, batches):
    """a list of length 3"""
    return _fetch_each(sess, net, net.eval_loss, batches)


def evaluate__sums(sess, net, batches):
    """mean over all the batches"""
    return sum(_fetch_each(sess, net, net.eval_loss, batches))
