"""The report of one model."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dropneck.arrays import Values
from dropneck.evaluation.scores import RECALL, RESCORED, at_width
from dropneck.io import counted
from dropneck.model.heads import Head
from dropneck.model.info import score_name
from dropneck.model.inputs import Inputs
from dropneck.model.integer_encoders import IntegerShape
from dropneck.model.manifest import KB, Manifest, Training
from dropneck_training.baselines.codes import CodePeers, CodeScores
from dropneck_training.baselines.columns import ColumnEvidence, ColumnPeers, KeptColumn
from dropneck_training.baselines.full import FullModel, Shortfall
from dropneck_training.codes.base import EncoderScore
from dropneck_training.nn.extractors import channel_axis
from dropneck_training.report import charts
from dropneck_training.report.charts import Line
from dropneck_training.report.embedders import embedders, plain_models
from dropneck_training.report.heads import all_scores, purpose, size_and_score, target_sections
from dropneck_training.report.page import Bar, Section, Table, Verdict, render
from dropneck_training.report.verdict import spent, spent_text, verdict


class Evidence(NamedTuple):
    usable: Inputs
    """The inputs with every column that the model could have kept."""
    heads: Sequence[Head]
    """The model's heads, which also know the test rows' sets of labels in `y`."""
    test_rows: int
    is_refitted: bool
    """Whether the model went on to train on the test rows too."""
    outputs: Sequence[Values]
    """Each head's outputs for a sample of the test rows. `y` and `weights` are of the same rows."""
    y: Values
    weights: Values | None
    columns: ColumnEvidence | None
    codes: CodePeers | None
    encoder_sizes: Sequence[EncoderScore]
    shortfall: Shortfall | None
    full_models: Sequence[FullModel]
    """The models with no budget. The shortfall is measured against the best of them."""
    effects: Callable[[], list[Section]]
    """Waits for the section on how each column moves the prediction, if the report has one."""


def model_report(manifest: Manifest, evidence: Evidence) -> tuple[str, Verdict]:
    """The page, and the verdict that it opens with."""
    curve = evidence.columns.peers.curve if evidence.columns else {}
    found = verdict(manifest, evidence.shortfall, curve, len(evidence.usable.kept))
    subtitle = [f"Model {manifest.model_id}"]
    subtitle += [f"{kind}s embedded by {each.name}" for kind, each in manifest.inputs.embedders.items()]
    if manifest.training.method:
        subtitle.append(manifest.training.method)
    page = render(
        f"What it takes {purpose(manifest)}",
        " · ".join(subtitle),
        found,
        _figures(manifest, evidence),
        manifest.training.findings,
        [
            *_budget_sections(manifest, evidence),
            *target_sections(evidence.heads, evidence.outputs, evidence.y, evidence.weights),
            all_scores(manifest),
        ],
    )
    return page, found


def _figures(manifest: Manifest, evidence: Evidence) -> list[tuple[str, str]]:
    """The large numbers at the top of the page, each with its caption."""
    inputs, training, figures = manifest.inputs, manifest.training, []
    if evidence.columns or manifest.encoder.integer:
        cost = "" if training.cost is None else f", at a cost of {training.cost:.10g}"
        figures.append((f"{len(inputs.kept):,} of {len(inputs.names):,}", f"{inputs.noun}s kept{cost}"))
    if shape := manifest.encoder.integer:
        figures.append((f"{shape.bytes / KB:.3g} KB", f"the encoder: {shape.layout}"))
    for kind, contest in training.contests.items():
        if contest.is_cut and (speedup := contest.speedup):
            figures.append((f"{speedup:.3g}×", f"the whole {kind} embedder's speed"))
    if evidence.codes:
        figures.append((manifest.code.layout, "the learned code"))
    return figures + size_and_score(manifest, evidence.test_rows)


