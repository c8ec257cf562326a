"""`train`: data in, a checked and scored model out."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from dropneck import Model
from dropneck.arrays import Values
from dropneck.errors import OptionError, TrainingWarning
from dropneck.evaluation.comparison import changes_for_clients
from dropneck.evaluation.metrics import Estimate
from dropneck.evaluation.scores import head_scores, narrower_scores, recall_scores
from dropneck.model.manifest import Training
from dropneck.train_options import PATH_OPTIONS, TrainOptions
from dropneck_training.baselines.codes import code_peers
from dropneck_training.baselines.columns import Folds, column_evidence, column_peers, pooled
from dropneck_training.baselines.encoders import encoder_sizes
from dropneck_training.baselines.search import search_peers
from dropneck_training.compute import ForkedJob, computing, in_parallel, training_device
from dropneck_training.data import Dataset, Split, load_dataset
from dropneck_training.data.text import are_texts, as_table, with_embedder_distance
from dropneck_training.embedder.frozen import FrozenEmbedder
from dropneck_training.export.folder import ReplacedError, add_report, check_destination, save
from dropneck_training.export.model import BATCH_SIZES, annotated, export
from dropneck_training.export.scores import (
    answers,
    lack_of_signal,
    missed_share,
    no_better_than_base_rate,
    poor_coverage,
)
from dropneck_training.progress import report_progress, watching
from dropneck_training.search.budget import ColumnBudget
from dropneck_training.search.codes import fit_code
from dropneck_training.search.columns import Curve, Selection, choose_columns
from dropneck_training.search.decisions import decide
from dropneck_training.search.detector import fit_detector
from dropneck_training.search.heads import fit_heads
from dropneck_training.search.small_encoder import SmallEncoder
from dropneck_training.search.training_data import Columns, TrainingData, rows_that_fit

_MAX_COMPARED_ROWS = 20_000


@dataclass(frozen=True)
class _Fitted:
    """An exported model that has no scores yet."""

    model: Model
    kept: TrainingData
    selection: Selection
    method: str
    bounds: dict[str, float]
    encoder: SmallEncoder | None
    notes: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Trained:
    model: Model
    columns: Columns
    curve: Curve
    """Empty, unless the budget for columns was searched for."""
    estimate: Estimate
    """The main score."""
    outputs: list[Values]
    """Each head's, for the test rows, if they were cross-validated."""
    chosen: list[Columns]
    """By each fold, or else by the model alone."""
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
            except ReplacedError:
                raise
            except Exception as error:  # noqa: BLE001 (whatever went wrong, the model is saved and usable)
                doubts = [*doubts, f"The model is saved, but its report failed: {error!r}"]
    for doubt in doubts:
        warnings.warn(doubt, TrainingWarning, stacklevel=2)
    return model


