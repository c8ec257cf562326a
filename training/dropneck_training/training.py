"""`train`: data in, a checked and scored model out."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import nn

from dropneck import Model
from dropneck.errors import OptionError, TrainingWarning
from dropneck.train_options import TrainOptions
from dropneck_training.compute import computing, training_device
from dropneck_training.data import load_dataset
from dropneck_training.data.text import are_texts, as_table
from dropneck_training.export.folder import ReplacedError, add_report, check_destination, save
from dropneck_training.model_fitting import fit_model, training_data
from dropneck_training.progress import report_progress
from dropneck_training.reporting import Reporter

if TYPE_CHECKING:
    from dropneck_training.report.page import Verdict


class Outcome(NamedTuple):
    model: Model
    verdict: "Verdict | None"
    """The report's, if one was written."""
    warnings: list[str]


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
    """Train a model on a path or a DataFrame, or on an array or a list of texts with the labels `y`.

    `options` are those of `dropneck train`, such as `target="price", keep=10`. `test` is data of the same
    kind, or an `(X, y)` pair. `extractor` is a module to compress with in place of the default; `freeze`
    leaves its weights as they are. With `out`, the model folder is written there, and then its report.
    """
    if extractor is not None:
        options = {"bottleneck": "drop", **options, "mode": options.get("mode") or "compress"}
    if are_texts(data) and not (options.get("text") or options.get("like")):
        options["text"] = "text"
    settings = TrainOptions.of(options)
    data = as_table(data, settings.text) if settings.text else data
    if extractor is not None and settings.bottleneck == "codebook":
        raise OptionError("codebooks rebuild the row itself, so they take no `extractor`; leave either out")
    if extractor is not None and settings.encoder_kb:
        raise OptionError("`encoder_kb` builds an encoder of its own, so it takes no `extractor`")
    if (freeze and extractor is None) or (extractor is not None and settings.mode != "compress"):
        raise OptionError("`freeze` needs an `extractor`, and an extractor needs compress mode")
    folder = None if out is None else Path(out)
    outcome = run_training(data, settings, folder, force, report, y, test, extractor, freeze)
    for warning in outcome.warnings:
        warnings.warn(warning, TrainingWarning, stacklevel=2)
    return outcome.model


def run_training(
    data: Any,
    options: TrainOptions,
    out: Path | None,
    force: bool,
    report: bool,
    y: Any = None,
    test: Any = None,
    extractor: nn.Module | None = None,
    freeze: bool = False,
) -> Outcome:
    """What `train` and the command share."""
    if out is not None:
        check_destination(out, force)
    device = training_device(options.device)
    report_progress("Reading the data", 0)
    dataset = load_dataset(data, y, options, test)
    with computing(options.seed, device), ExitStack() as running:
        rows = training_data(dataset, options, device, extractor, freeze)
        reporter = running.enter_context(Reporter(dataset, rows, options)) if out and report else None
        trained = fit_model(dataset, rows, options)
        model = trained.model if out is None else save(trained.model, out, force)
        if reporter is None or out is None:
            return Outcome(model, None, trained.warnings)
        try:
            page, verdict = reporter.report(trained)
            model = Model(out.absolute().name, add_report(trained.model.files, out, page))
        except ReplacedError:
            raise
        except Exception as error:  # noqa: BLE001 (whatever went wrong, the model is saved and usable)
            failure = f"The model is saved, but its report failed: {error!r}"
            return Outcome(model, None, [*trained.warnings, failure])
    return Outcome(model, verdict, trained.warnings)
