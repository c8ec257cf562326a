"""Any torch module in an ONNX graph, by way of torch's own exporter."""

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.errors import DropneckError, ExportError, first_line
from dropneck.model.session import Session, agree
from dropneck_training.graphs.builder import OPSET, port
from dropneck_training.graphs.pruning import Pruner
from dropneck_training.nn.graph import Graph
from dropneck_training.tracing import trace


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
            model = trace(self.module, (torch.zeros(3, self.inputs),), 1, OPSET)
        except Exception as error:  # the exporter runs the user's code, which may raise anything
            raise ExportError(
                f"torch cannot export the extractor to ONNX: {first_line(error.__cause__ or error)}"
            ) from error
        # The pruner holds every value of a run, which takes gigabytes for a large module without gates.
        if not any(hasattr(each, "drop_probabilities") for each in self.modules()):
            return graph.include(model, x)[0]
        model, kept = Pruner(model, np.zeros((3, self.inputs), np.float32)).pruned()
        return graph.include(model, x if kept.all() else graph.columns(x, np.flatnonzero(kept)))[0]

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
