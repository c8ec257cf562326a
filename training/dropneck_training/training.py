"""`train`: data in, a checked and scored model out."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import nn

from dropneck import Model
from dropneck.errors import TrainingWarning
from dropneck.model.findings import Finding
from dropneck_training.compute import computing, training_device
from dropneck_training.data import load_dataset
from dropneck_training.export.folder import ReplacedError, add_report, check_destination, save
from dropneck_training.extension import extend_model, extension_report
from dropneck_training.model_fitting import Trained, fit_model
from dropneck_training.plan import Plan, make_plan
from dropneck_training.plan.implied import with_implied
from dropneck_training.plan.rules import NO_REPORT
from dropneck_training.preparation import prepare
from dropneck_training.progress import report_progress
from dropneck_training.reporting import Reporter

if TYPE_CHECKING:
    from dropneck_training.report.page import Verdict


class Outcome(NamedTuple):
    model: Model
    verdict: "Verdict | None" = None
    """The report's verdict, if a report was written."""
    later_findings: tuple[Finding, ...] = ()
    """Findings from after the model was saved, which it therefore does not hold."""


def train(
    data: Any,
    y: Any = None,
    *,
    out: str | Path | None = None,
    force: bool = False,
    report: bool = True,
    test: Any = None,
    extractor: nn.Module | None = None,
    freeze: bool = False,
    **options: Any,
) -> Model:
    """Train a model on a path or a DataFrame, or on an array, texts or pictures with the labels `y`.

    `options` are those of `dropneck train`, such as `target="price", keep=10`. `test` is data of the same
    kind, or an `(X, y)` pair. `extractor` is a module to compress with in place of the default; `freeze`
    leaves its weights as they are. With `out`, the model folder is written there, and then its report.
    """
    options = with_implied(data, y is not None, options)
    facts = [] if report and out is not None else [NO_REPORT]
    plan = make_plan(*facts, y=y, test=test, extractor=extractor, freeze=freeze, **options)
    return train_by(plan, data, out, force)


def train_by(plan: Plan, data: Any, out: str | Path | None = None, force: bool = False) -> Model:
    """Train, and raise training's warnings as Python warnings, attributed to the user's own line."""
    outcome = run_training(data, plan, None if out is None else Path(out), force)
    for finding in (*outcome.model.manifest.training.findings, *outcome.later_findings):
        if finding.is_warning:
            warnings.warn(finding.message, TrainingWarning, stacklevel=3)
    return outcome.model


def run_training(data: Any, plan: Plan, out: Path | None, force: bool) -> Outcome:
    """Load, fit, save and report. This is what `train` and the command share."""
    if out is not None:
        check_destination(out, force)
    device = training_device(plan.device)
    report_progress("Reading the data", 0)
    dataset = load_dataset(data, plan)
    plan = dataset.plan
    with computing(plan.seed, device), ExitStack() as running:
        prepared = prepare(dataset, device, [plan])
        report: Callable[[Trained], tuple[str, Verdict]] = partial(extension_report, prepared)
        if plan.writes_report and not plan.base:  # its peers train while the model does
            report = running.enter_context(Reporter(prepared)).report
        trained = extend_model(prepared, plan, plan.base) if plan.base else fit_model(prepared, plan)
        model = trained.model if out is None else save(trained.model, out, force)
        if not plan.writes_report or out is None:
            return Outcome(model)
        try:
            page, verdict = report(trained)
            return Outcome(Model(model.name, add_report(model.files, out, page)), verdict)
        except ReplacedError:
            raise
        except Exception as error:  # noqa: BLE001 (whatever went wrong, the model is saved and usable)
            failure = Finding.warning(
                "report_failed", f"The model is saved, but its report failed: {error!r}"
            )
            return Outcome(model, later_findings=(failure,))
