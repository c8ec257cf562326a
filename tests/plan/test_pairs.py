"""Every pair of options either takes effect or is refused with a message that names both.

Each option has a case: a value, and a probe that finds its effect in a trained model. The pairs that the plan
accepts are packed into a few sets of options. Each set is really trained, and every probe of it must hold.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from dropneck.errors import DropneckError, OptionError
from dropneck.train_options import TrainOptions, flag
from dropneck_training import train, training
from dropneck_training.embedders import text as export
from dropneck_training.heads.threshold import Thresholds
from dropneck_training.nn.fitting import Settings
from dropneck_training.plan import make_plan, rules
from dropneck_training.progress import watching
from tests.pictures import write_scenes
from tests.texts import tickets

ROWS = 160
# The columns have the names that --no-header gives them. The first seven are also those of the array.
SIGNAL, PAIR, LEVELS, CLOCK, IGNORED = "x1", ("x2", "x4"), "x3", "x5", "x6"
TEXT, SHOP, DAY, WEIGHT, LABEL = "x7", "x8", "x9", "x10", "x11"
PHOTO = "x12"
OLD_COLUMNS = (SIGNAL, LEVELS, CLOCK)
LISTED = (SIGNAL, *PAIR, LEVELS, CLOCK)
SCALE = np.float32(1.2345)


def table(seed=0, vectors=False, pictures=False):
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROWS, 7)).round(3)
    x[:, 3], x[:, 5] = random.integers(4, size=ROWS), np.sort(x[:, 5])
    rows = pd.DataFrame(x).add_prefix("x")
    if vectors:
        rows["x0"] = list(map(str, x.tolist()))
    rows[TEXT] = tickets(ROWS, seed).body
    rows[SHOP], rows[DAY] = np.arange(ROWS) % 20 + 19 * seed, np.arange(ROWS) // 4
    rows[WEIGHT] = (np.arange(ROWS) > 2).astype(int)
    rows[LABEL] = (x[:, 1] + x[:, 6] > 0).astype(int)
    if pictures:
        rows[PHOTO] = [str(each) for each in sorted(Path(f"scenes-{seed}").glob("*/*"))]
    return rows


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor([SCALE]))

    def forward(self, x):
        return torch.sin(x * self.scale)


@dataclass(frozen=True, eq=False)
class Case:
    option: str
    value: object
    probe: Callable | None
    """Whether a `run` shows the option's effect."""
    needs: dict = field(default_factory=dict)

    def __repr__(self):
        return f"{self.option}={self.value!r}"

    @property
    def spellings(self):
        """How a message may name it, or what it needs."""
        if self.option == "vectors":
            return ["array", "no table"]
        return [spell(name) for name in (self.option, *self.needs) for spell in (flag, "`{}`".format)]


def kept(run):
    return set(run.model.inputs.kept_names)


def said(run, code):
    return " ".join(each.message for each in run.info.findings if each.code == code)


def cost_is_right(run):
    costs = dict(run.options.get("cost", {}))
    shared = len(kept(run) & set(PAIR)) // 2 if "together" in run.options else 0
    return run.training.cost == sum(costs.get(name, 1) for name in kept(run)) - shared


def is_grouped(run):
    if "test" in run.options:
        return f"share their {SHOP!r}" in said(run, "test_rows_left_out")
    return f"groups of {SHOP!r}" in run.training.split


def is_ordered(run):
    if "test" in run.options:
        return "Validating on later rows" in run.stages
    return f"last by {DAY!r}" in run.training.split


def is_ignored(run):
    return IGNORED not in (
        said(run, "columns_not_read")
        if run.dataset.inputs.columns is None and run.dataset.embedders
        else run.dataset.inputs.kept_names
    )


def is_target(run):
    """For similarity, the column of --target is only kept out of the table's inputs."""
    if run.info.targets:
        return run.info.target == LABEL
    return DAY in run.info.input_columns and LABEL not in run.info.input_columns


def has_labels(run, labels):
    (head,), y = run.dataset.heads, run.dataset.train.y.ravel()
    found = head.indicators(y)[:, 1] if head.kind == "multilabel" else y
    return np.array_equal(found, labels[run.dataset.train.rows])


