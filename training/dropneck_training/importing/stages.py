"""An imported encoder and decoder as the graphs of a model folder, without what their gates drop."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx
from numpy.typing import NDArray

from dropneck import Model
from dropneck.errors import ExportError, InferenceError, ModelError
from dropneck.model.codes import FloatCode, ScalarCode
from dropneck.model.columns import RangedColumn
from dropneck.model.folder import DECODER, DETECTOR, ENCODER
from dropneck.model.inputs import Array, Inputs
from dropneck.model.manifest import IMPORTED, Encoder, HeadTest, SelfTest, repeated_to_width
from dropneck.model.session import Session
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
from dropneck_training.graphs.builder import Builder, Exportable, port
from dropneck_training.graphs.pruning import Pruner
from dropneck_training.importing.heads import Heads
from dropneck_training.importing.quantising import emit_levels


@dataclass(frozen=True)
class Stages:
    """The encoder and the decoder, with the sample's rows, codes and outputs. Each is (rows, values)."""

    inputs: Inputs
    rows: Array
    encoder: onnx.ModelProto
    values: NDArray[np.float32]
    decoder: onnx.ModelProto | None
    outputs: NDArray[np.float32] | None

    @property
    def weights(self) -> int:
        graphs = (each.graph for each in (self.encoder, self.decoder) if each)
        tensors = (each for graph in graphs for each in graph.initializer)
        return sum(math.prod(each.dims) for each in tensors if each.data_type != onnx.TensorProto.INT64)

    def pruned(self) -> Self:
        """Remove what the gates drop, including the code values that the decoder's gates drop."""
        encoder = Pruner(self.encoder, filled(self.inputs, self.rows[:3]))
        kept, decoder = encoder.live_outputs, self.decoder
        if decoder is not None:
            if not kept.all():  # the same gate again, so that the decoder's first layer loses its weights too
                graph, source = Builder(), port("codes", np.float32, len(kept))
                gated = graph.op("Mul", source.name, kept.astype(np.float32))
                fixed = np.where(kept, np.float32(0), encoder.some_output)
                (result,) = graph.include(decoder, graph.op("Add", gated, fixed) if fixed.any() else gated)
                decoder = graph.finish("decoder", source, [(result, port("result", np.float32, "width"))])
            decoder, kept = Pruner(decoder, self.values).pruned()
        model, read = encoder.pruned(kept)
        return replace(
            self,
            inputs=self.inputs if read.all() else self.inputs.keeping(np.flatnonzero(read).tolist()),
            rows=self.rows if read.all() else np.ascontiguousarray(self.rows[:, read]),
            encoder=model,
            values=self.values[:, kept],
            decoder=decoder,
        )

    def model(self, heads: Heads | None, code: ScalarCode | None, detector: Exportable | None) -> Model:
        """Assemble the model. Without a scalar `code`, its code is the encoder's float output."""
        inputs, served = self.inputs, code or FloatCode.of(self.values.shape[1])
        graph, source = Builder(), port("inputs", inputs.dtype, inputs.width)
        x = source.name
        if inputs.takes_missing:
            x = graph.op("Where", graph.op("IsNaN", x), _fills(inputs), x)
        (values,) = graph.include(self.encoder, x)
        levels = emit_levels(graph, values, code) if code else None
        graphs = {
            ENCODER: graph.finish("encoder", source, code_outputs(graph, served, values, served.dims, levels))
        }
        if heads:
            graphs[DECODER] = self._decoder_graph(heads)
        if detector:
            graphs[DETECTOR] = detector_graph(detector, inputs)
        try:
            test = self._self_test(graphs, heads, "unquantised" if code else "codes")
            reference = made_up_rows(inputs, self.rows) if heads else ()
            encoder, targets = Encoder(bottleneck=IMPORTED), heads.heads if heads else ()
            return assembled(Draft(inputs, encoder, served, targets, test, reference=reference), graphs, {})
        except (ModelError, InferenceError) as error:
            raise ExportError(
                f"the network must give finite values for a row of the sample's rounded medians, which a "
                f"model stores for its self-test: {error}"
            ) from error

    def _decoder_graph(self, heads: Heads) -> onnx.ModelProto:
        assert self.decoder is not None
        graph, source = Builder(), port("codes", np.float32, self.values.shape[1])
        found = [x := heads.emit(graph, *graph.include(self.decoder, source.name))]
        if not heads.heads[0].classes:
            found = [
                graph.cast(graph.op("Slice", x, [at], [at + 1], [1]), np.float64) for at in range(heads.width)
            ]
        ports = (port(head.output, head.dtype, head.width) for head in heads.heads)
        return graph.finish("decoder", source, list(zip(found, ports, strict=True)))

    def _self_test(self, graphs: dict[str, onnx.ModelProto], heads: Heads | None, unrounded: str) -> SelfTest:
        sessions = {name: Session(graph.SerializeToString(), "cpu", 1) for name, graph in graphs.items()}

        def encoded(rows: Array, output: str) -> NDArray[np.float32]:
            return sessions[ENCODER].run([output], repeated_to_width(rows, self.inputs.width))[0]

        rows = synthetic_rows(self.inputs)
        (trial,) = sessions[ENCODER].unchecked([unrounded], repeated_to_width(rows, self.inputs.width))
        if not np.isfinite(trial).all():
            # The network may need related columns to agree, such as a minimum and a maximum.
            rows = synthetic_rows(self.inputs, reach=0)
        values, codes = encoded(rows, unrounded), encoded(rows, "codes")
        tests = []
        for head in heads.heads if heads else ():
            made_up, real = (
                sessions[DECODER].run([head.output], each)[0] for each in (codes, self.values[:1000].copy())
            )
            tests.append(HeadTest(outputs=made_up.tolist(), spread=spread_of(real)))
        return SelfTest(inputs=with_nulls(rows), values=values.tolist(), codes=codes.tolist(), heads=tests)


def filled(inputs: Inputs, rows: Array) -> Array:
    """The rows as the user's network gets them."""
    return np.where(np.isnan(rows), _fills(inputs), rows) if inputs.takes_missing else rows


def _fills(inputs: Inputs) -> Array:
    """The value that replaces a missing cell in each column. It is NaN where the network handles NaN."""
    usual = (each.typical if isinstance(each, RangedColumn) else 0 for each in inputs.features)
    return np.where([each.has_gaps for each in inputs.features], np.nan, list(usual)).astype(inputs.dtype)
