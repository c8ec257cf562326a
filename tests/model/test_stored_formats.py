"""Folders and codes as released versions wrote them. They are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from dropneck import Model
from dropneck.errors import ModelError
from dropneck_training import save

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.mark.parametrize(
    ("name", "format"),
    [("table", "float"), ("nested", "packed"), ("wine", "float"), ("similarity", "packed")],
)
def test_format_1_opens_and_its_codes_keep_their_meaning(name, format):
    model, stored = Model.load(FORMAT_1 / name), json.loads((FORMAT_1 / f"{name}.json").read_text())
    codes = np.array(stored["codes"], np.uint8 if format == "packed" else np.float32)
    assert model.model_id == stored["model_id"]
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
