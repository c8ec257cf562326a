import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from torch import nn

from dropneck import Model
from dropneck.errors import ExportError, OutputError, TrainingWarning
from dropneck.io.output import sole_writer
from dropneck.model.codes import FloatCode
from dropneck.model.session import agree
from dropneck_training import save, train
from dropneck_training.export.folder import check_destination
from dropneck_training.export.model import export
from dropneck_training.nn.graph import Networks
from dropneck_training.plan import make_plan
from dropneck_training.sweep import sweep
from tests.samples import clusters, customers

# Saves a model over another, and kills itself between the two renames of the swap.
KILLED = """
import os, signal, sys
from pathlib import Path
from dropneck import Model
from dropneck_training.export.folder import save

rename = Path.rename
Path.rename = lambda path, target: (rename(path, target), os.kill(os.getpid(), signal.SIGKILL))
save(Model.load(sys.argv[1]), sys.argv[2], force=True)
"""


def shapes(ports):
    return {
        port.name: [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]
        for port in ports
    }


def test_the_files_stand_alone_and_hold_no_gate_or_noise(churn, spend, neighbours):
    for path in (path for folder in (churn, spend, neighbours) for path in folder.glob("*.onnx")):
        stored = onnx.load(path, load_external_data=False)
        onnx.checker.check_model(stored, full_check=True)
        assert (stored.ir_version, stored.opset_import[0].version) == (9, 18)
        assert not [
            node for node in stored.graph.node if node.op_type.startswith(("Random", "Dropout", "Bern"))
        ]


def test_dropped_columns_and_units_are_gone(pixels, demos):
    encoder = onnx.load(pixels / "encoder.onnx").graph
    assert shapes(encoder.input) == {"inputs": ["rows", 12]}
    assert max(np.prod(each.dims) for each in encoder.initializer) == 12
    encoder, code = onnx.load(demos / "digits/encoder.onnx").graph, Model.load(demos / "digits").manifest.code
    last = [node for node in encoder.node if node.op_type == "Gemm"][-1]
    assert next(each.dims for each in encoder.initializer if each.name == last.input[1])[0] == code.dims


def test_the_encoder_file_is_all_that_a_device_needs(neighbours):
    session, model, X = (
        ort.InferenceSession(neighbours / "encoder.onnx"),
        Model.load(neighbours),
        clusters(9)[0],
    )
    packed, _ = session.run(None, {"inputs": X})
    np.testing.assert_array_equal(packed, model.encode(X, format="packed"))
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["model_id"], json.loads(metadata["columns"])) == (model.model_id, model.kept_columns)


def test_the_folder_holds_no_value_of_the_data(churn):
    text = (churn / "manifest.json").read_text() + (churn / "example.json").read_text()
    assert not [
        income for income in customers().income.dropna() if f"{income}," in text or f"{income}]" in text
    ]


class DriftsInLargeBatches(nn.Module):
    def forward(self, x):
        return x + 0.01 * (len(x) > 7)

    def emit(self, graph, x):
        return x


def test_export_refuses_networks_on_which_the_runtimes_differ(pixels):
    inputs = Model.load(pixels).manifest.inputs
    networks = Networks(inputs, FloatCode.of(12), DriftsInLargeBatches())
    with pytest.raises(ExportError, match="encoder at batch size 1000"):
        export(networks, np.ones((3, 12), np.float32))


def test_replacing_a_model_takes_force_and_leaves_nothing_behind(churn, neighbours, tmp_path):
    out, new = tmp_path / "model", Model.load(neighbours)
    save(Model.load(churn), out)
    with pytest.raises(OutputError, match="--force"):
        save(new, out)
    assert save(new, out, force=True).model_id == new.model_id
    assert {path.name for path in tmp_path.rglob("*")} == {"model", *new.files}


@pytest.mark.parametrize("stranger", ["notes.txt", "manifest.json"])
def test_someone_elses_folder_is_refused_before_the_data_is_read(tmp_path, stranger):
    (tmp_path / stranger).write_text("{}")
    with pytest.raises(OutputError, match=stranger):
        train("absent.csv", out=tmp_path, force=True)
    assert (tmp_path / stranger).read_text() == "{}"


def test_a_failure_at_the_last_step_puts_the_old_model_back(churn, neighbours, tmp_path, monkeypatch):
    old, rename = save(Model.load(churn), tmp_path / "model"), type(tmp_path).rename

    def failing(path, target):
        if path.name == "new":
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(type(tmp_path), "rename", failing)
    with pytest.raises(KeyboardInterrupt):
        save(Model.load(neighbours), tmp_path / "model", force=True)
    assert Model.load(tmp_path / "model").model_id == old.model_id


