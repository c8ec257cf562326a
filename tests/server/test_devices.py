"""The GPU rules, against stand-ins for what onnxruntime reports. Nothing here runs on a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from starlette.testclient import TestClient

from dropneck import Model
from dropneck.engine import served
from dropneck.errors import DeviceError, ModelError
from dropneck.http.app import create_app
from dropneck.model import routing, session
from dropneck.model.sharing import Shared
from tests.server.process import DEMOS
from tests.server.rows import list_rows

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
FORMAT_2 = Path(__file__).parents[1] / "model/format_2"


@pytest.fixture
def gpu_wheel(monkeypatch):
    """onnxruntime-gpu, which lists CUDA whether or not it can start it, and computes on the CPU here.

    The clock moves only when a session runs: by `cpu_seconds` or `gpu_seconds` of its rows or tokens.
    """

    class Fake(ort.InferenceSession):
        starts_cuda, error, failing_output, opened = True, 0.0, None, []
        now, runs, most_on_gpu = 0.0, [], np.inf

        @staticmethod
        def cpu_seconds(size):
            return 1e-6 * size

        @staticmethod
        def gpu_seconds(size):
            return 40e-6 + 1e-9 * size

        def __init__(self, graph, options, providers, **keywords):
            super().__init__(graph, options, providers=[CPU], **keywords)
            self.asked = providers
            self.opened.append(self)

        def get_providers(self):
            return [CUDA, CPU] if self.starts_cuda and self.asked != [CPU] else [CPU]

        def run(self, outputs, feed):
            is_cpu, size = self.asked == [CPU], len(feed[self.get_inputs()[0].name])
            Fake.now += Fake.cpu_seconds(size) if is_cpu else Fake.gpu_seconds(size)
            Fake.runs.append((outputs[0], "cpu" if is_cpu else "gpu", size))
            if is_cpu:
                return super().run(outputs, feed)
            if size > self.most_on_gpu:
                raise RuntimeError("out of memory")
            if self.failing_output in outputs:
                raise RuntimeError("no kernel image is available for execution on the device")
            return [(result * (1 + self.error)).astype(result.dtype) for result in super().run(outputs, feed)]

    monkeypatch.setattr(ort, "InferenceSession", Fake)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(session, "_is_installed", lambda name: name == "onnxruntime-gpu")
    monkeypatch.setattr(session, "_sessions", Shared())  # or a model of another test would lend its own
    monkeypatch.setattr(routing, "perf_counter", lambda: Fake.now)
    monkeypatch.setattr(served, "perf_counter", lambda: Fake.now)
    session._load_cuda.cache_clear()
    yield Fake
    session._load_cuda.cache_clear()


def load(device):
    return Model.load(DEMOS / "digits", device)


@pytest.mark.parametrize(("device", "number"), [("auto", 0), ("cuda", 0), ("cuda:3", 3)])
def test_cuda_runs_without_tf32_a_search_or_a_fallback_and_says_where(gpu_wheel, device, number):
    assert load(device).info.device == f"cuda:{number}"
    on_gpu = [each for each in gpu_wheel.opened if each.asked != [CPU]]
    assert len(on_gpu) == len(gpu_wheel.opened) // (2 if device == "auto" else 1)
    for opened in on_gpu:
        assert opened.asked[0] == (
            CUDA,
            {"device_id": number, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"},
        )
        assert not opened._enable_fallback


def test_cuda_never_falls_back_to_the_cpu_and_auto_admits_it(gpu_wheel):
    gpu_wheel.starts_cuda = False
    with pytest.raises(DeviceError, match="could not start CUDA"):
        load("cuda")
    assert load("auto").info.device == "cpu"


def test_a_gpu_that_rounds_like_tf32_fails_the_self_test(gpu_wheel):
    gpu_wheel.error = 2**-10
    with pytest.raises(ModelError, match="fails its self-test on cuda:0"):
        load("cuda")


@pytest.mark.parametrize(
    ("fault", "value", "cause"),
    [
        ("failing_output", "unquantised", "no kernel image"),
        ("failing_output", "probabilities", "no kernel image"),
        ("error", 2**-10, "self-test"),
    ],
)
def test_auto_takes_the_cpu_when_the_gpu_starts_but_cannot_run(gpu_wheel, fault, value, cause):
    setattr(gpu_wheel, fault, value)
    model = load("auto")
    assert (model.info.device, cause in model.gpu_failure) == ("cpu", True)
    rows = model.info.example["inputs"]
    assert (model.predict(rows).probabilities == load("cpu").predict(rows).probabilities).all()
    with pytest.raises(ModelError, match=cause):
        load("cuda")


def runs_of(gpu_wheel, work):
    """The first output, the device and the size of each run that `work` makes."""
    gpu_wheel.runs.clear()
    work()
    return list(gpu_wheel.runs)


def devices_in(runs, output):
    return {device for name, device, _ in runs if name == output}


@pytest.mark.parametrize("rows", [1, 63, 64, 600])
def test_auto_sends_a_batch_to_the_gpu_only_from_the_size_at_which_it_was_faster(gpu_wheel, rows):
    model, cpu = load("auto"), load("cpu")
    assert model.gpu_from == {"detector": 64, "encoder": 64, "decoder": 64}
    batch = list_rows(model, rows)
    runs = runs_of(gpu_wheel, lambda: model.predict(batch))
    if rows < 64:
        assert runs == runs_of(gpu_wheel, lambda: cpu.predict(batch))
    else:
        assert runs == [(output, "gpu", rows) for output in ("passed", "codes", "probabilities")]
    np.testing.assert_allclose(
        model.predict(batch).probabilities, cpu.predict(batch).probabilities, atol=1e-6
    )


@pytest.mark.parametrize(
    "gpu_seconds",
    [lambda size: 2e-6 * size, lambda size: 0.9e-6 * size, lambda size: 1e-8 * size**2],
    ids=["slower", "within the noise", "faster only for small batches"],
)
def test_auto_leaves_a_gpu_that_does_not_clearly_win_on_large_batches(gpu_wheel, gpu_seconds):
    gpu_wheel.gpu_seconds = gpu_seconds
    model, cpu = load("auto"), load("cpu")
    assert (model.info.device, model.gpu_from, model.gpu_failure) == ("cpu", {}, None)
    batch = list_rows(model, 600)
    assert runs_of(gpu_wheel, lambda: model.predict(batch)) == runs_of(gpu_wheel, lambda: cpu.predict(batch))


def test_timing_stops_once_a_run_is_long(gpu_wheel):
    gpu_wheel.gpu_seconds = lambda size: 0.01 * size
    assert max(size for _, _, size in runs_of(gpu_wheel, lambda: load("auto"))) < 64


def test_auto_stays_on_the_cpu_if_the_gpu_fails_on_a_large_batch(gpu_wheel):
    gpu_wheel.most_on_gpu = 500
    model = load("auto")
    assert (model.device, model.gpu_from, "out of memory" in model.gpu_failure) == ("cpu", {}, True)
    assert devices_in(runs_of(gpu_wheel, lambda: model.encode(list_rows(model, 400))), "codes") == {"cpu"}


def test_cuda_sends_even_one_row_to_the_gpu(gpu_wheel):
    model = load("cuda")
    assert {run[1] for run in runs_of(gpu_wheel, lambda: model.predict(list_rows(model, 1)))} == {"gpu"}


@pytest.mark.parametrize("name", ["trees", "targets", "codebook", "integer"])
def test_every_kind_of_code_gets_the_cpus_answers_under_auto(gpu_wheel, name):
    model, cpu = (Model.load(FORMAT_2 / name, device) for device in ("auto", "cpu"))
    assert model.gpu_failure is None
    assert model.gpu_from["encoder"] == model.gpu_from["decoder"] == 64
    rows = model.info.example["inputs"] * 100
    np.testing.assert_array_equal(model.predict(rows).predictions, cpu.predict(rows).predictions)


def test_texts_go_to_the_gpu_by_their_tokens_and_the_small_graphs_by_their_rows(gpu_wheel, queues):
    model, long_text = Model.load(queues, "auto"), "late parcel " * 10
    assert len(long_text.split()) < model.gpu_from["input body"] <= 5 * len(long_text.split())
    assert devices_in(runs_of(gpu_wheel, lambda: model.encode([long_text])), "vectors") == {"cpu"}
    runs = runs_of(gpu_wheel, lambda: model.encode([long_text] * 5))
    assert (devices_in(runs, "vectors"), devices_in(runs, "codes")) == ({"gpu"}, {"cpu"})


def test_an_embedder_that_loops_over_its_texts_stays_on_the_cpu(gpu_wheel):
    """As one of format 2 did on an H100, it wins on the sizes that are timed, but loses on larger ones."""
    gpu_wheel.cpu_seconds = lambda size: 0.03 + 2e-4 * size
    gpu_wheel.gpu_seconds = lambda size: 0.001 + 2.5e-4 * size
    assert Model.load(FORMAT_2 / "text", "auto").device == "cpu"
    assert Model.load(FORMAT_2 / "text", "cuda").device == "cuda:0"
    gpu_wheel.gpu_seconds = lambda size: 0.001 + 1e-5 * size
    assert Model.load(FORMAT_2 / "text", "auto").device == "cuda:0"


def test_the_server_sizes_its_batches_by_the_gpus_speed_on_a_large_one(gpu_wheel, queues):
    on_cpu = served.ServedModel(Model.load(queues, "cpu"))
    gpu_wheel.gpu_seconds = lambda size: 2e-4
    routed = served.ServedModel(Model.load(queues, "auto"))
    assert routed.seconds_per_work == pytest.approx(on_cpu.seconds_per_work)
    assert routed.batch_work > 1.5 * on_cpu.batch_work


def test_the_server_runs_a_lone_row_on_the_cpu_and_a_large_request_on_the_gpu(gpu_wheel):
    with TestClient(create_app(DEMOS / "digits")) as client:
        described = client.get("/models/digits").json()
        assert described["device"] == "cuda:0"
        for rows, device in [(1, "cpu"), (512, "gpu")]:
            gpu_wheel.runs.clear()
            reply = client.post("/predict", json={"inputs": described["example"]["inputs"] * rows})
            assert len(reply.json()["predictions"]) == rows
            assert {run[1] for run in gpu_wheel.runs} == {device}


def test_a_missing_library_is_named(gpu_wheel, monkeypatch):
    complaint = "Failed to load libcublas.so.13: libcublas.so.13: cannot open shared object file"
    monkeypatch.setattr(ort, "preload_dlls", lambda: print(complaint))
    gpu_wheel.starts_cuda = False
    with pytest.raises(DeviceError, match=r"cuda:0: libcublas\.so\.13.* cannot be loaded.*\[cuda,cudnn\]"):
        load("cuda")


def test_the_cpu_wheel_names_the_one_that_cuda_needs():
    with pytest.raises(DeviceError, match=r'pip install "onnxruntime-gpu\[cuda,cudnn\]"'):
        load("cuda")
    assert load("auto").info.device == "cpu"


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_both_wheels_at_once_get_the_repair(device, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_gpu-1.32.0.dist-info").mkdir()
    (tmp_path / "onnxruntime_gpu-1.32.0.dist-info/METADATA").write_text("Name: onnxruntime-gpu\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DeviceError, match=r"both installed.*pip uninstall -y onnxruntime onnxruntime-gpu"):
        load(device)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CPU"])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(DeviceError, match="auto, cpu, cuda or cuda:N"):
        load(device)


def test_threads_are_counted_and_do_not_spin(gpu_wheel):
    Model.load(DEMOS / "digits", "cpu", threads=3)
    options = gpu_wheel.opened[0].get_session_options()
    assert options.intra_op_num_threads == 3
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_telemetry_is_off_before_onnxruntime_is_imported():
    watch = (
        "import os, sys; sys.addaudithook(lambda event, details: event == 'import' "
        "and details[0] == 'onnxruntime' and sys.exit(print(os.environ.get('ORT_DISABLE_TELEMETRY')))); "
        "import dropneck.http.server"
    )
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", watch], env=variables, text=True) == "1\n"
