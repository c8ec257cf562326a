"""A process loads a file once, and keeps no large one in memory beside its session."""

import gc
import pickle
import shutil
import weakref

import pytest

from dropneck import Model
from dropneck.engine.repository import KeptModels
from dropneck.errors import ModelError
from dropneck.model import folder, session
from dropneck_training import save

TEXTS = ["late parcel", "my refund"]


@pytest.fixture
def loads(monkeypatch):
    """Each graph that is loaded, with a weak reference to its session. Every file counts as large."""
    found, create = [], session._create

    def recording(graph, *arguments):
        found.append((graph, weakref.ref(made := create(graph, *arguments))))
        return made

    monkeypatch.setattr(folder, "_MAX_HELD_BYTES", 0)
    monkeypatch.setattr(session, "_create", recording)
    monkeypatch.setattr(session, "_sessions", type(session._sessions)())
    return found


@pytest.fixture
def copy(queues, tmp_path):
    return shutil.copytree(queues, tmp_path / "copy")


def test_models_with_one_embedder_share_it_until_the_last_is_gone(queues, copy, trained, loads, tmp_path):
    from tests.texts import tickets

    other = trained("other", tickets(), like=queues, bytes=1, seed=1)
    (tmp_path / "link").symlink_to(queues)
    gc.collect()
    loads.clear()
    models = [Model.load(each) for each in (queues, copy, tmp_path / "link", other)]
    assert models[0].model_id != models[-1].model_id
    (embedder,) = (loaded for graph, loaded in loads if graph.name == "embedder.onnx")
    del models[:-1]
    assert len(models[0].predict(TEXTS).predictions) == 2
    del models[:]
    assert embedder() is None


def test_a_damaged_copy_is_refused_although_its_embedder_is_loaded(queues, copy, loads):
    model = Model.load(queues)
    (copy / "embedder.onnx").write_bytes(model.files["embedder.onnx"][:-1])
    with pytest.raises(ModelError, match=r"embedder\.onnx does not match its hash"):
        Model.load(copy)


def test_a_model_answers_after_its_folder_is_overwritten_but_is_not_saved_wrong(copy, loads, tmp_path):
    model = Model.load(copy)
    assert len(pickle.dumps(model.files)) < (copy / "manifest.json").stat().st_size + 2000
    before = model.predict(TEXTS).probabilities
    (copy / "embedder.onnx").write_bytes(b"another")
    assert (model.predict(TEXTS).probabilities == before).all()
    with pytest.raises(ModelError, match="changed or removed after the model was loaded"):
        save(model, tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_a_model_can_be_saved_over_its_own_folder(copy, loads):
    saved = save(Model.load(copy), copy, force=True)
    assert saved.files == Model.load(copy).files


def test_a_file_that_changes_between_its_hash_and_its_loading_is_refused(copy, loads):
    files = folder.ModelFiles.in_folder(copy)
    shutil.copy(copy / "decoder.onnx", copy / "embedder.onnx")
    with pytest.raises(ModelError, match="changed while it was being loaded"):
        Model("copy", files)


def test_the_supervisor_keeps_each_distinct_file_once(queues, copy, loads):
    kept = KeptModels()
    for name, path in {"a": queues, "b": copy, "c": copy}.items():
        kept.update(name, Model.load(path).files)
    kept.update("c", None)
    shutil.rmtree(copy)
    files = kept.files()
    assert list(files) == ["a", "b"]
    assert files["a"]["embedder.onnx"] is files["b"]["embedder.onnx"]
    assert Model("b", files["b"]).model_id == Model.load(queues).model_id
