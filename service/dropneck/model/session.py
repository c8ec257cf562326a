"""onnxruntime sessions, on the device that was asked for and no other."""

import re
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
        self._session = _open(graph, _providers(device), threads)
        # Otherwise a failure on the GPU moves the session to the CPU for good, in silence.
        self._session.disable_fallback()
        on_gpu = _CUDA in self._session.get_providers()
        if device.startswith("cuda") and not on_gpu:
            raise DeviceError(
                f"onnxruntime could not start CUDA on {device}. It needs an NVIDIA driver, CUDA 13 and "
                "cuDNN 9; to run without them, choose the device 'cpu'"
            )
        self.device = f"cuda:{_gpu_number(device)}" if on_gpu else "cpu"
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._input: str = self._session.get_inputs()[0].name

    def run(self, output: str, tensor: NDArray[Any]) -> NDArray[Any]:
        try:
            result: NDArray[Any] = self._session.run([output], {self._input: tensor})[0]
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InferenceError(f"onnxruntime failed: {error}") from error
        if result.dtype.kind == "f" and not np.isfinite(result).all():
            row = int(np.isfinite(result).reshape(len(result), -1).all(axis=1).argmin())
            raise OverflowingRowError("the values are too large for the model to give a finite answer", row)
        return result


def _gpu_number(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def _providers(device: str) -> list[Any]:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", device):
        raise DeviceError(f"the device is auto, cpu, cuda or cuda:N, not {device!r}")
    if device == "cpu":
        return [_CPU]
    if _is_installed("onnxruntime-gpu") and _is_installed("onnxruntime"):
        raise DeviceError(
            f"onnxruntime and onnxruntime-gpu are both installed and overwrite each other. Run: {_REPAIR}"
        )
    if _CUDA in ort.get_available_providers():
        # TF32 rounds products to 10 bits, so the GPU's codes would differ from the CPU's.
        return [(_CUDA, {"device_id": _gpu_number(device), "use_tf32": 0}), _CPU]
    if device != "auto":
        raise DeviceError(f"this onnxruntime is built without CUDA. Run: {_REPAIR}")
    return [_CPU]


def _is_installed(distribution: str) -> bool:
    return any(True for _ in metadata.distributions(name=distribution))


def _open(graph: bytes, providers: list[Any], threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return ort.InferenceSession(graph, options, providers=providers)
    except Exception as error:  # as in `Session.run`
        raise ModelError(f"onnxruntime cannot load it: {error}") from error
