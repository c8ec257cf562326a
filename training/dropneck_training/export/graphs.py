"""The two ONNX files of a model."""

from dataclasses import dataclass

import numpy as np
import onnx
from torch import nn

from dropneck.model.codes import CodeLayout
from dropneck.model.inputs import Inputs
from dropneck.model.manifest import Target
from dropneck_training.export.graph import Graph, port


@dataclass(frozen=True)
class Networks:
    """A trained model as it is served: deterministic, and holding nothing that was dropped."""

    inputs: Inputs
    code: CodeLayout
    encoder: nn.Module
    """(rows, kept columns) of raw values to the values before quantisation."""
    rounder: nn.Module | None = None
    """Those values to (rows, dims) levels, for a quantised code."""
    decoder: nn.Module | None = None
    """(rows, dims) float codes to (rows, classes) probabilities or (rows, 1) amounts."""


def encoder_graph(networks: Networks, values_width: int) -> onnx.ModelProto:
    inputs, code, graph = networks.inputs, networks.code, Graph()
    source = port("inputs", inputs.dtype, len(inputs.kept))
    values = graph.module(networks.encoder, source.name)
    if networks.rounder is None or code.quantiser is None:
        return graph.finish("encoder", source, [(values, port("codes", np.float32, code.dims))])
    levels = graph.module(networks.rounder, values)
    codes = graph.op("Add", graph.op("Mul", levels, code.quantiser.step), code.quantiser.low)
    outputs = [
        (codes, port("codes", np.float32, code.dims)),
        (_pack(graph, levels, code), port("packed", np.uint8, code.bytes)),
        (values, port("unquantised", np.float32, values_width)),
    ]
    return graph.finish("encoder", source, outputs)


def decoder_graph(decoder: nn.Module, code: CodeLayout, target: Target) -> onnx.ModelProto:
    graph, source = Graph(), port("codes", np.float32, code.dims)
    if target.classes:
        output = port("probabilities", np.float32, len(target.classes))
    else:
        output = port("prediction", np.float64, 1)
    return graph.finish("decoder", source, [(graph.module(decoder, source.name), output)])


def _pack(graph: Graph, levels: str, code: CodeLayout) -> str:
    """Levels to bytes as matrix products, which are exact on integers this small and run on any device.

    A level starts in one byte, shifted by its offset there. Bits past that byte's end move to the next.
    """
    each = np.arange(code.dims)
    byte, offset = np.divmod(each * code.bits, 8)
    place = np.zeros((code.dims, code.bytes), np.float32)
    place[each, byte] = 2.0**offset
    total = graph.op("MatMul", levels, place)
    if (spills := offset + code.bits > 8).any():
        carry = np.zeros_like(place)
        carry[each[spills], byte[spills]] = -256
        carry[each[spills], byte[spills] + 1] = 1
        overflow = graph.op("Floor", graph.op("Mul", levels, (2.0 ** (offset - 8)).astype(np.float32)))
        total = graph.op("Add", total, graph.op("MatMul", overflow, carry))
    return graph.cast(total, np.uint8)
