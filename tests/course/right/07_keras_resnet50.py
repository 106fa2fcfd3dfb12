import numpy as np

from labutils.course import keras, tf

v1 = tf.compat.v1


def both_phases__wraps_the_model(model, images, training):
    call = tf.function(model)
    return tf.cond(
        training, lambda: call(images, training=True), lambda: call(images, training=False)
    )


def both_phases__python_if_in_a_function(model, images, training):
    @tf.function
    def choose(x, switch):
        if switch:
            return model(x, training=True)
        return model(x, training=False)

    return choose(images, training)


def both_phases__closes_over_its_arguments(model, images, training):
    def learn():
        return model(images, training=True)

    def judge():
        return model(images)

    return tf.function(lambda: tf.cond(tf.logical_not(training), judge, learn))()


def restore__assigns_afterwards(sess, model, saved):
    sess.run(v1.global_variables_initializer())
    for name in saved:
        for number, weight in enumerate(model.get_layer(name).weights):
            sess.run(weight.value.assign(saved[name][number]))


def restore__two_lists(sess, model, saved):
    starts, arrays = [], []
    for layer in model.layers:
        if layer.name in saved:
            starts += [weight.value.initial_value for weight in layer.weights]
            arrays += saved[layer.name]
    sess.run(v1.global_variables_initializer(), feed_dict=dict(zip(starts, arrays, strict=True)))


def restore__each_initialiser_again(sess, model, saved):
    v1.global_variables_initializer().run(session=sess)
    while saved:
        name, arrays = saved.popitem()
        for weight, array in zip(model.get_layer(name).weights, arrays, strict=True):
            sess.run(weight.value.initializer, {weight.value.initial_value: array})


def cut_at__lists(model, name):
    return keras.Model(inputs=model.inputs, outputs=[model.get_layer(name).output])


def cut_at__searches(model, name):
    for layer in model.layers:
        if layer.name == name:
            return keras.models.Model(model.layers[0].output, layer.output, name="short")


def cut_at__inside_a_sequential(model, name):
    return keras.Sequential([keras.Model(model.input, model.get_layer(name=name).output)])


def evaluate__running_total(sess, net, batches):
    total = 0
    for images, targets in batches:
        total += sess.run(net.eval_loss, feed_dict={net.images: images, net.targets: targets})
    return total / len(batches)


def evaluate__feeds_the_pair(sess, net, batches):
    losses = [net.eval_loss.eval({(net.images, net.targets): pair}, sess) for pair in batches]
    return float(np.average(losses))


def evaluate__averages_in_the_graph(sess, net, batches):
    losses = [sess.run([net.eval_loss], {net.images: b[0], net.targets: b[1]}) for b in batches]
    return sess.run(tf.reduce_mean(losses))
