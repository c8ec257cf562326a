"""Any torch module in an ONNX graph, by way of torch's own exporter."""

import logging
import warnings

import numpy as np
import onnx
import onnx.inliner
import torch
from torch import Tensor, nn

from dropneck.errors import DropneckError, ExportError
from dropneck.model.runtime import agree
from dropneck.model.session import Session
from dropneck_training.nn.graph import OPSET, Graph, port


class Traced(nn.Module):
    """A module from (rows, `inputs`) float32 to (rows, anything)."""

    def __init__(self, module: nn.Module, inputs: int) -> None:
        super().__init__()
        self.module, self.inputs = module, inputs

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.module(x)
        return result

    def emit(self, graph: Graph, x: str) -> str:
        try:
            model = onnx.inliner.inline_local_functions(self._trace())
        except Exception as error:  # the exporter runs the user's code, which may raise anything
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ExportError(f"torch cannot export the extractor to ONNX: {cause}") from error
        _forget_origins(model.graph)
        return graph.include(model.graph, x)

    @torch.no_grad()
    def check(self, rows: Tensor) -> None:
        """Export and run it now, so that no training is spent on a module that cannot be served."""
        graph, source = Graph(), port("inputs", np.float32, self.inputs)
        output = port("features", np.float32, self.eval()(rows[:2]).shape[1])
        model = graph.finish("extractor", source, [(self.emit(graph, source.name), output)])
        try:
            session = Session(model.SerializeToString(), "cpu", 1)
            together = session.run([output.name], rows[:7].numpy())[0]
            alone = session.run([output.name], rows[:1].numpy())[0]
        except DropneckError as error:
            raise ExportError(f"the extractor does not run as ONNX: {error}") from error
        if not agree(together, self(rows[:7]).numpy()) or not agree(alone, together[:1]):
            raise ExportError(
                "the extractor is random in eval mode, or one row's result depends on the others"
            )

    def _trace(self) -> onnx.ModelProto:
        log = logging.getLogger("torch.onnx")
        level = log.level
        log.setLevel(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                program = torch.onnx.export(
                    self.module.eval(),
                    (torch.zeros(3, self.inputs),),  # an example of one row would fix the batch size at 1
                    dynamic_shapes=({0: torch.export.Dim("rows")},),
                    opset_version=OPSET,
                    verbose=False,
                )
        finally:
            log.setLevel(level)
        return program.model_proto  # type: ignore[union-attr]


def _forget_origins(graph: onnx.GraphProto) -> None:
    """The exporter notes stack traces on nodes and weights, with the paths of the machine that trained."""
    for item in (graph, *graph.node, *graph.initializer, *graph.value_info, *graph.input, *graph.output):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            _forget_origins(attribute.g)
