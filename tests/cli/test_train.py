import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from dropneck import Model
from dropneck.cli.train import _with_config
from dropneck.train_options import TrainOptions, flag
from tests.samples import bars, clusters, customers
from tests.server.process import DROPNECK

MARKUP = "<script>$x$[/b]\x1b[2J"


def charts(page):
    """The text of each chart, which must be well-formed SVG."""
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return [" ".join(ElementTree.fromstring(base64.b64decode(each)).itertext()) for each in pictures]


def test_a_csv_becomes_a_model_with_a_summary_and_a_report(cli):
    table = customers(300).drop(columns="spend").rename(columns={"income": MARKUP})
    table.assign(twin=table.joined, churn=table.churn.replace("Yes", MARKUP), note="same").to_csv(
        "t.csv", index=False
    )
    Path("options.toml").write_text('target = "CHURN"\nbeta = 2\nrequire = ["joined"]\n')
    printed = cli("train", "t.csv", "--config", "options.toml", "--keep", 4, "--out", "my model")
    assert "\x1b" not in printed
    for part in (
        "4 of 8 columns",
        "32 → 16 bytes",
        "roc_auc 0.9",
        "constant: 'note'",
        "--group-by",
        "serve 'my model'",
    ):
        assert part in " ".join(printed.split())
    page = Path("my model/report.html").read_text()
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    for part in ("&lt;script&gt;$x$", "twin (100%)", "at random", "tree importance", "gradient boosting"):
        assert part in page
    *effects, curve, precision, calibration, matrix = charts(page)
    assert ["<script>$x$" in each for each in effects].count(True) >= 1
    assert "the base rate" in precision
    assert "calibrated" in calibration
    assert "ROC AUC" in curve
    assert "<script>$x$" in matrix
    assert json.loads(cli("inspect", "my model", "--json"))["kept_columns"] == [
        MARKUP,
        "plan",
        "active",
        "joined",
    ]
    assert "--force" in cli("train", "t.csv", "--target", "churn", "--out", "my model", code=1)


def test_the_report_of_a_code_sets_it_beside_its_peers(cli):
    X = clusters(150, columns=6)[0]
    np.savez("v.npz", X=X, y=X[:, 0] - X[:, 1])
    printed = cli("train", "v.npz", "--target", "y", "--bytes", 1, "--out", "m")
    assert "regress y" in printed
    assert "--task similarity" in " ".join(printed.split())
    score, recall, residuals = charts(Path("m/report.html").read_text())
    for peer in ("PCA", "sign bits"):
        assert peer in score
        assert peer in recall
    assert "predicted" in residuals


def test_kept_pixels_are_shown_as_a_picture(cli):
    images, y = bars(150)
    np.savez("p.npz", X=images, y=y)
    cli("train", "p.npz", "--target", "y", "--keep", 2, "--out", "m")
    assert "Where the kept values lie" in Path("m/report.html").read_text()


def test_evaluate_scores_the_exported_model_on_a_file(cli, churn, neighbours):
    rows = customers(200, seed=4)
    rows.to_csv("new.csv", index=False)
    result = json.loads(cli("evaluate", churn, "new.csv", "--json"))
    assert result["rows"] == 200
    assert result["scores"]["accuracy"] == np.mean(Model.load(churn).predict(rows).predictions == rows.churn)
    np.save("v.npy", clusters(400, seed=4)[0])
    assert 0.4 < json.loads(cli("evaluate", neighbours, "v.npy", "--json"))["scores"]["recall_at_10"] < 1


def test_a_sweep_of_columns_reports_stability_and_replaces_only_itself(cli):
    customers(150)[["noise", "income", "active", "spend"]].to_csv("t.csv", index=False)
    sweep = ("sweep", "t.csv", "--target", "spend", "--out", "s", "--resamples", 1, "--keep")
    cli(*sweep, "1,3")
    table = pd.read_csv("s/sweep.csv", index_col="model")
    assert table.dims.to_dict() == {"keep-1": 1, "keep-3": 3}
    assert table.stability["keep-3"] == 1
    assert Model.load("s/keep-3").info.scores["r2"] == pytest.approx(table.r2["keep-3"])
    cli(*sweep, "3", "--force")
    assert {path.name for path in Path("s").iterdir()} == {"keep-3", "report.html", "sweep.csv"}
    Path("s/keep-3/mine.txt").touch()
    assert "never replaced" in cli(*sweep, "3", "--force", code=1)


