"""Random graphs with gates, which must stay the same function when they are pruned."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dropneck.model.session import Session
from dropneck_training.graphs.builder import Builder, port
from dropneck_training.graphs.pruning import Pruner


class RandomNetwork:
    """Each method adds a layer to (rows, channels, 3) or (rows, channels) values."""

    def __init__(self, seed):
        self.random, self.graph, self.x, self.shape = np.random.default_rng(seed), Builder(), "rows", [12]

    def weights(self, *shape):
        return self.random.normal(0, 0.5, shape).astype(np.float32)

    def op(self, kind, *operands, **attributes):
        self.x = self.graph.op(kind, self.x, *operands, **attributes)

    def gate(self):
        axis = self.random.integers(len(self.shape))
        factors = self.weights(self.shape[axis]) * (self.random.random(self.shape[axis]) < 0.5)
        self.op("Mul", factors.reshape(-1, *[1] * (len(self.shape) - 1 - axis)))

    def linear(self):
        width, self.shape[-1] = self.shape[-1], 6
        if len(self.shape) == 1:
            self.op("Gemm", self.weights(6, width), self.weights(6), transB=1, alpha=0.5)
        else:
            self.op("MatMul", self.weights(width, 6))

    def convolution(self):
        if len(self.shape) == 2:
            is_depthwise, is_padded = self.random.integers(2, size=2)
            groups, outputs = (self.shape[0],) * 2 if is_depthwise else (1, 4)
            kernel = self.weights(outputs, self.shape[0] // groups, 1 + 2 * is_padded)
            self.op("Conv", kernel, self.weights(outputs), pads=[is_padded] * 2, group=groups)
            self.shape[0] = outputs

    def transposed_convolution(self):
        if len(self.shape) == 2:
            self.op("ConvTranspose", self.weights(self.shape[0], 4, 3), self.weights(4), pads=[1, 1])
            self.shape[0] = 4

    def unit_length(self):
        self.op("Div", self.graph.op("Add", self.graph.op("ReduceL2", self.x, [-1]), 0.1))

    def reshape(self):
        size = int(np.prod(self.shape))
        self.shape = [size // 3, 3] if len(self.shape) == 1 and size % 3 == 0 else [size]
        self.op("Reshape", [0, *self.shape])

    def transpose(self):
        self.shape.reverse()
        self.op("Transpose", perm=[0, *range(len(self.shape), 0, -1)])

    def mean(self):
        if len(self.shape) == 2:
            axis = int(self.random.integers(2))
            self.op("ReduceMean", [axis - 2], keepdims=0)
            del self.shape[axis]

    def batch_norm(self):
        scale, shift, mean = self.weights(3, self.shape[0])
        self.op("BatchNormalization", scale, shift, mean, np.ones_like(mean))

    def layer_norm(self):
        self.op("LayerNormalization", self.weights(self.shape[-1]), epsilon=0.1)

    def silu(self):
        self.x = self.graph.silu(self.x)

    def sigmoid(self):
        self.op("Sigmoid")

    def residual(self):
        self.op("Add", self.graph.op("MatMul", self.x, self.weights(self.shape[-1], self.shape[-1])))

    def branch(self):
        self.op("Concat", self.graph.op("MatMul", self.x, self.weights(self.shape[-1], 3)), axis=-1)
        self.shape[-1] += 3

    def finish(self):
        self.op("Flatten")
        result = port("result", np.float32, "width")
        return self.graph.finish("random", port("rows", np.float32, 12), [(self.x, result)])


LAYERS = ["convolution", "transpose", "mean", "batch_norm", "layer_norm", "silu", "sigmoid", "residual"]
LAYERS += ["branch", "transposed_convolution", "unit_length", *["gate", "linear", "reshape"] * 3]


def run(model, rows):
    return Session(model.SerializeToString(), "cpu", 1).run([model.graph.output[0].name], rows.copy())[0]


def built(layers, seed):
    network = RandomNetwork(seed)
    for layer in layers:
        getattr(network, layer)()
    return network.finish(), network.weights(7, 12)


@settings(max_examples=400)
@given(st.lists(st.sampled_from(LAYERS), min_size=2, max_size=9), st.integers(0, 999))
def test_a_pruned_graph_is_the_same_function(layers, seed):
    model, rows = built(layers, seed)
    pruner, expected = Pruner(model, rows[:3]), run(model, rows)
    live = pruner.live_outputs
    np.testing.assert_allclose(expected[:, ~live] - pruner.some_output[~live], 0, atol=1e-6)
    for outputs in (live, np.ones_like(live)):
        pruned, inputs = pruner.pruned(outputs)
        np.testing.assert_allclose(run(pruned, rows[:, inputs]), expected[:, outputs], rtol=1e-4, atol=1e-4)


def test_both_layers_lose_the_channels_even_where_those_are_not_zero():
    model, rows = built(["linear", "silu", "gate", "batch_norm", "sigmoid", "linear"], seed=0)
    pruned, _ = Pruner(model, rows).pruned()
    first, second = (tuple(each.dims) for each in pruned.graph.initializer if len(each.dims) == 2)
    assert first[0] == second[1] < 6


def test_a_graph_without_a_gate_is_left_as_it_is():
    model, rows = built(["reshape", "convolution", "linear"], seed=0)
    assert Pruner(model, rows).pruned().model is model