def _budget_sections(manifest: Manifest, evidence: Evidence) -> Iterator[Section]:
    """What the budget was spent on, and what other ways to spend it would score."""
    inputs, training = manifest.inputs, manifest.training
    main, value = next(iter(manifest.scores.items()))
    is_picture = len(inputs.array_shape or ()) in (2, 3) and not inputs.window
    if is_picture and (evidence.columns or manifest.encoder.integer):
        yield _pixels(evidence.usable, inputs)
    if evidence.columns:
        yield _ranking(evidence.columns.kept, score_name(main), evidence.is_refitted)
        yield from evidence.effects()
        if training.chosen:
            yield _stability(inputs, training)
        if len(evidence.columns.peers.curve) > 1:
            yield _curve(evidence.columns.peers, spent(manifest), training, score_name(main), value)
        yield _choices(evidence.columns.peers, score_name(main))
    if shape := manifest.encoder.integer:
        yield _encoder_sizes(evidence.encoder_sizes, shape, score_name(main), value)
    if inputs.embedders and evidence.full_models:
        yield plain_models(score_name(main), value, evidence.full_models)
    for contest in training.contests.values():
        if len(contest.trials) > 1:
            yield embedders(contest.trials, score_name(main), bool(manifest.targets))
    if evidence.codes:
        yield _codes(manifest, evidence.codes)


def _pixels(usable: Inputs, kept: Inputs) -> Section:
    shape, size = usable.array_shape or (), len(usable.names)
    typical, chosen = np.zeros(size), np.zeros(size, bool)
    typical[usable.kept_positions] = [getattr(column, "typical", 0) for column in usable.kept]
    chosen[kept.kept_positions] = True
    channels = () if len(shape) == 2 else (channel_axis(shape),)
    picture = charts.marked_image(
        typical.reshape(shape).mean(axis=channels), chosen.reshape(shape).max(axis=channels)
    )
    return Section(
        "Where the kept values lie", "The kept pixels are marked on the typical training picture.", [picture]
    )


def _ranking(kept: list[KeptColumn], main: str, is_refitted: bool) -> Section:
    top = max(1e-9, *(column.importance for column in kept))
    rows = [
        (
            column.name,
            column.kind,
            Bar(column.importance / top, f"{column.importance:.3f}"),
            ", ".join(f"{name} ({share:.0%})" for name, share in column.substitutes) or "none",
        )
        for column in sorted(kept, key=lambda column: -column.importance)
    ]
    text = (
        f"Ranked by permutation importance: the {main} that the model loses on "
        f"{'its own' if is_refitted else 'test'} rows when one column is shuffled. A substitute is a "
        "dropped column that explains the given share of a kept one. If it is easier to collect, try it in "
        "that column's place."
    )
    return Section("What was kept", text, table=Table(("Column", "Kind", "Importance", "Substitutes"), rows))


def _stability(inputs: Inputs, training: Training) -> Section:
    counts, kept = dict.fromkeys(inputs.kept_names, 0) | training.chosen, set(inputs.kept_names)
    rows = [
        (name, Bar(counts[name] / training.folds, f"{counts[name]}/{training.folds}", name in kept))
        for name in sorted(counts, key=lambda name: -counts[name])
        if name in kept or counts[name] > 1
    ]
    text = (
        "Each fold of the cross-validation chose its own columns. Green marks this model's columns, which "
        "were chosen on all the rows. Other columns are listed if at least two folds chose them. A column "
        "that few folds chose may have been kept by chance."
    )
    return Section("How often each column was chosen", text, table=Table(("Column", "Folds"), rows))


def _curve(peers: ColumnPeers, size: float, training: Training, main: str, exported: float) -> Section:
    sizes = sorted(peers.curve)
    scores, errors = zip(*map(peers.curve.__getitem__, sizes), strict=True)
    axis = "columns" if training.cost is None else "cost"
    series = [
        Line("quick model, cross-validated", sizes, scores, errors),
        Line("this model", [size], [exported], marker="*"),
    ]
    text = (
        f"The line comes from a cross-validation on {peers.curve_rows:,} training rows, in which each fold "
        "ranks the columns and fits a quick model. A fully trained model usually scores higher. The band is "
        "two standard errors each way."
    )
    title = "Score against the number of columns" if training.cost is None else "Score against cost"
    return Section(title, text, charts.lines(series, axis, main, (size, spent_text(size, training))))


