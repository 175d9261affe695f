"""One step of training that is large enough to gain from a GPU. It checks the result, and prints the report."""

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

print("devices were listed at import:", context.context()._physical_devices is not None)
x, start = np.random.default_rng(0).uniform(-0.1, 0.1, (2, 400, 400)).astype(np.float32)
w = tf.Variable(start)
tf.function(lambda x: w.assign_sub(0.1 * x @ tf.tanh(x @ w)))(x)
np.testing.assert_allclose(w, start - 0.1 * x @ np.tanh(x @ start), atol=1e-6)

import tenon.tensorflow  # noqa: E402 (TensorFlow has to find the plug-in by itself)

print(tenon.tensorflow.report())
