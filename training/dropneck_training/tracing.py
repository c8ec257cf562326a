"""torch's own ONNX exporter, kept quiet and without the traces of where it ran."""

import logging
import warnings

import onnx
import onnx.inliner
import torch
from torch import Tensor, nn

from dropneck_training.graphs.parts import forget_origins


def trace(module: nn.Module, example: tuple[Tensor, ...], free_axes: int, opset: int) -> onnx.ModelProto:
    """Export a module. The first `free_axes` axes are dynamic, and must be longer than 1 in the example."""
    axes = {axis: torch.export.Dim(f"axis_{axis}") for axis in range(free_axes)}
    free = [axes] * len(example)
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(), example, dynamic_shapes=free, opset_version=opset, verbose=False
            )
    finally:
        log.setLevel(level)
    model: onnx.ModelProto = program.model_proto  # type: ignore[union-attr]
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    forget_origins(model.graph)
    return model
