"""Texts and vectors beside a table's columns."""

import json
from pathlib import Path

import numpy as np
import pytest

from dropneck import Client, Model
from dropneck.errors import DataWarning, OptionError
from dropneck_training import train
from dropneck_training.plan import make_plan
from dropneck_training.report.sweep import Run
from tests.server.process import infer, outputs, refusal, serving, tensor
from tests.server.rows import assert_close
from tests.texts import tickets


def table(rows=500, seed=0):
    """`hours` needs `body`, `size` and `profile`. `big` needs only `size`, and `title` is of no use."""
    random = np.random.default_rng(seed)
    size, profile = random.normal(size=rows), random.normal(size=(rows, 20))
    rows = tickets(rows, seed).drop(columns="number").assign(title=tickets(rows, seed + 99)["body"])
    hours = 3 * (rows.pop("queue") == "billing") + size + profile[:, :4].sum(axis=1) / 2
    return rows.assign(
        size=size,
        plan=random.choice(["basic", "pro"], len(rows)),
        profile=list(profile),
        hours=hours + random.normal(0, 0.1, len(rows)),
        big=size > 0,
    )


def r2(model, rows, target="hours"):
    answers = model.predict(rows)
    return 1 - np.var(answers.targets.get(target, answers).predictions - rows[target]) / np.var(rows[target])


@pytest.fixture(scope="module")
def hours(tmp_path_factory, embedder):
    folder = tmp_path_factory.mktemp("models") / "hours"
    options = {"text": ["body", "title"], "columns": "all", "ignore": "big", "embedder": str(embedder)}
    train(table(), target="hours", keep=3, out=folder, **options)
    return folder


def test_a_text_and_a_vector_each_count_as_one_column(hours):
    model = Model.load(hours)
    assert sorted(model.kept_columns) == ["body", "profile", "size"]
    assert r2(model, table(seed=1)) > 0.85
    assert abs(model.info.scores["r2"] - r2(model, table(seed=1))) < 0.06
    assert sum(name.startswith("summary") for name in model.files) == 2
    report = (hours / "report.html").read_text()
    assert "TF-IDF" in report
    assert "#1" not in report.partition("</style>")[2].replace("&#", "")


def test_a_sweep_counts_columns_and_not_their_features(hours):
    run = Run("keep-3", make_plan(target="hours", keep=3), Model.load(hours), error=0, choices=[])
    assert (run.shown, run.unit) == (3, "columns")


def test_every_interface_reads_such_rows_alike(hours, cli):
    model, rows = Model.load(hours), table(30, seed=2)
    expected = model.predict(rows).predictions
    records = json.loads(rows.to_json(orient="records", double_precision=15))
    lists = [[row[name] for name in model.info.input_columns] for row in records]
    assert_close(model.predict(records[:1]).predictions, expected[:1])
    assert_close(model.decode(model.encode(lists)).predictions, expected)
    rows.assign(profile=[str(each.tolist()) for each in rows["profile"]]).to_csv("rows.csv", index=False)
    cli("predict", hours, "rows.csv", "--out", "answers.npy")
    assert_close(np.load("answers.npy").ravel(), expected)
    assert "r2" in cli("evaluate", hours, "rows.csv")
    with serving(hours) as server, Client(server.url) as client:
        assert_close(client.predict(rows).predictions, expected)
        assert server.post("/predict", (hours / "example.json").read_bytes()).status_code == 200
        for inputs in (records, lists):
            assert_close(server.post("/predict", {"inputs": inputs}).json()["predictions"], expected)
        columns = [tensor(name, [row[name] for row in records]) for name in ("size", "profile")]
        reply = infer(server, "hours", *columns, tensor("body", list(rows["body"]), "BYTES"))
        assert_close(outputs(reply)["predictions"], expected)
        for bad in ([1, 2], None, ["a"] * 20, [[1]] * 20):
            reply = server.post("/predict", {"inputs": [records[0], records[1] | {"profile": bad}]})
            assert refusal(reply) == (422, 1, "profile")
    with pytest.warns(DataWarning, match="out_of_range: column 'profile'"):
        model.predict([records[0] | {"profile": [1e6] * 20}])


def test_it_can_be_retrained_and_extended(hours, embedder):
    old, rows = Model.load(hours), table(seed=3)
    again = train(rows, like=hours, embedder=str(embedder), test=table(200, seed=4))
    assert again.kept_columns == old.kept_columns
    assert again.info.scores["r2"] > 0.85
    extended = train(rows, extend=hours, target="big")
    assert extended.info.scores["big.accuracy"] > 0.9
    assert r2(extended, rows) == r2(old, rows)


def test_a_text_that_is_not_needed_takes_its_embedder_with_it(embedder, tmp_path):
    options = {"text": "body", "columns": ["size", "plan"], "embedder": str(embedder), "report": False}
    model = train(table(), target="big", out=tmp_path / "big", **options)
    assert (model.kept_columns, model.info.embedder) == (["size"], None)
    assert sorted(path.name for path in (tmp_path / "big").glob("*.onnx")) == ["decoder.onnx", "encoder.onnx"]
    assert train(table(), like=tmp_path / "big").kept_columns == ["size"]


def test_several_texts_share_one_cut_embedder_and_can_be_packed(embedder):
    rows = table().assign(
        urgent=lambda rows: rows["body"].str.contains("nvoice") | rows["title"].str.contains("arcel")
    )
    model = train(rows, target="urgent", text=["body", "title"], embedder=str(embedder), speedup=3, bytes=2)
    assert model.manifest.training.contests["text"].is_cut
    assert (model.info.input_columns, model.code.bytes) == (("body", "title"), 2)
    assert model.info.scores["roc_auc"] > 0.95


def test_columns_names_what_a_table_model_may_read(cli):
    table().drop(columns="profile").to_csv("rows.csv", index=False)
    common = "train", "rows.csv", "--target", "hours", "--no-report", "--out", "model"
    assert "did you mean 'size'" in cli(*common, "--columns", "plan,sise", code=1)
    assert "--columns and --ignore" in cli(*common, "--columns", "size", "--ignore", "size", code=2)
    assert "--columns does not name it" in cli(*common, "--columns", "size", "--require", "plan", code=2)
    cli(*common, "--columns", "Size, plan", "--keep", 2)
    assert list(json.loads(Path("model/example.json").read_text())["inputs"][0]) == ["size", "plan"]
    with pytest.raises(OptionError, match="--task similarity"):
        train(table(), task="similarity", columns=["size", "profile"])