def test_the_check_allows_for_rounding_at_the_targets_scale_near_zero():
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = train(X, np.where(X[:, 0] > 1.2, 60_000.5, 0), keep=1, task="regress")
    assert model.manifest.self_test.heads[0].spread > 1000
    assert agree(np.array([[0.31]]), np.array([[0.3]]), model.manifest.self_test.heads[0].spread)
    assert not agree(np.array([[30.3]]), np.array([[0.3]]), model.manifest.self_test.heads[0].spread)


def test_replacing_a_private_model_through_a_symlink_keeps_both(churn, tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    save(Model.load(churn), real)
    link.symlink_to(real)
    for path in (*real.iterdir(), real):
        path.chmod(0o700 if path.is_dir() else 0o600)
    new = train(*clusters(150, columns=3), keep=3, out=link, force=True)
    assert link.is_symlink()
    assert Model.load(real).model_id == new.model_id
    assert "report.html" in new.files
    assert not any(path.stat().st_mode & 0o077 for path in (real, *real.iterdir()))


@pytest.mark.parametrize("part", ["report.model.model_report", "reporting.column_peers"])
def test_a_failing_report_does_not_lose_the_model(tmp_path, monkeypatch, part):
    monkeypatch.setattr(f"dropneck_training.{part}", lambda *_: 1 / 0)
    with pytest.warns(TrainingWarning, match="saved, but its report failed"):
        model = train(*clusters(150, columns=3), keep=2, out=tmp_path / "m")
    assert Model.load(tmp_path / "m").files == model.files
    assert "report.html" not in model.files


def test_a_model_that_replaced_ours_does_not_get_our_report(churn, tmp_path, monkeypatch):
    other = Model.load(churn)

    def overtaken(*evidence):
        save(other, tmp_path / "m", force=True)
        return "our report", None

    monkeypatch.setattr("dropneck_training.report.model.model_report", overtaken)
    with pytest.raises(OutputError, match="replaced or removed"):
        train(*clusters(150, columns=3), keep=3, out=tmp_path / "m")
    assert Model.load(tmp_path / "m").files == other.files


def test_a_sweep_that_replaced_ours_does_not_get_our_report(tmp_path, monkeypatch):
    table, out = customers(100)[["income", "spend"]], tmp_path / "s"

    def overtaken(*evidence):
        monkeypatch.setattr("dropneck_training.sweep.sweep_report", lambda *_: "their report")
        sweep(table[:80], [make_plan(target="spend", keep=1)], 0, out, True)
        return "our report"

    monkeypatch.setattr("dropneck_training.sweep.sweep_report", overtaken)
    with pytest.raises(OutputError, match="replaced or removed"):
        sweep(table, [make_plan(target="spend", keep=1)], 0, out, True)
    assert [path.read_text() for path in out.rglob("report.html")] == ["their report"] * 2


def test_a_model_that_came_while_we_waited_for_our_turn_takes_force(churn, demos, tmp_path):
    with ThreadPoolExecutor(1) as pool, sole_writer(tmp_path / "m"):
        saved = pool.submit(save, Model.load(demos / "wine"), tmp_path / "m")
        shutil.copytree(churn, tmp_path / "m")
    with pytest.raises(OutputError, match="--force"):
        saved.result()
    assert Model.load(tmp_path / "m").files == Model.load(churn).files


def test_the_next_training_puts_back_what_a_killed_one_moved_and_removes_its_stage(demos, tmp_path):
    old = save(Model.load(demos / "wine"), tmp_path / "v1.0")
    done = subprocess.run([sys.executable, "-c", KILLED, demos / "digits", tmp_path / "v1.0"])
    assert (done.returncode, (tmp_path / "v1.0").exists()) == (-signal.SIGKILL, False)
    save(old, tmp_path / "other")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other", "v1.0"]
    assert Model.load(tmp_path / "v1.0").files == old.files


def test_a_running_trainings_stage_is_left_alone(demos, tmp_path, monkeypatch):
    model, rename = Model.load(demos / "wine"), Path.rename

    def as_another_starts(path, target):
        check_destination(tmp_path / "m", force=True)
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", as_another_starts)
    save(model, tmp_path / "m")
    assert Model.load(tmp_path / "m").files == model.files
