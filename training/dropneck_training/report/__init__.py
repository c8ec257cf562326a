"""`report.html`: the evidence for a model, in one file that needs nothing else."""

from dataclasses import replace

from dropneck.model import Model
from dropneck_training.compression.compress import Compression
from dropneck_training.data import Dataset
from dropneck_training.networks.scaler import rows_that_fit
from dropneck_training.outcome import Outcome
from dropneck_training.progress import report_progress
from dropneck_training.report.codes import code_sections
from dropneck_training.report.columns import column_sections
from dropneck_training.report.mistakes import mistakes_section
from dropneck_training.report.page import Section, Table, render, score_name
from dropneck_training.selection.select import Selection

_MOST_ROWS = 20_000


def report(model: Model, dataset: Dataset, outcome: Outcome, seed: int) -> str:
    report_progress("Gathering evidence", 0)
    info, sections, test_rows = model.info, [], len(dataset.test)
    dataset = replace(dataset, test=dataset.test.sample(min(_MOST_ROWS, rows_that_fit(dataset.inputs)), seed))
    if isinstance(outcome, Selection):
        sections += column_sections(model, dataset, outcome)
        kept = f"{len(info.kept_columns):,} of {len(info.input_columns):,}", "columns kept"
    elif isinstance(outcome, Compression):
        sections += code_sections(model, dataset, outcome, seed)
        kept = f"{info.code.dims} × {info.code.bits} bits", "learned features"
    if dataset.target:
        sections.append(mistakes_section(model, dataset))
    scores = Table(("Score", "Value"), [(score_name(name), value) for name, value in info.scores.items()])
    sections.append(
        Section("All scores", f"The exported model, run by onnxruntime. {dataset.split}", table=scores)
    )
    main, value = next(iter(info.scores.items()))
    figures = [
        kept,
        (f"{info.input_bytes:,} → {info.code.bytes:,}", "bytes a row"),
        (f"{value:.3f}", f"{score_name(main)} on {test_rows:,} test rows"),
    ]
    title = f"What it takes to predict {info.target}" if info.target else "What it takes to find neighbours"
    notes = model.manifest.training.get("notes")
    return render(
        title, f"Model {info.model_id}", figures, notes if isinstance(notes, list) else [], sections
    )