def fit_model(dataset: Dataset, data: TrainingData, options: TrainOptions) -> Trained:
    """Fit and export a model, and score what was exported: on test rows, or by cross-validation."""
    test, (outputs, chosen) = dataset.test, _cross_validate(dataset, data, options)
    flat = no_better_than_base_rate(dataset.heads, outputs, test) if dataset.folds else []
    fitted = _fit(data, _compared_rows(dataset, options.seed), options, flat, dataset.embedder)
    model, kept, notes, doubts = fitted.model, fitted.kept, fitted.notes, fitted.warnings
    estimates, findings = _score(fitted, dataset, outputs) if kept.heads else ({}, [])
    searched = None
    if model.code.widths:
        recall = kept.recall(test, model.code.distance)
        estimates |= recall_scores(model, recall, options.widths or [model.code.bytes])
        searched = len(recall.collection)
        if not (kept.heads or kept.searches_test_rows(test)):
            notes.append("With so few test rows, recall was measured among training rows, which flatters it.")
    doubts += findings + missed_share(estimates, options.abstain)
    doubts += [
        f"The probabilities for {name!r} did no better than the base rate, so the model's stay close to that."
        for name in flat
    ]
    if options.like:
        changes = changes_for_clients(model.manifest, Model.load(options.like).manifest)
        doubts += [f"Clients of the --like model will find a change. {change}" for change in changes]
    if kept.rows < len(dataset.train):
        notes.append(
            f"To bound time and memory, it learned from a random {kept.rows:,} of the training rows."
        )
    counts = Counter(data.inputs.kept_names[at] for columns in chosen for at in columns)
    training = Training(
        dropneck=version("dropneck"),
        # A model folder travels, so it holds no path of the machine that trained it.
        options=options.model_dump(mode="json", exclude={*PATH_OPTIONS, "embedder"}, exclude_none=True),
        split=dataset.split,
        folds=len(dataset.folds),
        method=fitted.method,
        cost=data.cost(kept.stored) if data.is_priced or options.max_cost else None,
        chosen=dict(counts.most_common()) if fitted.selection.method else {},
        intervals={name: each.interval(name) for name, each in estimates.items()},
        searched=searched,
        notes=(*dataset.warnings, *doubts, *dataset.notes, *notes),
        bounds=fitted.bounds,
    )
    return Trained(
        annotated(model, {name: each.score for name, each in estimates.items()}, training),
        kept.stored,
        fitted.selection.curve,
        next(iter(estimates.values())),
        outputs,
        chosen or [kept.stored],
        [*dataset.warnings, *doubts],
        fitted.encoder,
    )


def _fit(
    data: TrainingData,
    test: Split,
    options: TrainOptions,
    flat: Collection[str] = (),
    embedder: FrozenEmbedder | None = None,
) -> _Fitted:
    """Choose the columns, fit a code and heads on those, calibrate them, and export them.

    The `test` rows give only the bounds of a code.
    """
    source, selection = data.inputs.source, Selection(tuple(range(data.columns)))
    if options.selects(source):
        selection = choose_columns(data, options)
    method = [f"columns chosen by {selection.method}"] if selection.method else []
    bounds, encoder, notes = {}, None, list[str]()
    if options.compresses(source):
        # The rows that calibrate a code's heads must have had no say in columns that luck could flatter.
        columns = selection.repeat(~data.validates) if selection.repeat else selection.columns
        compressor, notes = fit_code(data.only(columns), with_embedder_distance(options, embedder))
        bounds, networks, kept = compressor.bounds(test), compressor.networks(), compressor.data
        networks = replace(networks, detector=fit_detector(kept))
        encoder = compressor if isinstance(compressor, SmallEncoder) else None
    else:
        (networks, learners), kept = fit_heads(data, selection), data.only(selection.columns)
        method += [
            f"{head.name} predicted by {name}" for head, name in zip(data.heads, learners, strict=True)
        ]
    networks, advice, doubts = decide(kept.calibrated(networks, flat), kept, options)
    report_progress("Exporting and scoring", 0)
    model = export(networks, kept.sample(max(BATCH_SIZES)).raw(), options.bottleneck, embedder)
    notes = [*advice, *selection.notes, *notes]
    return _Fitted(model, kept, selection, "; ".join(method), bounds, encoder, notes, doubts)


def _score(fitted: _Fitted, dataset: Dataset, outputs: list[Values]) -> tuple[dict[str, Estimate], list[str]]:
    """Every score and finding, from `outputs` if a cross-validation gave them."""
    test, folds = dataset.test, len(dataset.folds)
    model, labels = fitted.model, (test.y, test.groups, test.weights)
    codes, *outputs = [np.empty(0), *outputs] if outputs else answers(model, fitted.kept, test)
    scores = head_scores(model.manifest.targets, outputs, *labels)
    scores |= narrower_scores(model, codes, next(iter(scores)), *labels)
    findings = lack_of_signal(model.manifest.targets, outputs, test, folds)
    scores = {name: each.over_folds(folds) for name, each in scores.items()}
    return scores, findings + poor_coverage(scores)