def _choices(peers: ColumnPeers, main: str) -> Section:
    best = max(1e-9, *(choice.estimate.score for choice in peers.choices))
    rows = [
        (columns, learner, Bar(score / best, f"{score:.3f} ± {2 * error:.3f}", is_ours))
        for columns, learner, (score, error), is_ours in peers.choices
    ]
    text = (
        "All scores are on the same test rows, ± two standard errors. The three quick networks differ only "
        "in their columns, so they show which choice of columns is best. The models below them read all "
        "the columns."
    )
    return Section("Other ways to spend the budget", text, table=Table(("Columns", "Model", main), rows))


def _encoder_sizes(
    pilots: Sequence[EncoderScore], shape: IntegerShape, main: str, exported: float
) -> Section:
    scores, errors = zip(*(each.estimate for each in pilots), strict=True)
    series = [
        Line("quick training", [each.shape.bytes / KB for each in pilots], scores, errors),
        Line("this model", [shape.bytes / KB], [exported], marker="*"),
    ]
    rows = [
        (f"{own.bytes / KB:.3g}", f"{columns:,}", own.layout, f"{score:.3f} ± {2 * error:.3f}")
        for own, columns, (score, error) in pilots
    ]
    text = (
        "The line shows the test scores of encoders of other sizes, with the same code and the same ranking "
        "of the inputs. They were trained only briefly, so a fully trained model usually scores higher. The "
        "band is two standard errors each way."
    )
    pictures = charts.lines(series, "encoder, KB", main, (shape.bytes / KB, f"{shape.bytes / KB:.3g} KB"))
    return Section(
        "Score against encoder size", text, pictures, Table(("KB", "Columns", "Shape", main), rows)
    )


def _codes(manifest: Manifest, peers: CodePeers) -> Section:
    scores, code = manifest.scores, manifest.code
    main = next(iter(scores)) if manifest.targets else RESCORED
    widths = [width for width in code.widths if width == code.bytes or at_width(RECALL, width) in scores]
    ours = [
        CodeScores(width, *(scores.get(at_width(name, width), scores[name]) for name in (RECALL, main)))
        for width in widths
    ]
    curves, measures = {"this model": ours, **peers.curves}, {"recall": score_name(RECALL)}
    text = (
        f"Recall@10 is the share of a test row's ten nearest neighbours, among {peers.searched:,} "
        "other rows, that the codes still find."
    )
    if manifest.targets:
        measures = {"score": score_name(main), **measures}
        text += (
            " PCA and sign bits get a small network to predict with. This code is trained for its label, "
            f"and loses {1 - scores[RECALL]:.0%} of those neighbours: for general search, train with "
            "--task similarity. If all you will ever need is the prediction, store that instead."
        )
    else:
        measures["score"] = score_name(main)
        text += (
            " Recall@10 in 50 is that share when the codes retrieve fifty candidates and the full rows "
            "rerank them. Queries are not quantised. OPQ (optimised product quantisation) is fitted quickly "
            "here, so Faiss's version may do better."
        )
    pictures = [
        picture
        for field, label in measures.items()
        for picture in charts.lines(
            [
                Line(name, [each.bytes for each in points], [getattr(each, field) for each in points])
                for name, points in curves.items()
            ],
            "bytes a row",
            label,
            (code.bytes, counted(code.bytes, "byte")),
            is_half=True,
        )
    ]
    rows = [
        (str(width), name, *(getattr(point, field) for field in measures))
        for width in widths
        for name, points in curves.items()
        for point in points
        if point.bytes == width
    ]
    return Section("At equal bytes", text, pictures, Table(("Bytes", "Code", *measures.values()), rows))
