"""The scores that users see: the exported model's, through onnxruntime."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.model import Model
from dropneck.model.inputs import Tensor
from dropneck_training.data import Dataset, load_labelled
from dropneck_training.scoring.metrics import all_scores, chance_score, main_score, standard_error
from dropneck_training.scoring.search import MOST_QUERIES, MOST_SEARCHED, Search

RECALL = "recall_at_10"
_ROWS_A_RUN = 1024


def answers(model: Model, chunks: Iterable[Tensor], bytes: int | None = None) -> NDArray[Any]:
    """The decoder's outputs for chunks of rows of the model's kept columns."""
    code = model.manifest.code
    pieces = (chunk[at : at + _ROWS_A_RUN] for chunk in chunks for at in range(0, len(chunk), _ROWS_A_RUN))
    return np.concatenate(
        [model.run_decoder(code.pad(model.run_encoder(piece, "float", bytes))) for piece in pieces]
    )


def answers_on(model: Model, dataset: Dataset, bytes: int | None = None) -> NDArray[Any]:
    columns, test = dataset.positions_of(model.manifest.inputs), dataset.test
    parts = (test.take(slice(at, at + _ROWS_A_RUN)) for at in range(0, len(test), _ROWS_A_RUN))
    return answers(model, (part.tensor().take(columns, axis=1) for part in parts), bytes)


def held_out_scores(model: Model, dataset: Dataset, seed: int) -> tuple[dict[str, float], tuple[str, ...]]:
    """All scores on the test rows, the main one first, and a note if they show no signal."""
    scores: dict[str, float] = {}
    notes: tuple[str, ...] = ()
    widths, y = model.manifest.code.widths, np.asarray(dataset.test.y)
    if dataset.target:
        outputs = answers_on(model, dataset)
        scores, notes = all_scores(outputs, y), _signal_notes(outputs, y)
        main = next(iter(scores))
        scores |= {
            at_width(main, width): main_score(answers_on(model, dataset, width), y) for width in widths[:-1]
        }
    if widths:
        search = Search.of(dataset, seed)
        scores[RECALL] = search.recall_of(model)
        scores |= {at_width(RECALL, width): search.recall_of(model, width) for width in widths[:-1]}
    return scores, notes


def at_width(score: str, width: int) -> str:
    return f"{score}_from_{width}_bytes"


def evaluate(model: Model, data: Any, labels: Path | None = None) -> tuple[dict[str, float], int]:
    """The model's scores on a file, and how many rows they are from."""
    chunks = load_labelled(model, data, labels)
    if model.manifest.target is None:
        return _recall_within(model, (tensor for tensor, _ in chunks))
    pairs = [(answers(model, [tensor]), np.asarray(y)) for tensor, y in chunks]
    outputs, y = (np.concatenate(side) for side in zip(*pairs, strict=True))
    return all_scores(outputs, y), len(y)


def _recall_within(model: Model, chunks: Iterable[Tensor]) -> tuple[dict[str, float], int]:
    """A fifth of an even sample of the rows queries the rest."""
    random, most = np.random.default_rng(0), MOST_SEARCHED + MOST_QUERIES
    rows, lots = np.empty((0, len(model.kept_columns)), model.manifest.inputs.dtype), np.empty(0)
    for chunk in chunks:
        new = random.random(len(chunk))
        wanted = new < (lots[-1] if len(lots) == most else 1)
        lots = np.concatenate([lots, new[wanted]])
        order = lots.argsort()[:most]
        rows, lots = np.concatenate([rows, chunk[wanted]])[order], lots[order]
    if len(rows) < 25:
        raise DataError(f"recall among ten neighbours takes at least 25 rows, and there are {len(rows)}")
    queries = min(MOST_QUERIES, len(rows) // 5)
    return {RECALL: Search(model.manifest.inputs, rows[:queries], rows[queries:]).recall_of(model)}, len(rows)


def _signal_notes(outputs: NDArray[Any], y: NDArray[Any]) -> tuple[str, ...]:
    score, chance = main_score(outputs, y), chance_score(outputs, y)
    if score - 2 * standard_error(outputs, y) > chance:
        return ()
    return (
        f"No signal was found: on {len(y):,} test rows the score of {score:.3f} cannot be told from guessing "
        f"({chance:.3f}), so do not rely on what was kept.",
    )
