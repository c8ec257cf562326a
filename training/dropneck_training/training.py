"""`train`: data in, a checked and scored model out."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch import nn

from dropneck import Model
from dropneck.errors import OptionError, TrainingWarning
from dropneck.evaluation.comparison import changes_for_clients
from dropneck.evaluation.metrics import Estimate, Values, chance_score, main_score
from dropneck.evaluation.scores import head_scores, narrower_scores, outputs_to_score, recall_scores
from dropneck.model.manifest import Training
from dropneck.train_options import PATH_OPTIONS, TrainOptions
from dropneck_training.baselines.codes import code_peers
from dropneck_training.baselines.columns import column_evidence, column_peers
from dropneck_training.baselines.encoders import encoder_sizes
from dropneck_training.baselines.search import search_peers
from dropneck_training.compute import ForkedJob, computing, training_device
from dropneck_training.data import Dataset, Split, load_dataset
from dropneck_training.export.folder import add_report, check_destination, save
from dropneck_training.export.model import BATCH_SIZES, annotated, export
from dropneck_training.progress import report_progress
from dropneck_training.search.codes import fit_code
from dropneck_training.search.columns import Curve, Selection, choose_columns
from dropneck_training.search.decisions import decide
from dropneck_training.search.heads import fit_heads
from dropneck_training.search.small_encoder import SmallEncoder
from dropneck_training.search.training_data import Columns, TrainingData, rows_that_fit

_MAX_COMPARED_ROWS = 20_000


@dataclass(frozen=True)
class Trained:
    model: Model
    columns: Columns
    curve: Curve
    """Empty, unless the number of columns was searched for."""
    estimates: list[Estimate]
    """Each head's main score on the test rows."""
    warnings: list[str]
    """The notes that put the model in doubt."""
    encoder: SmallEncoder | None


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
    """Train a model on a path, a DataFrame, or an array with the labels `y`.

    `options` are those of `dropneck train`, such as `target="price", keep=10`. `test` is data of the same
    kind, or an `(X, y)` pair. `extractor` is a module to compress with in place of the default; `freeze`
    leaves its weights as they are. With `out`, the model folder is written there, and then its report.
    """
    if extractor is not None:
        options = {"bottleneck": "drop", **options, "mode": options.get("mode") or "compress"}
    settings = TrainOptions.of(options)
    if extractor is not None and settings.bottleneck == "codebook":
        raise OptionError("codebooks rebuild the row itself, so they take no `extractor`; leave either out")
    if extractor is not None and settings.encoder_kb:
        raise OptionError("`encoder_kb` builds an encoder of its own, so it takes no `extractor`")
    if (freeze and extractor is None) or (extractor is not None and settings.mode != "compress"):
        raise OptionError("`freeze` needs an `extractor`, and an extractor needs compress mode")
    if out is not None:
        check_destination(Path(out), force)
    device = training_device(settings.device)
    report_progress("Reading the data", 0)
    dataset = load_dataset(data, y, settings, test)
    with computing(settings.seed, device), ExitStack() as running:
        rows = replace(TrainingData.of(dataset, settings.seed, device), module=extractor, freeze=freeze)
        write_report = running.enter_context(_Reporter(dataset, rows, settings)) if out and report else None
        trained = fit_model(dataset, rows, settings)
        model = trained.model if out is None else save(trained.model, out, force)
        doubts = trained.warnings
        if write_report and out:
            try:
                model = write_report(trained, Path(out))
            except Exception as error:  # noqa: BLE001 (whatever went wrong, the model is saved and usable)
                doubts = [*doubts, f"The model is saved, but its report failed: {error!r}"]
    for doubt in doubts:
        warnings.warn(doubt, TrainingWarning, stacklevel=2)
    return model


def fit_model(dataset: Dataset, data: TrainingData, options: TrainOptions) -> Trained:
    """Choose the columns, fit a code and heads on those, export them, and score what was exported."""
    selection = Selection(tuple(range(data.columns)))
    if options.selects(dataset.inputs.source):
        selection = choose_columns(data, options)
    curve, notes = selection.curve, list(selection.notes)
    kept, bounds, encoder = data.only(selection.columns), {}, None
    if options.compresses(dataset.inputs.source):
        compressor, more = fit_code(kept, options)
        notes, bounds = notes + more, compressor.bounds(_compared_rows(dataset, options.seed))
        networks, kept = compressor.networks(), compressor.data
        encoder = compressor if isinstance(compressor, SmallEncoder) else None
    else:
        networks, _ = fit_heads(data, selection)
    networks, advice, doubts = decide(kept.calibrated(networks), kept, options)
    report_progress("Exporting and scoring", 0)
    model = export(networks, kept.sample(max(BATCH_SIZES)).raw(), options.bottleneck)
    scores, estimates = _scores(model, kept, dataset.test)
    searched = None
    if model.code.widths:
        recall = kept.recall(dataset.test, options.distance)
        scores |= recall_scores(model, recall, options.widths or [model.code.bytes])
        searched = len(recall.collection)
        if not (kept.heads or kept.searches_test_rows(dataset.test)):
            notes.append("With so few test rows, recall was measured among training rows, which flatters it.")
    doubts += _lack_of_signal(dataset, estimates)
    if options.like:
        changes = changes_for_clients(model.manifest, Model.load(options.like).manifest)
        doubts += [f"Clients of the --like model will find a change. {change}" for change in changes]
    if kept.rows < len(dataset.train):
        notes.append(
            f"To bound time and memory, it learned from a random {kept.rows:,} of the training rows."
        )
    training = Training(
        dropneck=version("dropneck"),
        # A model folder travels, so it holds no path of the machine that trained it.
        options=options.model_dump(mode="json", exclude=PATH_OPTIONS, exclude_none=True),
        split=dataset.split,
        searched=searched,
        notes=(*dataset.warnings, *doubts, *advice, *dataset.notes, *notes),
        bounds=bounds,
    )
    return Trained(
        annotated(model, scores, training),
        kept.stored,
        curve,
        estimates,
        [*dataset.warnings, *doubts],
        encoder,
    )


