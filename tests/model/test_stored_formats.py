"""Folders and codes as released versions wrote them. They are never regenerated."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

from dropneck import Model
from dropneck.errors import ModelError
from dropneck_training import save

FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2 = Path(__file__).parent / "format_2"
FORMAT_2_MODELS = [
    "table",  # selects a number, a category, a boolean and a date, and has a threshold
    "trees",  # a regression by boosted trees, with intervals
    "targets",  # a class and an amount from one code
    "nested",  # a scalar code of two widths, with a detector, that abstains
    "codebook",
    "integer",
    "text",  # codebooks for search, with a prompt for queries and one for documents
]


@pytest.mark.parametrize(
    ("name", "format"),
    [("table", "float"), ("nested", "packed"), ("wine", "float"), ("similarity", "packed")],
)
def test_format_1_opens_and_its_codes_keep_their_meaning(name, format):
    model, stored = Model.load(FORMAT_1 / name), json.loads((FORMAT_1 / f"{name}.json").read_text())
    codes = np.array(stored["codes"], np.uint8 if format == "packed" else np.float32)
    assert model.model_id == model.code_id == stored["model_id"]
    np.testing.assert_allclose(model.encode(stored["rows"], format=format), codes, atol=1e-5)
    if "predictions" in stored:
        assert model.decode(codes).predictions.tolist() == pytest.approx(stored["predictions"], abs=0.01)
    if "probabilities" in stored:
        np.testing.assert_allclose(model.decode(codes).probabilities, stored["probabilities"], atol=1e-5)


@pytest.mark.parametrize("name", ["table", "nested", "wine", "similarity"])
def test_format_1_is_described_as_it_was_stored_and_saved_unchanged(name, tmp_path):
    model, stored = Model.load(FORMAT_1 / name), json.loads((FORMAT_1 / name / "manifest.json").read_text())
    info = json.loads(model.info.model_dump_json())
    assert all(info[field] == stored[field] for field in ("mode", "task", "bottleneck", "scores"))
    assert info["code"].items() >= stored["code"].items()
    assert info["notes"] == stored["training"]["notes"]
    assert save(model, tmp_path / "copy").files == model.files


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"barbera"', '"other"', "altered"),
        ('"mode"', '"made"', "mode"),
        ('"target": {', '"target": 3, "x": {', "altered"),
    ],
)
def test_an_altered_format_1_manifest_is_refused(tmp_path, old, new, cause):
    manifest = shutil.copytree(FORMAT_1 / "wine", tmp_path / "wine") / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(ModelError, match=cause):
        Model.load(tmp_path / "wine")


def assert_answers(model, found, stored):
    """`stored` holds each head's fields, by the name of the head."""
    targets = found.targets or {model.heads[0].name: found}
    assert targets.keys() == stored.keys()
    for name, fields in stored.items():
        for field, expected in fields.items():
            own = getattr(targets[name], field)
            if own.dtype.kind == "f":
                np.testing.assert_allclose(own, expected, rtol=1e-4, atol=1e-5)
            else:
                assert own.tolist() == expected


@pytest.mark.filterwarnings("ignore::dropneck.errors.DataWarning")
@pytest.mark.parametrize("name", FORMAT_2_MODELS)
def test_format_2_gives_the_same_codes_and_answers(name):
    model, stored = Model.load(FORMAT_2 / name), json.loads((FORMAT_2 / f"{name}.json").read_text())
    rows = stored["rows"]
    assert model.model_id == model.code_id == stored["model_id"]
    with warnings.catch_warnings(record=True, action="always") as raised:
        np.testing.assert_allclose(model.encode(rows), stored["codes"], atol=1e-5)
    assert [str(each.message).partition(":")[0] for each in raised] == stored["warnings"]
    assert_answers(model, model.predict(rows, **stored["options"]), stored["answers"])
    if "packed" in stored:
        assert model.encode(rows, format="packed").tolist() == stored["packed"]
    if "queries" in stored:
        np.testing.assert_allclose(model.queries(rows), stored["queries"], atol=1e-5)


@pytest.mark.parametrize("name", FORMAT_2_MODELS)
def test_stored_codes_of_format_2_keep_their_meaning(name):
    model, stored = Model.load(FORMAT_2 / name), json.loads((FORMAT_2 / f"{name}.json").read_text())
    options = {"model_id": stored["model_id"], **stored["options"]}
    assert_answers(model, model.decode(stored["codes"], **options), stored["answers"])
    if "packed" in stored:
        assert_answers(model, model.decode(np.uint8(stored["packed"]), **options), stored["answers"])
    if "answers_from_fewest_bytes" in stored:
        prefixes = np.uint8(stored["packed"])[:, : model.code.widths[0]]
        assert_answers(model, model.decode(prefixes, **options), stored["answers_from_fewest_bytes"])


@pytest.mark.parametrize("name", FORMAT_2_MODELS)
def test_format_2_is_described_as_it_was_stored_and_saved_unchanged(name, tmp_path):
    model, stored = Model.load(FORMAT_2 / name), json.loads((FORMAT_2 / name / "manifest.json").read_text())
    info = json.loads(model.info.model_dump_json())
    assert stored["format_version"] == 2
    assert (info["code"], info["scores"]) == (stored["code"], stored["scores"])
    assert info["notes"] == stored["training"]["notes"]
    assert save(model, tmp_path / "copy").files == model.files


def test_a_new_model_has_format_3(churn):
    assert json.loads((churn / "manifest.json").read_text())["format_version"] == 3
