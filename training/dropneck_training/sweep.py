"""Several budgets on one split of the data, and how stable a choice of columns is."""

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import entropy

from dropneck.train_options import TrainOptions
from dropneck_training.compute import computing, in_parallel, training_device
from dropneck_training.data import folds, load_dataset
from dropneck_training.export.folder import SWEEP_TABLE, add_report, check_destination, write_folder
from dropneck_training.model_fitting import fit_model, training_data
from dropneck_training.progress import report_progress
from dropneck_training.report.sweep import Run, sweep_report
from dropneck_training.select.columns import choose_columns
from dropneck_training.training_data import TrainingData

_FOLDS = 5


def sweep(data: Any, settings: Sequence[TrainOptions], resamples: int, out: Path, force: bool) -> list[Run]:
    """Write a model for each of `settings`, which differ only in budget and bottleneck, and compare them."""
    check_destination(out, force, of_sweep=True)
    device = training_device(settings[0].device)
    report_progress("Reading the data", 0)
    dataset, runs = load_dataset(data, None, settings[0]), []
    widest_first = sorted(settings, key=lambda each: -(each.keep or 0))  # too many columns fails first
    with computing(settings[0].seed, device):
        rows = training_data(dataset, widest_first[0], device)
    for options in widest_first:
        with computing(options.seed, device):
            trained = fit_model(dataset, rows, options)
            again = range(resamples if options.selects(dataset.inputs.source) else 0)
            choices = in_parallel([partial(_choose_again, rows, options, number) for number in again], device)
        runs.append(Run(_name(options), options, trained.model, trained.estimate.error, choices))
    runs.sort(key=lambda run: settings.index(run.options))
    files = {f"{run.name}/{name}": content for run in runs for name, content in run.model.files.items()}
    files[SWEEP_TABLE] = _table(runs)
    write_folder(files, out, force, of_sweep=True)  # first, so that a failing report cannot lose the models
    strata = dataset.test.strata
    page = sweep_report(runs, math.inf if strata is None else float(entropy(np.bincount(strata + 1), base=2)))
    add_report(files, out, page)
    return runs


def _name(options: TrainOptions) -> str:
    if options.keep:
        return f"keep-{options.keep}"
    if options.max_cost:
        return f"cost-{options.max_cost:.12g}"
    budget = f"bytes-{options.bytes[0]}" if options.bytes else f"beta-{options.beta}"
    return f"{options.bottleneck}-{budget}"


def _choose_again(data: TrainingData, options: TrainOptions, number: int) -> frozenset[str]:
    """The columns that are chosen without another fifth of the training rows."""
    repeat, left_out = divmod(number, _FOLDS)
    fold = folds(data.split, _FOLDS, options.seed + repeat)
    rest = replace(data, split=data.split.take(np.flatnonzero(fold != left_out % (fold.max() + 1))))
    return frozenset(data.inputs.kept_names[at] for at in choose_columns(rest, options).columns)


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
