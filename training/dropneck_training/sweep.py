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

from dropneck.errors import OptionError
from dropneck_training.compute import computing, in_parallel, training_device
from dropneck_training.data import folds, load_dataset
from dropneck_training.export.folder import SWEEP_TABLE, add_report, check_destination, write_folder
from dropneck_training.model_fitting import fit_model
from dropneck_training.plan import Plan
from dropneck_training.preparation import Prepared, prepare
from dropneck_training.progress import report_progress
from dropneck_training.report.sweep import Run, sweep_report
from dropneck_training.select.columns import choose_columns
from dropneck_training.training_data import TrainingData

_FOLDS = 5
_USUAL_RESAMPLES = 3


def sweep(data: Any, plans: Sequence[Plan], resamples: int | None, out: Path, force: bool) -> list[Run]:
    """Write a model for each of `plans`, which differ only in budget and bottleneck, and compare them."""
    check_destination(out, force, of_sweep=True)
    _check_resamples(resamples, plans[0])
    device = training_device(plans[0].device)
    report_progress("Reading the data", 0)
    dataset = load_dataset(data, max(plans, key=lambda plan: plan.speedup or 0))
    _check_resamples(resamples, dataset.plan)
    by_speed = len({plan.speedup for plan in plans}) > 1
    named = {_name(plan, by_speed): plan.knowing(*dataset.plan.facts) for plan in plans}
    runs = []
    for speedup in dict.fromkeys(plan.speedup for plan in plans):
        own = {name: plan for name, plan in named.items() if plan.speedup == speedup}
        with computing(dataset.plan.seed, device):
            prepared = prepare(dataset, device, list(own.values()))
        runs += [_run(name, prepared, plan, resamples, by_speed) for name, plan in own.items()]
    files = {f"{run.name}/{name}": content for run in runs for name, content in run.model.files.items()}
    files[SWEEP_TABLE] = _table(runs)
    write_folder(files, out, force, of_sweep=True)  # first, so that a failing report cannot lose the models
    strata = dataset.test.strata
    page = sweep_report(runs, math.inf if strata is None else float(entropy(np.bincount(strata + 1), base=2)))
    add_report(files, out, page)
    return runs


def _check_resamples(resamples: int | None, plan: Plan) -> None:
    if resamples and plan.makes_code and not plan.chooses_columns:
        raise OptionError("--resamples chooses the columns again, and this sweep only compresses")


def _name(plan: Plan, by_speed: bool) -> str:
    if by_speed:
        return f"speedup-{plan.speedup:g}"
    if plan.keep:
        return f"keep-{plan.keep}"
    if plan.max_cost:
        return f"cost-{plan.max_cost:.12g}"
    budget = f"bytes-{plan.bytes[0]}" if plan.bytes else f"beta-{plan.beta}"
    return f"{plan.bottleneck}-{budget}"


def _run(name: str, prepared: Prepared, plan: Plan, resamples: int | None, by_speed: bool) -> Run:
    data, jobs = prepared.data, []
    if plan.chooses_columns:
        count = _USUAL_RESAMPLES if resamples is None else resamples
        jobs = [partial(_choose_again, data, plan, number) for number in range(count)]
    with computing(plan.seed, data.device):
        trained = fit_model(prepared, plan)
        choices = in_parallel(jobs, data.device)
    return Run(name, plan, trained.model, trained.estimate.error, choices, by_speed)


def _choose_again(data: TrainingData, plan: Plan, number: int) -> frozenset[str]:
    """The columns that are chosen without a fifth of the training rows. `number` says which fifth."""
    repeat, left_out = divmod(number, _FOLDS)
    fold = folds(data.split, _FOLDS, plan.seed + repeat)
    rest = replace(data, split=data.split.take(np.flatnonzero(fold != left_out % (fold.max() + 1))))
    return frozenset(data.inputs.owners[at] for at in choose_columns(rest, plan).columns)


def _table(runs: Sequence[Run]) -> bytes:
    """The sweep as CSV. It has no text of the user's, which a spreadsheet could run as a formula."""
    rows = [
        {
            "model": run.name,
            "model_id": run.model.model_id,
            "dims": run.model.manifest.code.dims,
            "bytes": run.model.manifest.code.bytes,
            **({run.unit.replace(" ", "_"): run.speed} if run.by_speed else {}),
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
