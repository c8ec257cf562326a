"""Pictures from a folder, a table or a list, through the commands and Python."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image, ImageEnhance

from dropneck import Index, Model
from dropneck.errors import DataError, DataWarning, OptionError, RowError
from dropneck.model.inputs.picture import PictureEmbedding
from dropneck_training import train
from dropneck_training.embedders.transformer import Masks
from dropneck_training.embedders.vision import export_vision
from dropneck_training.features import pictures as choosing
from dropneck_training.features.judging import ByLabels
from dropneck_training.nn.fitting import Settings
from tests.pictures import file_of, scene, write_scenes, write_vision
from tests.texts import tickets


@pytest.fixture(scope="module")
def model(landscapes):
    return Model.load(landscapes)


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """A folder of pictures that training did not see, and its table."""
    folder = tmp_path_factory.mktemp("others")
    return folder, write_scenes(folder, 30, seed=1)


def test_the_commands_take_a_folder_and_name_each_file(cli, landscapes, others):
    folder, table = others
    cli("predict", landscapes, folder, "--out", "answers.csv")
    answers = pd.read_csv("answers.csv")
    assert dict(zip(answers.file, answers.prediction, strict=True)) == dict(table.to_numpy())
    cli("encode", landscapes, folder, "--out", "codes.npy")
    assert json.loads(Path("codes.npy.json").read_text())["files"] == answers.file.tolist()
    cli("predict", landscapes, folder / table.path[0], "--out", "one.jsonl")
    assert (
        json.loads(Path("one.jsonl").read_text()).items() >= {"file": "0.png", "prediction": "grass"}.items()
    )

    shutil.copytree(folder, "mixed")
    Path("mixed/grass/0.png").rename("mixed/sea/0.png")
    found = json.loads(cli("evaluate", landscapes, "mixed", "--json"))
    assert found["scores"]["accuracy"] == pytest.approx(29 / 30)
    assert len(found["files"]) == 30
    assert {"file": "sea/0.png", "label": "sea", "prediction": "grass"} in found["files"]
    assert "sea/0.png: grass" in cli("evaluate", landscapes, "mixed")


def test_a_picture_gets_one_code_in_every_form_and_in_any_batch(landscapes, model, others):
    paths = [others[0] / name for name in others[1].path[::4]]
    expected = model.unquantised(next(model.preprocessor.pieces(model.inputs.read(paths), [])))
    images = [Image.open(path).copy() for path in paths]
    forms = [
        list(map(str, paths)),
        [path.read_bytes() for path in paths],
        images,
        np.stack(images),
        [{"picture": path, "other": 1} for path in paths],
        pd.DataFrame({"Picture": images}),
        pd.DataFrame({"picture": [{"bytes": path.read_bytes(), "path": None} for path in paths]}),
        pd.Series(paths),
    ]
    threaded = Model.load(landscapes, threads=2)
    for rows in forms:
        np.testing.assert_array_equal(threaded.queries(rows), expected)
    np.testing.assert_array_equal([threaded.queries([path])[0] for path in paths], expected)


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("absent.jpg", r"absent\.jpg cannot be opened: No such file"),
        (b"<html>", "not a JPEG, PNG or WebP"),
        (file_of(Image.new("RGB", (90, 90)))[:60], "is broken"),
        (None, "is missing"),
        (7, "takes a picture, not a number"),
        (np.zeros((9, 9, 3)), "of uint8"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_bad_picture_is_refused_with_its_row(model, cell, problem):
    with pytest.raises(RowError, match=problem) as error:
        model.predict([*[Image.new("RGB", (8, 8))] * 1100, cell])
    assert error.value.row == 1100


def test_training_names_every_broken_file_at_once(cli, vision):
    write_scenes(Path("photos"), 30)
    Path("photos/sea/2.webp").write_text("<html>")
    Path("photos/grass/0.png").write_bytes(Path("photos/grass/0.png").read_bytes()[:200])
    said = cli("train", "photos", "--embedder", vision, "--out", "model", code=1)
    assert "2 pictures cannot be read" in said
    assert "photos/sea/2.webp is not a JPEG" in said
    assert "photos/grass/0.png is broken" in said


def test_near_copies_stay_on_one_side_and_each_picture_is_embedded_once(tmp_path, vision, monkeypatch):
    random, counts, embed = np.random.default_rng(0), [], PictureEmbedding.embed
    for row in range(100):  # the labels are noise, so only a copy in training could give one away
        (folder := tmp_path / "ab"[row % 2]).mkdir(exist_ok=True)
        (image := scene("sand", random)).save(folder / f"{row}.png")
        image.resize((96, 80)).save(folder / f"{row} large.jpg", quality=90)
        ImageEnhance.Brightness(image).enhance(1.01).save(folder / f"{row} bright.webp", quality=90)
    monkeypatch.setattr(PictureEmbedding, "embed", lambda own, x: counts.append(len(x)) or embed(own, x))
    model = train(tmp_path, embedder=vision, bytes=2, speedup=None)
    assert re.search(r"near-copies of a picture \(2[0-2]\d in all", model.manifest.training.split)
    assert 300 <= sum(counts) < 360
    for path in tmp_path.glob("*/* large.jpg"):
        (folder := tmp_path / ".test" / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    notes = train(tmp_path, embedder=vision, bytes=2, test=tmp_path / ".test").info.notes
    assert any("100" in note and "copy a training row" in note for note in notes)


def test_similarity_needs_no_labels_and_finds_a_resized_picture(vision):
    random = np.random.default_rng(0)
    images = [scene(kind, random) for kind in ("sea", "sand") * 150]
    index = Index(model := train(images, task="similarity", embedder=vision, bytes=8))
    index.add(model.encode(images, format="packed"))
    assert index.search([images[at].resize((90, 75)) for at in (3, 200)], k=1).ids.ravel().tolist() == [
        3,
        200,
    ]


def test_a_picture_is_one_column_beside_a_text_and_numbers(cli, vision, embedder):
    table = write_scenes(Path("data"), 180).join(tickets(180)[["body", "queue"]])
    table["size"] = np.random.default_rng(0).normal(size=180).round(2)
    table["price"] = 3 * (table.kind == "sea") + table["size"]
    table.loc[table.index % 30 == 0, "path"] = None
    table.drop(columns=["kind", "queue"]).to_csv("data/items.csv", index=False)
    inputs = (
        "--picture",
        "path",
        "--text",
        "body",
        "--columns",
        "all",
        "--embedder",
        vision,
        "--embedder",
        embedder,
    )
    said = cli(
        "train", "data/items.csv", "--target", "price", *inputs, "--keep", 2, "--out", "m", "--no-report"
    )
    assert "read as blank: 6 of the pictures, from line 2" in said
    model = Model.load("m")
    assert set(model.kept_columns) == {"path", "size"}
    assert "embedder.onnx" not in model.files
    assert json.loads(cli("evaluate", "m", "data/items.csv", "--json"))["scores"]["r2"] > 0.9
    with pytest.warns(DataWarning, match="missing_picture"):
        model.predict([{"path": None, "size": 0}])


def test_a_picture_model_is_retrained_and_extended_from_folders(landscapes, model, scenes, others):
    again = train(scenes, like=landscapes, test=others[0])
    assert again.files["picture-embedder.onnx"] == model.files["picture-embedder.onnx"]
    assert again.info.scores["accuracy"] > 0.9
    extended = train(scenes, extend=landscapes, target="terrain")
    assert extended.predict([others[0] / "sea/2.webp"]).targets["terrain"].predictions == ["sea"]


def test_a_folder_without_classes_says_what_to_do(scenes, vision):
    with pytest.raises(DataError, match=r"no subfolders.*--task similarity"):
        train(scenes / "sea", embedder=vision)


def test_a_text_model_is_no_embedder_for_pictures(scenes, embedder):
    with pytest.raises(OptionError, match="is to be a vision model"):
        train(scenes, embedder=embedder)


def test_speedup_tries_a_lower_resolution_int8_tuning_and_gates(cli, scenes, tmp_path, monkeypatch):
    vision, settings = write_vision(tmp_path / "larger", image_size=64, hidden_size=64), Settings.__init__

    def briefly(self, *arguments, **named):
        settings(self, *arguments, **named)
        object.__setattr__(self, "steps", min(self.steps, 10 if self.in_bfloat16 else 200))

    monkeypatch.setattr(Settings, "__init__", briefly)
    monkeypatch.setattr(choosing, "_A_PICTURE", 0)  # beside so small a model, decoding would be all the work
    monkeypatch.setattr(ByLabels, "is_far_behind", lambda *_: True)
    cli("train", scenes, "--embedder", vision, "--bytes", 2, "--speedup", 3, "--out", "fast")
    model = Model.load("fast")
    contest = model.manifest.training.contests["picture"]
    assert [each.name for each in contest.trials] == ["whole", "int8", "lower resolution", "tuned", "gates"]
    assert min(each.test_score for each in contest.trials) > 0.8
    assert contest.chosen.shape.startswith("{} × {} pixels".format(*model.info.picture_embedder.size))
    assert max(model.info.picture_embedder.size) < 64
    assert "Pictures a second" in Path("fast/report.html").read_text()
    assert json.loads(cli("evaluate", "fast", scenes, "--json"))["scores"]["accuracy"] > 0.9


def test_a_cut_vision_transformer_equals_the_gated_one_in_torch_and_as_a_graph(vision):
    frozen = export_vision(str(vision), "picture")
    network = frozen.source.at((24, 24))
    for layer in network.layers:
        torch.nn.init.normal_(layer.second.bias)
    parts = [torch.arange(layer.parts) % 2 < at % 2 for at, layer in enumerate(network.layers)]
    parts[0], parts[2] = parts[0] & False, torch.tensor([False, True])
    pixels, dims = torch.randint(256, (3, 24, 24, 3), dtype=torch.uint8), torch.ones(network.dims, dtype=bool)
    expected = network(pixels, Masks([own[None].float() for own in parts], dims)).detach()
    cut = network.cut(Masks(parts, dims))
    assert len(cut.layers) == 3
    np.testing.assert_allclose(
        frozen.serving(cut, (24, 24)).embedding.embed(pixels.numpy()), expected, atol=1e-5
    )


def test_the_folder_holds_transformers_own_resizing_and_normalising(vision):
    image = scene("sea", np.random.default_rng(0), (200, 120))
    pixels = transformers.AutoImageProcessor.from_pretrained(vision, backend="pil")(
        image, return_tensors="pt"
    )
    (states,) = transformers.AutoModel.from_pretrained(vision)(**pixels).last_hidden_state.detach()
    expected = torch.nn.functional.normalize(torch.cat([states[0], states[1:].mean(dim=0)]), dim=0)
    (found,) = export_vision(str(vision), "picture").embed(np.array([[file_of(image)]], object), "")
    assert found @ expected.numpy() > 0.999
