"""Evidence that the ONNX files compute what the torch modules do: at export, and again at every load."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from dropneck.errors import ExportError
from dropneck.model import Model
from dropneck.model.columns import BooleanColumn, CategoryColumn, Column
from dropneck.model.inputs import Tensor
from dropneck.model.manifest import SelfTest
from dropneck.model.model import agree
from dropneck_training.export.graphs import Networks

BATCH_SIZES = (1, 2, 7, 1000)
_SELF_TEST_ROWS = 3


def self_test(networks: Networks, real_rows: Tensor) -> SelfTest:
    """Torch's results on rows drawn at random within each column's range, so that no real row is stored."""
    inputs, random = networks.inputs, np.random.default_rng(0)
    rows = np.stack([_synthetic(column, random) for column in inputs.kept], axis=1).astype(inputs.dtype)
    values = _run(networks.encoder, rows)
    codes = _codes(networks, values)
    outputs, spread = None, 1.0
    if networks.decoder is not None:
        outputs = _run(networks.decoder, codes).tolist()
        usual = _run(networks.decoder, _codes(networks, _run(networks.encoder, real_rows)))
        spread = max(spread, float(f"{usual.std():.2g}"))
    return SelfTest(
        inputs=[[None if np.isnan(cell) else cell for cell in row] for row in rows.tolist()],
        values=values.tolist(),
        codes=codes.tolist(),
        outputs=outputs,
        spread=spread,
    )


def check_export(model: Model, networks: Networks, rows: Tensor) -> None:
    """Compare each stage on the same input, so that a value between two levels raises no false alarm."""
    spread = model.manifest.self_test.spread
    for size in BATCH_SIZES:
        batch = rows[np.arange(size) % len(rows)]
        values, codes = model.unquantised(batch), model.run_encoder(batch)
        stages = {"encoder": agree(values, _run(networks.encoder, batch))}
        if networks.rounder is not None:
            unpacked = networks.code.unpack(model.run_encoder(batch, "packed"))
            stages["quantiser"] = agree(codes, _codes(networks, values)) and np.array_equal(codes, unpacked)
        if networks.decoder is not None:
            stages["decoder"] = agree(model.run_decoder(codes), _run(networks.decoder, codes), spread)
        for stage, same in stages.items():
            if not same:
                raise ExportError(
                    f"onnxruntime and torch disagree on the {stage} at batch size {size}; nothing was written"
                )


def _synthetic(column: Column, random: np.random.Generator) -> NDArray[np.float64]:
    if isinstance(column, CategoryColumn | BooleanColumn):
        count = len(column.categories) if isinstance(column, CategoryColumn) else 2
        cells = random.integers(count, size=_SELF_TEST_ROWS).astype(np.float64)
    else:
        anywhere = random.uniform(column.low, column.high, _SELF_TEST_ROWS)
        cells = column.typical + (anywhere - column.typical) / 4
    if column.has_gaps:
        cells[-1] = np.nan
    return cells


def _codes(networks: Networks, values: NDArray[Any]) -> NDArray[Any]:
    quantiser = networks.code.quantiser
    if networks.rounder is None or quantiser is None:
        return values
    return quantiser.values(_run(networks.rounder, values))


def _run(module: nn.Module, batch: NDArray[Any]) -> NDArray[Any]:
    with torch.no_grad():
        result: NDArray[Any] = module.eval()(torch.tensor(batch)).numpy()
    if not np.isfinite(result).all():
        raise ExportError("the trained network gives values that are not finite; nothing was written")
    return result
