"""Models of sensor windows, from training to files."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck import Model
from dropneck.errors import DataWarning, OptionError, RowError
from dropneck_training import train
from dropneck_training.codes.windows import encoder
from dropneck_training.codes.windows.shapes import Outline
from dropneck_training.export.c import c_sources
from dropneck_training.nn.fitting import Settings
from tests.samples import movements

CHANNELS = ["ax", "ay", "gx", "gy"]
NEW = movements(people=2, seed=1)
WINDOWS = NEW[CHANNELS].to_numpy().reshape(-1, 32, 4)


def test_it_keeps_the_channels_that_matter_within_its_budget(moves):
    model = Model.load(moves)
    shape = model.manifest.encoder.integer
    assert model.kept_columns == ["ax", "ay"]
    assert 900 < shape.bytes <= 1024
    assert f"The tables take {shape.bytes} bytes" in c_sources(model)["encoder.c"]
    assert np.mean(model.predict(WINDOWS).predictions == NEW.move[::32]) > 0.9


def test_a_window_gets_one_answer_in_every_form(moves):
    model, named = Model.load(moves), [{"ay": each[:, 1].tolist(), "ax": each[:, 0]} for each in WINDOWS]
    codes = model.encode(WINDOWS, format="packed")
    for rows in (WINDOWS.tolist(), named, WINDOWS.reshape(len(WINDOWS), -1), list(WINDOWS)):
        assert np.array_equal(model.encode(rows, format="packed"), codes)
    assert np.array_equal(model.encode(WINDOWS[..., 1::-1], columns=["ay", "ax"], format="packed"), codes)
    by_take = model.encode(NEW, format="packed").reshape(6, 9, -1)
    assert np.array_equal(by_take[:, ::2].reshape(codes.shape), codes)


def test_a_bad_window_is_named(moves):
    model, holed = Model.load(moves), WINDOWS[:3].copy()
    holed[2, 7, 1] = np.nan
    with pytest.raises(RowError, match="sample 7: a window takes no missing value") as error:
        model.predict(holed)
    assert (error.value.row, error.value.column) == (2, "ay")
    with pytest.raises(RowError, match="32 samples × 4 channels"):
        model.predict(WINDOWS.transpose(0, 2, 1))


def test_a_dead_sensor_gets_a_warning_and_a_live_one_none(moves):
    model = Model.load(moves)
    model.predict(WINDOWS)  # a warning would be an error here
    with pytest.warns(DataWarning) as caught:
        model.predict(0 * WINDOWS[:1])
    said = " ".join(str(each.message) for each in caught)
    assert "stuck_channel: column 'ax'" in said
    assert "stuck_channel: column 'ay'" in said


def test_a_long_file_gets_a_row_for_each_window(moves, cli):
    NEW.drop(index=range(70, 80)).to_csv("new.csv", index=False)
    cli("predict", moves, "new.csv", "--out", "answers.csv")
    answers = pd.read_csv("answers.csv")
    assert list(answers)[:3] == ["take", "first_line", "last_line"]
    assert answers.first_line[:8].tolist() == [2, 18, 34, 72, 88, 104, 120, 152]
    assert set(answers.last_line - answers.first_line) == {31}
    scores = json.loads(cli("evaluate", moves, "new.csv", "--json"))
    assert scores["rows"] == len(answers)
    assert scores["scores"]["accuracy"] > 0.9
    assert "2 of 4 channels: ax, ay" in cli("inspect", moves)


def test_a_new_task_is_learned_from_samples_or_from_stored_codes(moves, cli):
    table = movements(seed=2).assign(is_fast=lambda own: own.move == "fast")
    table.to_csv("samples.csv", index=False)
    cli("encode", moves, "samples.csv", "--format", "packed", "--id", "is_fast", "--out", "codes.parquet")
    for data in ("samples.csv", "codes.parquet"):
        model = train(data, extend=moves, target="is_fast")
        assert model.manifest.code_id == Model.load(moves).manifest.code_id
        assert model.manifest.scores["is_fast.accuracy"] > 0.9
        assert "whole recordings of 'take'" in model.manifest.training.split


def test_several_targets_with_no_size_and_a_report(tmp_path):
    table = movements(people=10)
    groups = {"together": ["ax,ay", "gx,gy"], "max_cost": 1}
    model = train(table, window=32, step=32, target=["move", "pace"], out=tmp_path / "model", **groups)
    assert model.kept_columns == ["ax", "ay"]
    assert model.manifest.scores["pace.r2"] > 0.8
    assert model.code.bytes <= 4
    assert b"a forest on statistics of 4 channels" in model.files["report.html"]


@pytest.fixture
def briefly(monkeypatch):
    def for_windows(data, products, mixes):
        return Settings(steps=20, learning_rate=1e-2, batch=16)

    monkeypatch.setattr(encoder, "for_windows", for_windows)
    return partial(train, window=32, series="take", bytes=2)


def test_other_options_take_effect_beside_a_window(briefly, tmp_path):
    table = movements().assign(weight=lambda own: (own["take"] > 0) * 1.0)
    budget = {"bits": 5, "require": "gy", "cost": {"gx": 2, "gy": 0.5}, "max_cost": 1.5, "ignore": "ay"}
    decisions = {"positive": False, "min_recall": 0.7, "abstain": 0.1, "metric": "pr_auc"}
    rows = {"y": table.pop("move") == "fast", "weight": "weight", "order_by": "person"}
    old = briefly(table, **budget, **decisions, **rows, out=tmp_path / "old", report=False)
    info, (target,) = old.info, old.info.targets
    assert (info.code.bits, info.kept_columns, old.manifest.training.cost) == (5, ("ax", "gy"), 1.5)
    assert (target.positive, next(iter(info.scores))) == (False, "pr_auc")
    assert None not in (target.threshold, target.unsure_below)
    assert "last by 'person'" in old.manifest.training.split
    assert "a weight of 0: 9 rows" in " ".join(each.message for each in info.findings)
    new = train(table, rows["y"], like=tmp_path / "old")
    assert (new.info.window, new.info.input_columns, new.kept_columns) == (
        info.window,
        info.input_columns,
        ["ax", "gy"],
    )


def test_sets_of_labels_and_a_long_window(briefly):
    table = movements(samples=1300).assign(
        tags=lambda own: own.move.map({"slow": "a", "fast": "a;b", "sway": "b;c"})
    )
    model = briefly(table, target="tags", task="multilabel", window=1200, step=20)
    assert model.info.classes == ("a", "b", "c")
    assert len(model.predict(table[:1300]).predictions) == 6


def test_too_small_a_budget_names_the_least():
    with pytest.raises(OptionError, match=r"the least that would do is 0\.\d+"):
        train(movements(), window=32, target="move", bytes=4, encoder_kb=0.15)


@given(st.integers(4, 16_384))
def test_every_outline_reads_the_newest_samples_and_nearly_all(samples):
    usual = Outline.usual(samples)
    for outline in (usual, *usual.others(samples)):
        shape = outline.shape(samples, 3)
        assert min(shape.positions) >= 1
        assert 0 <= shape.skipped <= samples / 7  # the most is 7 of 54