def is_sized_by_beta(run):
    if run.info.mode == "select":
        return "chosen by Drop-Bottleneck's gates;" in run.training.method and not said(run, "size_chosen")
    return run.info.code.bytes != run.options.get("bytes") and not said(run, "size_chosen")


def has_bottleneck(run):
    """An integer encoder is always pruned by drop."""
    used = "drop" if run.model.manifest.encoder.integer else run.info.bottleneck
    return used == run.options["bottleneck"]


def has_threshold(method):
    return lambda run: run.info.targets[0].threshold is not None and (method, 0.7) in run.calls


def is_array_read(run):
    """--text, --picture, --columns, --like and --extend each name other columns to read."""
    return (
        len(run.info.input_columns) == 7
        or {"text", "picture", "columns", "like", "extend"} & run.options.keys()
    )


def having(name):
    """A probe for an option whose value the model's description repeats."""
    return lambda run: getattr(run.info, name) == run.options[name]


SIMILARITY, WITH_TEXT = {"task": "similarity"}, {"text": TEXT}
# Files are named here and written by `trained_with`. With `no_header` or `sheet`, it writes a file in which
# the columns cannot be found without that option.
CASES = [
    Case("target", LABEL, is_target),
    Case("labels", "labels.csv", lambda run: has_labels(run, table()[LABEL])),
    Case("y", 1 - table()[LABEL], lambda run: has_labels(run, 1 - table()[LABEL])),
    *(Case("task", task, having("task")) for task in ("classify", "multilabel", "regress", "similarity")),
    Case("weight", WEIGHT, lambda run: "a weight of 0: 3 rows" in said(run, "rows_left_out")),
    Case("keep", 3, lambda run: len(kept(run)) <= 3 and "columns chosen by" in run.training.method),
    Case("max_cost", 3.5, lambda run: run.training.cost <= 3.5),
    Case("bytes", 3, lambda run: run.info.code.bytes == 3 and not said(run, "size_chosen")),
    Case("beta", 0.05, is_sized_by_beta),
    Case("tolerance", 0.9, lambda run: "within 0.9 " in said(run, "size_chosen")),
    *(Case("mode", mode, having("mode")) for mode in ("select", "compress")),
    Case("columns", LISTED, lambda run: set(run.dataset.inputs.kept_names) - {TEXT, PHOTO} == set(LISTED)),
    Case("ignore", IGNORED, is_ignored),
    Case("require", CLOCK, lambda run: CLOCK in kept(run) and run.dataset.required),
    Case("together", PAIR, lambda run: len(kept(run) & set(PAIR)) != 1 and cost_is_right(run)),
    Case("cost", {SIGNAL: 1.25}, cost_is_right),
    Case("bits", 5, lambda run: run.info.code.bits == 5),
    Case("encoder_kb", 1, lambda run: run.model.manifest.encoder.integer.bytes <= 1024, {"bytes": 3}),
    *(Case("bottleneck", kind, has_bottleneck) for kind in ("drop", "gaussian", "categorical")),
    Case("bottleneck", "codebook", lambda run: run.info.code.kind == "codebook", SIMILARITY),
    Case("distance", "l2", lambda run: run.info.code.distance == "l2", SIMILARITY),
    Case("extractor", Scaled(), lambda run: b"Sin" in run.model.files["encoder.onnx"]),
    Case(
        "freeze",
        True,
        lambda run: SCALE.tobytes() in run.model.files["encoder.onnx"],
        {"extractor": Scaled()},
    ),
    Case(
        "text",
        TEXT,
        lambda run: run.embedder and ("columns" in run.options or kept(run) <= {TEXT, PHOTO}),
    ),
    Case("picture", PHOTO, lambda run: run.dataset.inputs.names_of("picture") == [PHOTO]),
    Case("embedder", "tiny", lambda run: run.embedder.name == "tiny", WITH_TEXT),
    Case("speedup", 3, lambda run: all(each.is_cut for each in run.training.contests.values()), WITH_TEXT),
    Case("prompt", "why: ", lambda run: run.embedder.prompt.text == "why: ", WITH_TEXT),
    Case(
        "query_prompt",
        "help: ",
        lambda run: run.embedder.query_prompt.text == "help: ",
        WITH_TEXT | SIMILARITY,
    ),
    Case("metric", "pr_auc", lambda run: next(iter(run.info.scores)) == "pr_auc"),
    Case("positive", 0, lambda run: run.info.targets[0].positive == 0),
    Case("min_recall", 0.7, has_threshold("for_recall")),
    Case("min_precision", 0.7, has_threshold("for_precision")),
    Case("abstain", 0.2, lambda run: run.info.targets[0].unsure_below is not None),
    Case("test", "test", lambda run: "given as the test data" in run.training.split),
    Case("group_by", SHOP, is_grouped),
    Case("order_by", DAY, is_ordered),
    Case("kind", {LEVELS: "category"}, lambda run: run.kinds[LEVELS] == "category"),
    Case("no_header", True, lambda run: SIGNAL in run.info.input_columns or run.dataset.embedders),
    Case("sheet", "rows", lambda run: SIGNAL in run.info.input_columns or run.dataset.embedders),
    Case("like", "old", lambda run: run.dataset.inputs.kept_names == OLD_COLUMNS),
    Case("extend", "old", lambda run: run.info.extends and run.info.kept_columns == OLD_COLUMNS),
    # Windows need other data, so tests/training/test_windows.py checks what other options do beside these.
    Case("window", 4, None),
    Case("step", 1, None, {"window": 4}),
    Case("series", SHOP, None, {"window": 4}),
    Case("seed", 7, lambda run: 7 in run.seeds),
    Case("device", "cpu", lambda run: ("training_device", "cpu") in run.calls),
    # This is no option. It makes the input a column of vectors, and so an array.
    Case("vectors", True, is_array_read),
]
# These are refused once the data is open.
REFUSED_BY_THE_DATA = [{"kind", other} for other in ("text", "picture", "vectors", "extend")]


