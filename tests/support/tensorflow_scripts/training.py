"""Ordinary Keras scripts. Each trains for three epochs, and gives what it saw."""

import functools

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from cases import graphs_of, main

CLASSES = 5


def script(function):
    @functools.wraps(function)
    def run():
        keras.utils.set_random_seed(1)
        results, report = graphs_of(function, np.random.default_rng(0))
        return results | {"report": report}

    return run


def momenta(optimizer):
    """After one step, these are a multiple of the gradients."""
    return [each.numpy() for each in optimizer.variables if each.name.endswith("momentum")]


def fit(model, optimizer, x, random, batch_size=8):
    y = random.integers(0, CLASSES, len(x))
    results = {}

    def note_first_step(batch, logs):
        if not results:
            results.update(first_loss=[logs["loss"]], gradients=momenta(optimizer))

    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=note_first_step)
    history = model.fit(x, y, batch_size, epochs=3, shuffle=False, verbose=0, callbacks=[callback]).history
    return results | {
        "losses": history["loss"],
        "evaluation": model.evaluate(x, y, verbose=0),
        "predictions": [model.predict(x, verbose=0)],
    }


@script
def convolutional(random):
    """Its last batch is smaller, and one weight is large enough to stay on the device."""
    model = keras.Sequential([
        layers.Input((12, 12, 3)), layers.Conv2D(8, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D(),
        layers.Flatten(), layers.Dropout(0.3), layers.Dense(64, "relu"), layers.Dense(CLASSES, "softmax"),
    ])  # fmt: skip
    return fit(model, keras.optimizers.Adam(), random.random((20, 12, 12, 3), np.float32), random)


@script
def transformer(random):
    ids = layers.Input((6,), dtype="int32")
    x = layers.Embedding(20, 16)(ids)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8, dropout=0.1)(x, x, use_causal_mask=True))
    x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, "gelu")(x)))
    model = keras.Model(ids, layers.Dense(CLASSES, "softmax")(layers.GlobalAveragePooling1D()(x)))
    return fit(model, keras.optimizers.AdamW(global_clipnorm=1.0), random.integers(0, 20, (16, 6)), random)


@script
def lstm(random):
    model = keras.Sequential([layers.Input((4, 3)), layers.LSTM(8), layers.Dense(CLASSES, "softmax")])
    return fit(model, keras.optimizers.SGD(momentum=0.9), random.random((16, 4, 3), np.float32), random)


@script
def gradient_tape(random):
    model = keras.Sequential([layers.Input((100,)), layers.Dense(100, "tanh"), layers.Dense(1)])
    optimizer = keras.optimizers.Adam()
    x, y = random.random((2, 8, 100), np.float32), random.random((2, 8, 1), np.float32)

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x) - y))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return loss, gradients

    steps = [step(*batch) for _ in range(3) for batch in zip(x, y, strict=True)]
    return {
        "first_loss": [steps[0][0].numpy()],
        "gradients": [each.numpy() for each in steps[0][1]],
        "losses": [loss.numpy() for loss, _ in steps],
        "evaluation": model.get_weights(),
        "predictions": [tf.function(model)(x[0]).numpy()],
    }


def without_kinks(layer):
    """A rounding on the other side of a ReLU's kink changes a gradient by far more than a rounding."""
    if isinstance(layer, layers.ReLU | layers.Activation):
        return layers.Activation("softplus")
    return layers.AveragePooling2D(3, 2) if isinstance(layer, layers.MaxPooling2D) else layer


def fit_application(application, random, change=lambda layer: layer):
    model = application(weights=None, input_shape=(64, 64, 3), classes=CLASSES)
    model = keras.models.clone_model(model, clone_function=change)
    return fit(model, keras.optimizers.SGD(1e-4, momentum=0.9), random.random((8, 64, 64, 3), np.float32), random)


@script
def resnet50(random):
    return fit_application(keras.applications.ResNet50, random)


@script
def mobilenet_v2(random):
    return fit_application(keras.applications.MobileNetV2, random)


@script
def smooth_resnet50(random):
    return fit_application(keras.applications.ResNet50, random, without_kinks)


@script
def smooth_mobilenet_v2(random):
    return fit_application(keras.applications.MobileNetV2, random, without_kinks)


main([convolutional, transformer, lstm, gradient_tape], [resnet50, mobilenet_v2, smooth_resnet50, smooth_mobilenet_v2])