def _cross_validate(
    dataset: Dataset, data: TrainingData, options: TrainOptions
) -> tuple[list[Values], list[Columns]]:
    """Each head's outputs for the dataset's test rows, and each fold's columns. Nothing, without folds."""

    def run(train: Split, test: Split, number: int) -> tuple[list[Values], Columns]:
        report_progress("Cross-validating", number / len(dataset.folds))
        with watching(lambda stage, done: None):
            fitted = _fit(data.of_fold(dataset, train), test, options)
        return answers(fitted.model, fitted.kept, test)[1:], fitted.kept.stored

    found = in_parallel([partial(run, *pair, at) for at, pair in enumerate(dataset.folds)], data.device)
    return pooled(outputs for outputs, _ in found), [columns for _, columns in found]


def _compared_rows(dataset: Dataset, seed: int) -> Split:
    most = min(_MAX_COMPARED_ROWS, rows_that_fit(dataset.inputs))
    return dataset.test if dataset.folds else dataset.test.sample(most, seed)


class _Reporter(ExitStack):
    """Gathers a report's evidence. Where the budget is known, the peers start at once, on a spare core."""

    def __init__(self, dataset: Dataset, data: TrainingData, options: TrainOptions) -> None:
        super().__init__()
        self._dataset, self._data, self._options = dataset, data, options
        self._test = _compared_rows(dataset, options.seed)
        self._column_peers = self._code_peers = None
        if budget := ColumnBudget.of(options):
            self._column_peers = self._start_column_peers(budget, {})
        elif options.bytes:
            self._code_peers = self._start_code_peers(data, options.widths)

    def __call__(self, trained: Trained, out: Path) -> Model:
        report_progress("Writing the report", 0)
        from dropneck_training.report.model import Evidence, model_report  # matplotlib is slow to import

        model, data, test, kept = trained.model, self._data, self._test, self._data.only(trained.columns)
        columns = codes = None
        if self._options.selects(data.inputs.source):
            peers = self._column_peers or self._start_column_peers(
                ColumnBudget(cost=data.cost(trained.columns)), trained.curve
            )
            columns = column_evidence(
                model, (data, trained.columns), self._folds, trained.chosen, trained.estimate, peers.result
            )
        if model.code.widths:
            widths = self._options.widths or (model.code.bytes,)
            codes = (self._code_peers or self._start_code_peers(kept, widths)).result()
        outputs = trained.outputs or (answers(model, kept, test)[1:] if data.heads else [])
        sizes = encoder_sizes(trained.encoder, test) if trained.encoder else []
        full = columns.peers.full if columns else codes.full if codes else None
        shortfall = full and full.against(model.manifest.targets, outputs, test, len(self._dataset.folds))
        evidence = Evidence(
            data.inputs,
            len(self._dataset.test),
            outputs,
            test.y,
            test.weights,
            columns,
            codes,
            sizes,
            shortfall,
        )
        return Model(
            out.absolute().name, add_report(model.files, out, model_report(model.manifest, evidence))
        )

    @cached_property
    def _folds(self) -> Folds:
        dataset, data = self._dataset, self._data
        pairs = [(data.of_fold(dataset, train), test) for train, test in dataset.folds]
        return Folds(pairs or [(data, self._test)], self._test)

    def _start_column_peers(self, budget: ColumnBudget, curve: Curve) -> ForkedJob[Any]:
        return self._start(lambda: column_peers(self._data, self._folds, budget, curve))

    def _start_code_peers(self, data: TrainingData, widths: tuple[int, ...]) -> ForkedJob[Any]:
        if data.heads:
            return self._start(partial(code_peers, data, self._test, widths))
        distance = with_embedder_distance(self._options, self._dataset.embedder).distance
        return self._start(partial(search_peers, data, self._dataset.test, widths, distance))

    def _start(self, work: Callable[[], Any]) -> ForkedJob[Any]:
        return self.enter_context(ForkedJob(work, self._options.seed, self._data.device))
