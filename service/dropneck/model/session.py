"""onnxruntime sessions, on the device that was asked for and no other."""

import io
import re
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from dropneck.errors import DeviceError, InferenceError, ModelError, OverflowingRowError

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_REPAIR = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
_FATAL_ONLY = 4  # failures reach us as exceptions, so onnxruntime need not print them too


class Session:
    """One ONNX graph with one input. `device` is where it really runs."""

    def __init__(self, graph: bytes, device: str, threads: int) -> None:
        self._session, self.device = _open(graph, device, threads)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._input: str = self._session.get_inputs()[0].name

    def run(self, outputs: list[str], array: NDArray[Any]) -> list[NDArray[Any]]:
        try:
            results: list[NDArray[Any]] = self._session.run(outputs, {self._input: array})
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InferenceError(f"onnxruntime failed: {error}") from error
        for result in results:
            if result.dtype.kind == "f" and not np.isfinite(result).all():
                row = int(np.isfinite(result).reshape(len(result), -1).all(axis=1).argmin())
                raise OverflowingRowError(
                    "the values are too large for the model to give a finite answer", row
                )
        return results


def _open(graph: bytes, device: str, threads: int) -> tuple[Any, str]:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", device):
        raise DeviceError(f"the device is auto, cpu, cuda or cuda:N, not {device!r}")
    if device != "cpu" and _is_installed("onnxruntime-gpu") and _is_installed("onnxruntime"):
        raise DeviceError(
            f"onnxruntime and onnxruntime-gpu are both installed and overwrite each other. Run: {_REPAIR}"
        )
    if device.startswith("cuda"):
        return _open_on_gpu(graph, int(device.partition(":")[2] or 0), threads)
    if device == "auto":
        with suppress(DeviceError):
            return _open_on_gpu(graph, 0, threads)
    try:
        return _create(graph, [_CPU], threads), "cpu"
    except Exception as error:  # as in `Session.run`
        raise ModelError(f"onnxruntime cannot load it: {error}") from error


def _open_on_gpu(graph: bytes, number: int, threads: int) -> tuple[Any, str]:
    if _CUDA not in ort.get_available_providers():
        raise DeviceError(f"this onnxruntime is built without CUDA. Run: {_REPAIR}")
    advice = "It needs an NVIDIA GPU and driver, CUDA 13 and cuDNN 9; without them, choose the device 'cpu'"
    _preload_cuda()
    try:
        # TF32 rounds products to 10 bits, so the GPU's codes would differ from the CPU's.
        session = _create(graph, [(_CUDA, {"device_id": number, "use_tf32": 0}), _CPU], threads)
    except Exception as error:  # as in `Session.run`
        raise DeviceError(f"onnxruntime could not start CUDA on cuda:{number}: {error}. {advice}") from error
    if _CUDA not in session.get_providers():  # without the libraries, it logs a line and takes the CPU
        raise DeviceError(f"onnxruntime could not start CUDA on cuda:{number}. {advice}")
    return session, f"cuda:{number}"


def _create(graph: bytes, providers: list[Any], threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # With the fallback, any failure on the GPU would move the session to the CPU for good.
    return ort.InferenceSession(graph, options, providers=providers, enable_fallback=False)


@cache
def _preload_cuda() -> None:
    """The system's loader does not find CUDA libraries that pip installed."""
    with redirect_stdout(io.StringIO()):  # it prints about each one that it misses, among our own output
        ort.preload_dlls()


def _is_installed(distribution: str) -> bool:
    return any(True for _ in metadata.distributions(name=distribution))
