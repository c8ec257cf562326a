import json
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest

from dropneck import Model
from dropneck.errors import DataWarning, ModelError, OptionError
from tests.samples import clusters, customers


@pytest.fixture
def folder(demos, tmp_path):
    return shutil.copytree(demos / "wine", tmp_path / "renamed")


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_a_renamed_model_keeps_its_id_and_its_example_works(folder, demos):
    model, example = Model.load(folder), json.loads((folder / "example.json").read_text())
    assert (model.name, model.model_id) == ("renamed", Model.load(demos / "wine").model_id)
    assert example["model_id"] == model.model_id
    assert model.predict(example["inputs"]).predictions[0] in model.classes


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda stored: stored.update(format_version=99), "version 99.*upgrade"),
        (lambda stored: stored.pop("format_version"), "no format version"),
        (lambda stored: stored.pop("code"), "code: Field required"),
        (lambda stored: stored["heads"][0]["classes"].reverse(), "altered"),
        (lambda stored: stored["self_test"]["values"].reverse(), "encoder.onnx fails its self-test"),
        (
            lambda stored: stored["self_test"]["heads"][0]["outputs"][0].reverse(),
            "decoder.onnx fails its self-test",
        ),
    ],
)
def test_a_changed_manifest_is_refused_with_the_cause(folder, change, cause):
    edit(folder, change)
    with pytest.raises(ModelError, match=cause):
        Model.load(folder)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("encoder.onnx", "hash"), ("decoder.onnx", "hash"), ("manifest.json", "not valid JSON")],
)
def test_a_half_copied_or_missing_file_is_refused(folder, name, cause):
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(ModelError, match=cause):
        Model.load(folder)
    (folder / name).unlink()
    with pytest.raises(ModelError, match=f"{name} is missing"):
        Model.load(folder)


def test_serving_a_model_imports_no_training_package(demos):
    script = (
        "import sys, dropneck, dropneck.cli;"
        f"dropneck.Model.load({str(demos / 'digits')!r}).predict([[0] * 64]);"
        "print({'torch', 'pandas', 'dropneck_training'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_row_gets_one_answer_alone_in_a_batch_and_from_its_code(churn):
    model, rows = Model.load(churn), customers(30, seed=5)
    together = model.predict(rows)
    alone = np.vstack([model.predict(rows[at : at + 1]).probabilities for at in range(len(rows))])
    np.testing.assert_allclose(alone, together.probabilities, atol=1e-5)
    np.testing.assert_array_equal(
        model.decode(model.encode(rows).tolist()).probabilities, together.probabilities
    )
    assert set(together.predictions) == {"Yes", "No"}


def test_an_unseen_category_is_answered_with_a_warning(churn):
    with pytest.warns(DataWarning, match="'plan'.*not a category"):
        answer = Model.load(churn).predict(customers(2).assign(plan="gold"))
    assert np.isfinite(answer.probabilities).all()


@pytest.mark.parametrize("extreme", [3.4e38, -3.4e38, 1e-45])
def test_extreme_rows_and_codes_give_finite_answers(demos, churn, neighbours, extreme):
    digits, table = Model.load(demos / "digits"), Model.load(churn)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        assert np.isfinite(digits.predict([[extreme] * 64]).probabilities).all()
        assert np.isfinite(Model.load(neighbours).encode([[extreme] * 24, [0] * 24])).all()
    for model in (digits, table):
        assert np.isfinite(model.decode([[extreme] * model.manifest.code.dims]).probabilities).all()


def test_a_scalar_similarity_model_says_why_it_cannot_predict(headless):
    with pytest.raises(OptionError, match="nothing to predict"):
        Model.load(headless).predict(clusters()[0])
