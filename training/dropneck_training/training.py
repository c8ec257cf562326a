"""`train`: data in, a checked and scored model out."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch import nn

from dropneck.errors import OptionError
from dropneck.model import Model
from dropneck.model.manifest import REPORT
from dropneck.train_options import PATH_OPTIONS, TrainOptions
from dropneck_training.compression.compress import compress
from dropneck_training.compression.workshop import Workshop
from dropneck_training.data import Dataset, load_dataset
from dropneck_training.export.assemble import annotated, export
from dropneck_training.export.checks import BATCH_SIZES
from dropneck_training.export.folder import check_destination, save
from dropneck_training.fitting import seeded, training_device
from dropneck_training.outcome import Outcome
from dropneck_training.progress import report_progress
from dropneck_training.scoring.exported import held_out_scores
from dropneck_training.selection.select import select


def train(
    data: Any,
    y: Any = None,
    *,
    out: str | Path | None = None,
    force: bool = False,
    test: Any = None,
    extractor: nn.Module | None = None,
    freeze: bool = False,
    **options: Any,
) -> Model:
    """Train a model on a path, a DataFrame, or an array with the labels `y`.

    `options` are those of `dropneck train`, such as `target="price", keep=10`. `test` is data of the same
    kind, or an `(X, y)` pair. `extractor` is a module to compress with in place of the default; `freeze`
    leaves its weights as they are. With `out`, the model folder is written there, with its report.
    """
    settings = TrainOptions.of(options)
    if extractor is not None:
        settings = TrainOptions.of({**options, "mode": settings.mode or "compress"})
    if (freeze and extractor is None) or (extractor is not None and settings.mode != "compress"):
        raise OptionError("`freeze` needs an `extractor`, and an extractor needs compress mode")
    if out is not None:
        check_destination(Path(out), force)
    report_progress("Reading the data", 0)
    dataset = load_dataset(data, y, settings, test)
    model, outcome = train_on(dataset, settings, extractor, freeze)
    if out is None:
        return model
    from dropneck_training.report import report  # matplotlib takes a while to import

    with seeded(settings.seed, training_device(settings.device)):
        page = report(model, dataset, outcome, settings.seed)
    return save(Model(model.name, {**model.files, REPORT: page.encode()}), out, force)


def train_on(
    dataset: Dataset, options: TrainOptions, extractor: nn.Module | None = None, freeze: bool = False
) -> tuple[Model, Outcome]:
    device = training_device(options.device)
    outcome: Outcome
    with seeded(options.seed, device):
        if options.mode_for(dataset.inputs.source) == "select":
            outcome = select(dataset, options, device)
        else:
            outcome = compress(Workshop(dataset, options.seed, device, extractor, freeze), options)
        report_progress("Exporting and scoring", 0)
        sample = dataset.train.sample(max(BATCH_SIZES), options.seed)
        rows = sample.tensor().take(dataset.positions_of(outcome.networks.inputs), axis=1)
        model = export(outcome.networks, dataset.task, dataset.target, rows, options.bottleneck)
    scores, score_notes = held_out_scores(model, dataset, options.seed)
    notes = [*dataset.notes, *outcome.notes, *score_notes]
    if outcome.rows < len(dataset.train):
        notes.append(
            f"To bound time and memory, it learned from a random {outcome.rows:,} of the training rows."
        )
    record = {
        "dropneck": version("dropneck"),
        # A model folder travels, so it holds no path of the machine that trained it.
        "options": options.model_dump(mode="json", exclude=PATH_OPTIONS, exclude_none=True),
        "split": dataset.split,
        "notes": notes,
        **outcome.facts,
    }
    return annotated(model, scores, record), outcome
