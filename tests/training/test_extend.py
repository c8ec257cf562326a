import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dropneck import Client, Index, Model
from dropneck.errors import DataError, OptionError, WrongModelError
from dropneck_training import save, train
from tests.samples import clusters, customers
from tests.server.process import serving
from tests.server.rows import assert_close, real_digits
from tests.texts import tickets

STORED = Path(__file__).parents[1] / "model"
DIGITS = np.load(Path(__file__).parents[2] / "training/examples/digits.npz")["y"][:400]
SHAPES = np.where(np.isin(DIGITS, [0, 6, 8, 9]), "looped", "open")


@pytest.fixture(scope="module")
def digits(demos):
    return Model.load(demos / "digits")


@pytest.fixture(scope="module")
def shapes(digits):
    """The nested demo with a second head, which was fitted on its packed codes."""
    return train(digits.encode(real_digits(400), format="packed"), SHAPES, extend=digits, target="shape")


def assert_old_answers_stay(old, new, rows, **options):
    assert new.code_id == old.code_id
    np.testing.assert_array_equal(new.encode(rows), old.encode(rows))
    before, after = old.predict(rows, **options), new.predict(rows, **options)
    for name, expected in (before.targets or {old.heads[0].name: before}).items():
        for field in ("predictions", "probabilities", "lower", "upper", "unsure"):
            np.testing.assert_array_equal(getattr(after.targets[name], field), getattr(expected, field))


def test_stored_codes_learn_a_new_target_at_every_width(digits, shapes):
    rows = real_digits(400)
    for width in digits.code.widths:
        assert_old_answers_stay(digits, shapes, rows, bytes=width)
        answers = shapes.decode(digits.encode(rows, format="packed", bytes=width)).predictions
        assert np.mean(answers["shape"] == SHAPES) > 0.9
    assert next(iter(shapes.info.scores)).startswith("shape.")
    assert shapes.info.extends == (digits.model_id,)
    assert "encoder_may_know_rows" in [each.code for each in shapes.info.findings]


def test_servers_route_stored_codes_and_pinned_rows(tmp_path, digits, shapes):
    codes = digits.encode(real_digits(3)).tolist()
    stored = {"model_id": digits.model_id, "codes": codes}
    save(shapes, tmp_path / "shapes")
    with serving(tmp_path) as server:
        reply = server.post("/predict", stored).json()
        assert reply["predictions"] == digits.decode(codes).predictions.tolist()
        assert reply["targets"]["shape"]["predictions"] == SHAPES[:3].tolist()
        pinned = {"model_id": digits.model_id, "inputs": real_digits(1).tolist()}
        assert server.post("/predict", pinned).status_code == 409
    save(digits, tmp_path / "digits")
    with serving(tmp_path) as server, Client(server.url, model="shapes") as client:
        assert server.post("/predict", stored).json()["model"] == "digits"
        assert server.post("/predict", stored | {"model": "shapes"}).json()["model"] == "shapes"
        assert client.decode(stored).predictions["shape"].tolist() == SHAPES[:3].tolist()


@pytest.mark.parametrize(
    ("file", "options"),
    [("codes.csv", []), ("codes.parquet", ["--format", "packed", "--bytes", 2]), ("codes.npy", [])],
)
def test_the_command_reads_the_files_that_encode_writes(cli, demos, file, options):
    np.save("rows.npy", real_digits(150))
    pd.DataFrame({"shape": SHAPES[:150]}).to_csv("labels.csv", index=False)
    cli("encode", demos / "digits", "rows.npy", "--out", file, *options)
    command = "train", file, "--labels", "labels.csv", "--target", "shape", "--out", "new"
    assert "--extend" in cli(*command, code=2)
    assert "codes are from the model" in cli(*command, "--extend", demos / "wine", code=1)
    if file == "codes.parquet":
        shown = cli(*command, "--extend", demos / "digits")
        assert "2 bytes of the model's 8" in " ".join(shown.split())
        assert "Confusion matrix" in Path("new/report.html").read_text()
        made = json.loads(cli("inspect", "new", "--json"))["training"]
        digest = hashlib.sha256(Path(file).read_bytes() + Path("labels.csv").read_bytes()).hexdigest()
        assert made == {"date": str(datetime.now(UTC).date()), "rows": 150, "data_hash": digest}


def test_a_select_model_gains_a_regression_with_intervals_and_then_a_threshold(churn):
    old, table, later = Model.load(churn), customers(), customers(300, seed=1)
    first = train(old.encode(table), table["spend"], extend=old)
    assert_old_answers_stay(old, first, later)
    spend = first.predict(later, interval=0.9).targets["spend"]
    assert first.info.scores["spend.r2"] > 0.8
    assert 0.8 < np.mean((spend.lower <= later["spend"]) & (later["spend"] <= spend.upper)) < 0.98

    second = train(table, extend=first, target="CHURN", min_recall=0.95)
    assert [head.name for head in second.heads] == ["churn", "spend"]
    assert second.info.targets[0].threshold is not None
    assert second.info.extends == (first.model_id, old.model_id)
    again = second.decode(old.encode(later), interval=0.9).targets["spend"]
    np.testing.assert_array_equal(again.upper, spend.upper)
    assert_close(first.decode(second.encode(later)).predictions["spend"], spend.predictions)


def test_search_codes_gain_classes_and_still_search(neighbours):
    old, (X, y) = Model.load(neighbours), clusters(200, seed=3)
    packed = old.encode(X, format="packed")
    new = train({"model_id": old.model_id, "codes": list(map(bytes, packed))}, y, extend=old)
    assert_old_answers_stay(old, new, X)
    assert np.mean(new.decode(packed[:, :4]).predictions["y"] == y) > 0.9
    assert new.info.scores["recall_at_10"] == old.info.scores["recall_at_10"]
    index = Index(new)
    index.add(packed)
    assert np.mean(index.search(X, 1).ids[:, 0] == np.arange(200)) > 0.9


def test_a_text_model_keeps_its_embedder(queues):
    old, table = Model.load(queues), tickets(120, seed=4)
    new = train(list(table["body"]), table["queue"] == "billing", extend=old, target="money")
    assert_old_answers_stay(old, new, table)
    assert new.info.scores["money.accuracy"] > 0.8


def test_the_firmware_of_a_stored_model_stays_as_it_is(cli):
    old = Model.load(STORED / "format_2/integer")
    codes = np.random.default_rng(0).integers(256, size=(120, old.code.bytes), dtype=np.uint8)
    np.save("codes.npy", codes)
    Path("codes.npy.json").write_text(json.dumps({"model_id": old.model_id}))
    train(
        "codes.npy",
        old.code.read(codes)[:, 0] * 1.5 + 0.1,
        extend=old,
        target="level",
        out="new",
        report=False,
    )
    cli("export", STORED / "format_2/integer", "--out", "before")
    cli("export", "new", "--out", "after")
    for name in ("encoder.c", "encoder.h"):
        assert Path("after", name).read_text() == Path("before", name).read_text()
    assert Model.load("new").info.scores["level.r2"] > 0.9


def test_what_would_change_the_code_and_foreign_codes_are_refused(digits, neighbours):
    codes = digits.encode(real_digits(400), format="packed")
    with pytest.raises(OptionError, match="--extend"):
        train(codes, SHAPES)
    with pytest.raises(OptionError, match="--bytes"):
        train(codes, SHAPES, extend=digits, bytes=2)
    with pytest.raises(WrongModelError):
        train(codes, SHAPES, extend=neighbours)
    with pytest.raises(DataError, match="nothing says that it holds codes"):
        train(np.asarray(codes), SHAPES, extend=digits)