def options_of(cases):
    options = {}
    for case in cases:
        options |= case.needs
    return options | {case.option: case.value for case in cases}


def refusal(cases):
    """The message with which these options are refused, or `None`."""
    options = options_of(cases)
    if any(names <= options.keys() for names in REFUSED_BY_THE_DATA):
        with pytest.raises(DropneckError) as error:
            trained_with(options)
        return str(error.value)
    kind = rules.ARRAY if options.pop("vectors", False) else rules.TABLE
    try:
        make_plan(rules.NO_REPORT, **options).knowing(
            rules.EMBEDDED if {"text", "picture"} & options.keys() else kind
        )
    except OptionError as error:
        return str(error)
    return None


def fit_together(cases):
    options = options_of(cases)
    is_distinct = len({case.option for case in cases}) == len(cases)
    is_readable = not any(names <= options.keys() for names in REFUSED_BY_THE_DATA)
    # The plan allows more beside --kind, which might be about a target. Here it is about an input.
    others = [case for case in cases if case.option != "kind"]
    return is_distinct and is_readable and refusal(cases) is None and refusal(others) is None


def packed(pairs):
    """Sets of cases that are accepted together, so that each of the `pairs` is in one."""
    left = dict.fromkeys(map(frozenset, pairs))
    while left:
        chosen = sorted(next(iter(left)), key=CASES.index)
        others = [case for case in CASES if case not in chosen and case.probe]
        while others:
            best = max(others, key=lambda case: sum(frozenset((case, each)) in left for each in chosen))
            others.remove(best)
            is_of_use = any(frozenset((best, each)) in left for each in (*chosen, *others))
            if is_of_use and fit_together([*chosen, best]):
                chosen.append(best)
        for pair in combinations(chosen, 2):
            left.pop(frozenset(pair), None)
        yield chosen


