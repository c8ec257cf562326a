"""`from_torch`: a user's own modules as a model, with no training."""

import os
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from dropneck import Model
from dropneck.errors import ExportError, OptionError, first_line
from dropneck.model.session import agree
from dropneck.train_options import ImportOptions
from dropneck_training.export.folder import check_destination, save
from dropneck_training.graphs.builder import OPSET
from dropneck_training.importing.model import imported
from dropneck_training.importing.network import Network
from dropneck_training.importing.sample import Sample
from dropneck_training.tracing import trace

_COMPARED_ROWS, _MAX_LOADED_ROWS = 64, 2000


def from_torch(
    encoder: nn.Module,
    head: nn.Module | None = None,
    *,
    sample: Any = None,
    out: str | Path | None = None,
    force: bool = False,
    **options: Any,
) -> Model:
    """Make a model that answers as `head(encoder(rows))` does in evaluation mode. It changes neither.

    `sample` is rows as the encoder takes them: a tensor, an array, a data frame or a path, or a pair of those
    and their labels, or a `Dataset` or `DataLoader` of such pairs.
    `options` are those of `dropneck import`: `classes`, `columns`, `target` and `bits`.
    """
    for name, module in {"encoder": encoder, "head": nn.Identity() if head is None else head}.items():
        if not isinstance(module, nn.Module):
            raise OptionError(f"`{name}` is a torch.nn.Module, not a {type(module).__name__}")
    if sample is None:
        raise OptionError("give a `sample` of rows, from which the model learns their shape and their ranges")
    checked = ImportOptions.of(options)
    if out is not None:
        if not isinstance(out, str | os.PathLike):
            raise OptionError(f"`out` is the path of the model folder to write, not a {type(out).__name__}")
        check_destination(Path(out), force)
    data, labels = _rows_and_labels(sample)
    read = Sample.read(_plain(data), _plain(labels), checked)
    rows = np.nan_to_num(read.rows[:: 1 + len(read.rows) // _COMPARED_ROWS])
    first, codes = _traced(encoder, "the encoder", torch.tensor(rows).reshape(-1, *read.shape))
    second = None if head is None else _traced(head, "the head", codes)[0]
    model = imported(first, second, read, checked, "torch")
    return model if out is None else save(model, out, force)


def _rows_and_labels(sample: Any) -> tuple[Any, Any]:
    if isinstance(sample, Dataset):
        sample = DataLoader(sample, batch_size=256)
    if isinstance(sample, DataLoader):
        batches, rows = [], 0
        for batch in sample:
            batches.append(batch if isinstance(batch, list | tuple) else [batch])
            if not all(isinstance(each, Tensor) for each in batches[-1]) or len(batches[-1]) > 2:
                raise OptionError(
                    "a batch of the `sample` must be a tensor of rows, or that and one of labels"
                )
            if (rows := rows + len(batches[-1][0])) >= _MAX_LOADED_ROWS:
                break
        data, *labels = [torch.cat(each) for each in zip(*batches, strict=True)] or [torch.empty(0)]
        return data, labels[0] if labels else None
    # A loader's batch is a list, and so are two rows. Those would have one shape.
    is_batch = isinstance(sample, list) and len({getattr(each, "shape", None) for each in sample}) == 2
    return sample if (is_batch or isinstance(sample, tuple)) and len(sample) == 2 else (sample, None)


def _plain(data: Any) -> Any:
    if not isinstance(data, Tensor):
        return data
    return (data.float() if data.dtype == torch.bfloat16 else data).to_dense().numpy(force=True)


def _traced(module: nn.Module, title: str, batch: Tensor) -> tuple[onnx.ModelProto, Tensor]:
    """Export a CPU copy of the module, check it against torch, and return the graph and its outputs."""
    try:
        module = deepcopy(module).cpu().eval()
    except (RuntimeError, TypeError) as error:
        raise ExportError(f"{title} cannot be copied: {first_line(error)}") from error
    try:
        is_double = any(each.dtype == torch.float64 for each in module.parameters())
        module, batch = (module.double(), batch.double()) if is_double else (module.float(), batch.float())
        batch, expected = _outputs(module, batch)
    except Exception as error:  # the user's code may raise anything
        shape = " × ".join(map(str, batch.shape[1:]))
        raise ExportError(f"{title} fails on rows of the shape {shape}: {first_line(error)}") from error
    if not isinstance(expected, Tensor):
        raise ExportError(f"{title} must return one tensor, and it returns a {type(expected).__name__}")
    try:
        model = trace(module, (batch[:3],), 1, OPSET)
    except Exception as error:  # as above
        raise ExportError(
            f"torch cannot export {title} to ONNX: {first_line(error.__cause__ or error)}"
        ) from error
    flat = batch.reshape(len(batch), -1).double().numpy()
    found = Network(model, title, tuple(batch.shape[1:]), "float64").checked(flat)
    if not agree(found, expected.reshape(len(batch), -1).float().numpy()):
        raise ExportError(
            f"{title} gives other values as ONNX than in torch, so it may be random or keep a state"
        )
    return model, expected


@torch.no_grad()
def _outputs(module: nn.Module, batch: Tensor) -> tuple[Tensor, Any]:
    """Return the batch and the outputs. A module that needs indices, such as an embedding, gets integers."""
    try:
        return batch, module(batch.clone())
    except RuntimeError as error:
        if "indices" not in str(error) or not torch.equal(batch, batch.round()):
            raise
    return batch.long(), module(batch.long())