def _scores(model: Model, data: TrainingData, test: Split) -> tuple[dict[str, float], list[Estimate]]:
    if not data.heads:
        return {}, []
    codes, *outputs = _answers(model, data, test)
    found = head_scores(model.manifest.targets, outputs, test.y, test.groups, test.weights)
    scores = {name: each.score for name, each in found.items()}
    scores |= narrower_scores(model, codes, test.y, next(iter(scores)), test.weights)
    return scores, [
        main_score(*each, test.groups, test.weights)
        for each in zip(model.manifest.targets, outputs, test.y.T, strict=True)
    ]


def _answers(model: Model, data: TrainingData, test: Split) -> list[Values]:
    """Float codes, and each head's outputs. The rows are read in pieces, since they may not fit in memory."""
    pieces = (data.raw(test.take(slice(at, at + 1024))) for at in range(0, len(test), 1024))
    return outputs_to_score(model, pieces, "float")


def _lack_of_signal(dataset: Dataset, estimates: list[Estimate]) -> list[str]:
    chances = map(partial(chance_score, weights=dataset.test.weights), dataset.heads, dataset.test.y.T)
    return [
        f"No signal was found for {head.name!r}: on {len(dataset.test):,} test rows the score of {score:.3f} "
        f"cannot be told from guessing ({chance:.3f}), so do not rely on what was kept."
        for head, (score, error), chance in zip(dataset.heads, estimates, chances, strict=True)
        if score - 2 * error <= chance
    ]


def _compared_rows(dataset: Dataset, seed: int) -> Split:
    return dataset.test.sample(min(_MAX_COMPARED_ROWS, rows_that_fit(dataset.inputs)), seed)


class _Reporter(ExitStack):
    """Gathers a report's evidence. Where the budget is known, the peers start at once, on a spare core."""

    def __init__(self, dataset: Dataset, data: TrainingData, options: TrainOptions) -> None:
        super().__init__()
        self._dataset, self._data, self._options = dataset, data, options
        self._test = test = _compared_rows(dataset, options.seed)
        self._column_peers = self._code_peers = None
        if options.keep and options.keep <= data.columns:
            self._column_peers = self._start(partial(column_peers, data, test, options.keep, {}))
        elif options.bytes:
            self._code_peers = self._start_code_peers(data, options.widths)

    def __call__(self, trained: Trained, out: Path) -> Model:
        report_progress("Writing the report", 0)
        from dropneck_training.report.model import Evidence, model_report  # matplotlib is slow to import

        model, data, test, kept = trained.model, self._data, self._test, self._data.only(trained.columns)
        columns = codes = None
        if self._options.selects(data.inputs.source):
            peers = self._column_peers or self._start(
                partial(column_peers, data, test, kept.columns, trained.curve)
            )
            columns = column_evidence(model, data, test, trained.columns, peers.result)
        if model.code.widths:
            widths = self._options.widths or (model.code.bytes,)
            codes = (self._code_peers or self._start_code_peers(kept, widths)).result()
        outputs = _answers(model, kept, test)[1:] if data.heads else []
        sizes = encoder_sizes(trained.encoder, test) if trained.encoder else []
        evidence = Evidence(
            data.inputs, len(self._dataset.test), outputs, test.y, columns, codes, test.weights, sizes
        )
        add_report(out, model_report(model.manifest, evidence))
        return Model.load(out)

    def _start_code_peers(self, data: TrainingData, widths: tuple[int, ...]) -> ForkedJob[Any]:
        if data.heads:
            return self._start(partial(code_peers, data, self._test, widths))
        return self._start(partial(search_peers, data, self._dataset.test, widths, self._options.distance))

    def _start(self, work: Callable[[], Any]) -> ForkedJob[Any]:
        return self.enter_context(ForkedJob(work, self._options.seed, self._data.device))