def test_a_sweep_of_bottlenecks_draws_the_information_plane(cli):
    X, y = clusters(60, columns=4)
    np.savez("v.npz", X=X, y=y)
    cli("sweep", "v.npz", "--target", "y", "--bottleneck", "drop,gaussian", "--beta", "0.1", "--out", "s")
    assert {"rate_bits", "relevance_bits"} <= set(pd.read_csv("s/sweep.csv"))
    assert all(
        part in charts(Path("s/report.html").read_text())[1] for part in ("I(U;X)", "gaussian", "β 0.1")
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--keep", "2", "--beta", "0.1"], "one budget"),
        (["--keep", "0"], "--keep: Input should be greater"),
        (["--keep", "two"], "--keep: Input should be a valid integer"),
        (["--bytes", "4,99999"], "--bytes"),
        (["--beta", "nan"], "--beta"),
        (["--keep", "2", "--bottleneck", "gaussian"], "choose one"),
        (["--keep", "1", "--require", "a", "--require", "b"], "--require names more columns than --keep"),
        (["--config", "bad.toml"], "no option 'kep'"),
    ],
)
def test_a_bad_option_is_named_in_one_line(cli, options, cause):
    Path("bad.toml").write_text("kep = 3")
    printed = cli("train", "absent.csv", "--out", "m", *options, code=2)
    assert cause in printed
    assert printed.count("\n") == 1


def test_a_config_file_may_list_embedders_in_folders_beside_it(tmp_path):
    (tmp_path / "texts").mkdir()
    (config := tmp_path / "options.toml").write_text('embedder = ["texts", "facebook/dinov2-small"]')
    assert TrainOptions.of(_with_config({}, config)).embedder == (
        str(tmp_path / "texts"),
        "facebook/dinov2-small",
    )


def test_a_missing_extra_prints_the_command_that_installs_it(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "dropneck_training.training", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install ".[train]"' in cli("train", "t.csv", "--target", "y", "--out", "m", code=1)


def test_a_summary_survives_an_output_that_is_only_ascii(demos):
    command = [*DROPNECK, "inspect", demos / "wine"]
    assert b"3 of 13 columns" in subprocess.check_output(
        command, env={**os.environ, "PYTHONIOENCODING": "ascii"}
    )


def test_a_lack_of_signal_is_noted_in_the_summary_and_the_model_and_a_report_can_be_skipped(cli):
    np.savez("v.npz", X=np.random.default_rng(0).normal(size=(150, 3)), y=np.arange(150) % 2)
    printed = cli("train", "v.npz", "--target", "y", "--keep", 1, "--no-report", "--out", "m")
    assert printed.count("Too few rows to tell") == 1
    assert "report" not in printed.lower()
    assert not Path("m/report.html").exists()
    described = json.loads(cli("inspect", "m", "--json"))
    finding = described["findings"][0]
    assert (finding["code"], finding["is_warning"], finding["target"]) == ("too_few_rows", True, "y")
    assert described["notes"][0] == finding["message"]
    assert Path("m/manifest.json").read_text().count("Too few rows to tell") == 1


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_help_lists_every_option_under_its_job_and_fits_80_columns(command):
    printed = subprocess.check_output(
        [*DROPNECK, command, "--help"], env={**os.environ, "COLUMNS": "80"}, text=True
    )
    general, _, by_job = printed.partition("What to predict" if command == "train" else "The budget")
    for name in TrainOptions.model_fields.keys() - ({"extend"} if command == "sweep" else set()):
        assert f"│ {flag(name)} " in by_job
    assert "--out" in general
    assert "…" not in printed.replace(",…", "").replace(", …", "").replace(" …", "")
