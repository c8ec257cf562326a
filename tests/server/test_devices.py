"""The GPU rules, against stand-ins for what onnxruntime reports. Nothing here runs on a GPU."""

import os
import subprocess
import sys

import onnxruntime as ort
import pytest

from dropneck import Model
from dropneck.errors import DeviceError, ModelError
from dropneck.model import session
from dropneck.model.sharing import Shared
from tests.server.process import DEMOS

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


@pytest.fixture
def gpu_wheel(monkeypatch):
    """onnxruntime-gpu, which lists CUDA whether or not it can start it, and computes on the CPU here."""

    class Fake(ort.InferenceSession):
        starts_cuda, error, failing_output, opened = True, 0.0, None, []

        def __init__(self, graph, options, providers, **keywords):
            super().__init__(graph, options, providers=[CPU], **keywords)
            self.asked = providers
            self.opened.append(self)

        def get_providers(self):
            return [CUDA, CPU] if self.starts_cuda and self.asked != [CPU] else [CPU]

        def run(self, outputs, feed):
            if self.asked == [CPU]:
                return super().run(outputs, feed)
            if self.failing_output in outputs:
                raise RuntimeError("no kernel image is available for execution on the device")
            return [result * (1 + self.error) for result in super().run(outputs, feed)]

    monkeypatch.setattr(ort, "InferenceSession", Fake)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(session, "_is_installed", lambda name: name == "onnxruntime-gpu")
    monkeypatch.setattr(session, "_sessions", Shared())  # or a model of another test would lend its own
    session._load_cuda.cache_clear()
    yield Fake
    session._load_cuda.cache_clear()


def load(device):
    return Model.load(DEMOS / "digits", device)


@pytest.mark.parametrize(("device", "number"), [("auto", 0), ("cuda", 0), ("cuda:3", 3)])
def test_cuda_runs_without_tf32_a_search_or_a_fallback_and_says_where(gpu_wheel, device, number):
    assert load(device).info.device == f"cuda:{number}"
    for opened in gpu_wheel.opened:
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
