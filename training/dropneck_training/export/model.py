"""Trained networks to a model in memory: ONNX graphs that are checked against torch, and a manifest."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import nn

from dropneck import Model
from dropneck.errors import ExportError, InferenceError, ModelError
from dropneck.model.folder import DECODER, DETECTOR, ENCODER, SPREAD
from dropneck.model.inputs import Array
from dropneck.model.manifest import Encoder, HeadTest, SelfTest, repeated_to_width
from dropneck.model.runtime import as_near
from dropneck.model.session import agree
from dropneck_training.export.assembly import (
    Draft,
    assembled,
    code_outputs,
    detector_graph,
    spread_of,
    synthetic_rows,
    with_nulls,
)
from dropneck_training.export.reference import made_up_rows
from dropneck_training.graphs.builder import port
from dropneck_training.nn.graph import Graph, Networks

_SMALL_BATCHES = (1, 2, 7)
_CHECKED_CELLS = 1 << 21


def checked_rows(width: int) -> int:
    """The size of the largest batch that is checked. Wide rows, such as pictures, are slow to encode."""
    return min(1000, max(8, _CHECKED_CELLS // width))


def export(
    networks: Networks, rows: Array, bottleneck: str = "drop", files: Mapping[str, bytes] | None = None
) -> Model:
    """Export the networks, and check that onnxruntime agrees with torch on the raw feature `rows`.

    Of the `files`, the model takes those that its input blocks need.
    """
    vectors, inputs = _self_test(networks, rows), networks.inputs
    graphs = {ENCODER: encoder_graph(networks, len(vectors.values[0]))}
    if networks.heads:
        graphs[DECODER] = _decoder_graph(networks)
    if networks.spreads:
        graphs[SPREAD] = _spread_graph(networks)
    draft = Draft(
        inputs,
        Encoder(bottleneck=bottleneck, integer=networks.integer),
        networks.code,
        tuple(networks.heads),
        vectors,
        reference=made_up_rows(inputs, rows) if networks.held_out else (),
    )
    if networks.detector:
        graphs[DETECTOR] = detector_graph(networks.detector, inputs)
    try:
        model = assembled(draft, graphs, {name: (files or {})[name] for name in inputs.files})
        _check(model, networks, rows)
    except (ModelError, InferenceError) as error:
        raise ExportError(f"the exported model does not work, so nothing was written: {error}") from error
    return model


def encoder_graph(networks: Networks, values_width: int) -> onnx.ModelProto:
    inputs, code, graph = networks.inputs, networks.code, Graph()
    source = port("inputs", inputs.dtype, inputs.width)
    values = graph.module(networks.encoder, source.name)
    levels = None if networks.quantiser is None else graph.module(networks.quantiser, values)
    return graph.finish("encoder", source, code_outputs(graph, code, values, values_width, levels))


def _decoder_graph(networks: Networks) -> onnx.ModelProto:
    ports = {
        "float": port("codes", np.float32, networks.code.dims),
        "packed": port("packed", np.uint8, "bytes"),
    }
    graph, source = Graph(), ports[networks.code.decoded_from]
    outputs = [
        (graph.module(module, source.name), port(head.output, head.dtype, head.width))
        for head, module in networks.heads.items()
    ]
    for name, module in networks.taps.items():
        outputs.append((graph.module(module, source.name), port(name, np.float32, networks.code.dims)))
    return graph.finish("decoder", source, outputs)


def _spread_graph(networks: Networks) -> onnx.ModelProto:
    regressions = sum(head.kind == "regress" for head in networks.heads)
    graph, source = Graph(), port("codes_and_predictions", np.float64, networks.code.dims + regressions)
    outputs = [
        (graph.module(module, source.name), port(name, np.float64, 2))
        for name, module in networks.spreads.items()
    ]
    return graph.finish("spread", source, outputs)


def _self_test(networks: Networks, real_rows: Array) -> SelfTest:
    """Torch's results on synthetic rows."""
    inputs, rows = networks.inputs, synthetic_rows(networks.inputs)
    values = _run(networks.encoder, repeated_to_width(rows, inputs.width))
    codes, real_codes = _codes(networks, values), _codes(networks, _run(networks.encoder, real_rows))
    predicted = [_run(module, codes) for head, module in networks.heads.items() if head.kind == "regress"]
    spreads = {
        name: _run(module, np.hstack([codes, *predicted])).tolist()
        for name, module in networks.spreads.items()
    }
    return SelfTest(
        inputs=with_nulls(rows),
        values=values.tolist(),
        codes=codes.tolist(),
        heads=[
            HeadTest(
                outputs=_run(module, codes).tolist(),
                spread=spread_of(_run(module, real_codes)),
                intervals=spreads.get(head.output, []),
            )
            for head, module in networks.heads.items()
        ],
    )


def _check(model: Model, networks: Networks, rows: Array) -> None:
    """Compare each stage on the same input, so that a value between two levels raises no false alarm."""
    for size in (*_SMALL_BATCHES, checked_rows(networks.inputs.width)):
        batch = rows[np.arange(size) % len(rows)]
        values = model.unquantised(batch)
        codes, *outputs = model.run(model.plan(model.code.decoded_from, predicts=bool(model.heads)), batch)
        stages = {"encoder": agree(values, _run(networks.encoder, batch))}
        if model.code.decoded_from == "packed":
            (rebuild,) = networks.heads.values()
            stages["search"] = as_near(outputs[0], _run(rebuild, _codes(networks, values)), values)
        elif networks.quantiser is not None:
            unpacked = model.code.unpack(model.run(model.plan("packed"), batch)[0])
            stages["quantiser"] = agree(codes, _codes(networks, values)) and np.array_equal(codes, unpacked)
        for (head, module), found, test in zip(
            networks.heads.items(), outputs, model.manifest.self_test.heads, strict=True
        ):
            stages[f"head {head.name!r}"] = agree(found, _run(module, codes), test.spread)
        for stage, same in stages.items():
            if not same:
                raise ExportError(
                    f"onnxruntime and torch disagree on the {stage} at batch size {size}; nothing was written"
                )


def _codes(networks: Networks, values: NDArray[Any]) -> NDArray[Any]:
    """What the decoder takes."""
    levels = values if networks.quantiser is None else _run(networks.quantiser, values)
    return networks.code.quantiser.values(levels) if networks.code.quantiser else levels


def _run(module: nn.Module, batch: NDArray[Any]) -> NDArray[Any]:
    with torch.no_grad():
        result: NDArray[Any] = module.eval()(torch.tensor(batch)).numpy()
    if not np.isfinite(result).all():
        raise ExportError("the trained network gives values that are not finite; nothing was written")
    return result