def written(rows, name, options):
    header = not options.get("no_header")
    if "sheet" not in options:
        rows.to_csv(f"{name}.tsv", sep="\t", index=False, header=header)
        return f"{name}.tsv"
    with pd.ExcelWriter(f"{name}.xlsx") as workbook:
        pd.DataFrame({"other": range(2 * ROWS)}).to_excel(workbook, sheet_name="other", index=False)
        rows.to_excel(workbook, sheet_name="rows", index=False, header=header)
    return f"{name}.xlsx"


def trained_with(options):
    options = dict(options)
    vectors = options.pop("vectors", False)
    rows = table(0, vectors, "picture" in options)
    if "labels" in options:
        rows[LABEL].to_csv("labels.csv", index=False, header=not options.get("no_header"))
    if options.get("task") != "similarity":
        options.setdefault("target", LABEL)
    if {"labels", "y"} & options.keys() and "picture" not in options:  # its column comes after the label
        rows = rows.drop(columns=LABEL)
    if "test" in options:
        options["test"] = written(table(1, vectors, "picture" in options), "test", options)
    if "text" in options:
        options.setdefault("embedder", "tiny")
    if "picture" in options:
        options["embedder"] = ["tiny-vision", *([options["embedder"]] if "text" in options else [])]
    return train(written(rows, "rows", options), **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, embedder, vision):
    folder = tmp_path_factory.mktemp("pairs")
    (folder / "tiny").symlink_to(embedder)
    (folder / "tiny-vision").symlink_to(vision)
    for seed in (0, 1):
        write_scenes(folder / f"scenes-{seed}", ROWS, seed)
    train(table(), target=LABEL, keep=3, require=OLD_COLUMNS, out=folder / "old", report=False)
    return folder


@pytest.fixture
def pairs(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return [(first, second) for first, second in combinations(CASES, 2) if first.option != second.option]


def test_every_option_has_a_case():
    parameters = inspect.signature(train).parameters.keys() - {"data", "out", "force", "report", "options"}
    assert {case.option for case in CASES} - {"vectors"} == {*TrainOptions.model_fields, *parameters}


def test_a_refusal_names_both_options(pairs):
    assert [case for case in CASES if refusal([case])] == []
    for pair in pairs:
        if message := refusal(pair):
            assert all(any(name in message for name in case.spellings) for case in pair), (pair, message)


@pytest.fixture
def run_with(monkeypatch):
    """Trains with some cases, and gives what their probes look at."""
    seen = SimpleNamespace()
    load, settings = training.load_dataset, Settings.__init__

    def record_calls(owner, name):
        real = getattr(owner, name)

        def recorded(*arguments):
            seen.calls.append((name, arguments[-1]))
            return real(*arguments)

        monkeypatch.setattr(owner, name, recorded)

    def load_and_keep(data, plan):
        seen.dataset = load(data, plan)
        return seen.dataset

    def watch(stage, done):
        seen.stages.add(stage)
        seen.seeds.add(torch.initial_seed())

    def briefly(self, *arguments, **named):
        """No probe needs a good model, so a few steps of training are enough."""
        settings(self, *arguments, **named)
        object.__setattr__(self, "steps", min(self.steps, 10))

    monkeypatch.setattr(training, "load_dataset", load_and_keep)
    record_calls(training, "training_device")
    record_calls(Thresholds, "for_recall")
    record_calls(Thresholds, "for_precision")
    monkeypatch.setattr(Settings, "__init__", briefly)
    monkeypatch.setattr(export, "export_embedder", cache(export.export_embedder))

    def run(cases):
        seen.stages, seen.seeds, seen.calls = set(), set(), []
        with watching(watch):
            model = trained_with(options_of(cases))
        return SimpleNamespace(
            **vars(seen),
            options=options_of(cases),
            model=model,
            info=model.info,
            embedder=seen.dataset.inputs.text_embedder,  # selection may drop it from the model
            training=model.manifest.training,
            kinds={column.name: column.kind for column in seen.dataset.inputs.kept},
        )

    return run


def test_both_options_of_every_other_pair_take_effect(pairs, run_with):
    for cases in packed([pair for pair in pairs if all(case.probe for case in pair) and fit_together(pair)]):
        run = run_with(cases)
        assert [case.option for case in cases if not case.probe(run)] == [], list(run.options)
