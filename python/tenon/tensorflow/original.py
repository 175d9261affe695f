"""Runs a part's own nodes in TensorFlow, for a call that Tenon can't compute or whose data is mistaken."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._arrays import Array


class Original:
    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized

    @functools.cached_property
    def _function(self) -> Any:
        definition, graph = tf.compat.v1.GraphDef.FromString(self.serialized), tf.Graph()
        with graph.as_default():
            tf.graph_util.import_graph_def(definition, name="")
        # On the caller's thread, since all those of TensorFlow's pool may be waiting here.
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, device_count={"GPU": 0})
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        inputs, outputs = (
            [f"{node.name}:0" for node in definition.node if node.name.startswith(prefix)]
            for prefix in ("tenon_input_", "tenon_output_")
        )
        session = tf.compat.v1.Session(graph=graph, config=config)
        return lambda arrays: session.run(outputs, dict(zip(inputs, arrays, strict=True)))

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            return [np.asarray(output) for output in self._function(inputs)]
        except tf.errors.OpError as error:  # without the session's heading, which the function adds again
            raise type(error)(None, None, error.message.rpartition("\nNode: ")[2]) from None
