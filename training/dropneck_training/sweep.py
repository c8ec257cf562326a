"""Several budgets on one split of the data, and how stable a choice of columns is."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dropneck.model.manifest import REPORT
from dropneck.train_options import TrainOptions
from dropneck_training.data import load_dataset
from dropneck_training.export.folder import SWEEP_TABLE, check_destination, write_folder
from dropneck_training.fitting import seeded
from dropneck_training.progress import report_progress
from dropneck_training.report.sweep import Run, sweep_report
from dropneck_training.selection.select import Selection, choose_columns
from dropneck_training.training import train_on

_FOLDS = 5


def sweep(data: Any, settings: Sequence[TrainOptions], resamples: int, out: Path, force: bool) -> list[Run]:
    """Write a model for each of `settings`, which differ only in budget and bottleneck, and compare them."""
    check_destination(out, force, of_sweep=True)
    report_progress("Reading the data", 0)
    dataset, runs = load_dataset(data, None, settings[0]), []
    for options in sorted(
        settings, key=lambda each: each.keep or 0, reverse=True
    ):  # too many columns fails first
        model, outcome = train_on(dataset, options)
        choices = _rechosen(outcome, options, resamples) if isinstance(outcome, Selection) else []
        runs.append(Run(_name(options), options, model, choices))
    runs.sort(key=lambda run: settings.index(run.options))
    page = sweep_report(dataset, runs).encode()
    files = {REPORT: page, SWEEP_TABLE: _table(runs)}
    for run in runs:
        files |= {
            f"{run.name}/{name}": content for name, content in {**run.model.files, REPORT: page}.items()
        }
    write_folder(files, out, force, of_sweep=True)
    return runs


def _name(options: TrainOptions) -> str:
    if options.keep:
        return f"keep-{options.keep}"
    budget = f"bytes-{options.bytes[0]}" if options.bytes else f"beta-{options.beta}"
    return f"{options.bottleneck}-{budget}"


def _rechosen(selection: Selection, options: TrainOptions, resamples: int) -> list[frozenset[str]]:
    """The columns chosen again, each time without another fifth of the training rows."""
    problem, choices = selection.problem, []
    for number in range(resamples):
        deal, fold = divmod(number, _FOLDS)
        left_out = replace(problem, seed=options.seed + deal).held_out(_FOLDS)[fold]
        with seeded(options.seed + number + 1, problem.codes.device):
            columns = choose_columns(problem.take((~left_out).nonzero()[:, 0]), options)[0]
        choices.append(frozenset(problem.scaler.inputs.kept_names[at] for at in columns))
    return choices


def _table(runs: Sequence[Run]) -> bytes:
    """Numbers and our own names only: a column's name could start a formula in a spreadsheet."""
    rows = [
        {
            "model": run.name,
            "model_id": run.model.model_id,
            "dims": run.model.manifest.code.dims,
            "bytes": run.model.manifest.code.bytes,
            **run.model.manifest.scores,
            **run.bounds,
            **({"stability": run.stability} if run.choices else {}),
        }
        for run in runs
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
