"""onnxruntime sessions, on the device that was asked for and no other."""

import ctypes
import io
import os
import re
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import cache
from importlib import metadata
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from dropneck.errors import DeviceError, InferenceError, ModelError, OverflowingRowError
from dropneck.heap import trim
from dropneck.model.folder import ModelFiles
from dropneck.model.sharing import Shared

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_INSTALL = 'pip install "onnxruntime-gpu[cuda,cudnn]"'
_REPAIR = f"pip uninstall -y onnxruntime onnxruntime-gpu && {_INSTALL}"
_DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
_CUDA_OPTIONS = {
    "use_tf32": 0,  # TF32 rounds products to 10 bits, so the GPU's codes would differ from the CPU's
    "cudnn_conv_algo_search": "HEURISTIC",  # the default times every algorithm, anew for each batch size
}
_NO_OTHERS: Mapping[str, NDArray[Any]] = MappingProxyType({})
_ERRORS_ONLY = 3
_FATAL_ONLY = 4  # failures reach us as exceptions, so onnxruntime need not print them too


def devices_for(device: str) -> list[str]:
    """The device that a model must load on, followed under `auto` by a GPU to try for large batches.

    Only a model's first runs can show whether a GPU that is visible also works.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", device):
        raise DeviceError(f"the device is auto, cpu, cuda or cuda:N, not {device!r}")
    if device == "cpu":
        return ["cpu"]
    if _is_installed("onnxruntime-gpu") and _is_installed("onnxruntime"):
        raise DeviceError(
            f"onnxruntime and onnxruntime-gpu are both installed and overwrite each other. Run: {_REPAIR}"
        )
    has_cuda = _CUDA in ort.get_available_providers()
    if device == "auto":
        return ["cpu", "cuda:0"] if has_cuda else ["cpu"]
    if not has_cuda:
        raise DeviceError(f"this onnxruntime is built without CUDA. Run: {_REPAIR}")
    return [f"cuda:{int(device.partition(':')[2] or 0)}"]


class Session:
    """One ONNX graph on one device, which is `cpu` or `cuda:N`."""

    def __init__(self, graph: bytes | Path, device: str, threads: int) -> None:
        self.is_gpu = device != "cpu"
        self._session = _on_gpu(graph, device, threads) if self.is_gpu else _on_cpu(graph, threads)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._input: str = self._session.get_inputs()[0].name

    @classmethod
    def shared(
        cls, files: ModelFiles, name: str, hashes: Mapping[str, str], device: str, threads: int
    ) -> "Session":
        """Load a model's file, which must match `hashes`. Models with the same file share one session."""

        def load() -> Session:
            with files.opening(name) as graph:
                session = cls(graph, device, threads)
            trim()  # optimising a large graph leaves hundreds of freed megabytes in the heap
            return session

        return _sessions.get((files.check(name, hashes), device, threads), load)

    def run(self, outputs: list[str], array: NDArray[Any], **others: NDArray[Any]) -> list[NDArray[Any]]:
        """`array` is the graph's first input, and `others` are the rest by name."""
        results = self.unchecked(outputs, array, others)
        for result in results:
            if result.dtype.kind == "f" and not np.isfinite(result).all():
                row = int(np.isfinite(result).reshape(len(result), -1).all(axis=1).argmin())
                raise OverflowingRowError(
                    "the values are too large for the model to give a finite answer", row
                )
        return results

    def unchecked(
        self, outputs: list[str], array: NDArray[Any], others: Mapping[str, NDArray[Any]] = _NO_OTHERS
    ) -> list[NDArray[Any]]:
        """Like `run`, but the results may hold infinities and NaN."""
        try:
            return self._session.run(outputs, {self._input: array, **others})  # type: ignore[no-any-return]
        except Exception as error:  # onnxruntime's errors share no narrower base
            if "indices element out of data bounds" in str(error):  # an imported network may look values up
                raise OverflowingRowError("a value is past the end of one of the model's tables") from error
            raise InferenceError(f"onnxruntime failed: {error}") from error


_sessions = Shared[Session]()


def agree(found: NDArray[Any], expected: NDArray[Any], spread: float = 1.0) -> bool:
    """Whether two runs of one network differ by no more than float32 rounding explains."""
    if found.shape != expected.shape:
        return False
    return np.allclose(
        found, expected, rtol=1e-4, atol=1e-4 * max(spread, float(expected.std(dtype=np.float64)))
    )


def _on_cpu(graph: bytes | Path, threads: int) -> Any:
    try:
        return _create(graph, [_CPU], threads)
    except Exception as error:  # as in `Session.run`
        raise ModelError(f"onnxruntime cannot load it: {error}") from error


def _on_gpu(graph: bytes | Path, device: str, threads: int) -> Any:
    missing, cause = _load_cuda(), ""
    options = {"device_id": int(device.partition(":")[2]), **_CUDA_OPTIONS}
    try:
        session = _create(graph, [(_CUDA, options), _CPU], threads)
        if _CUDA in session.get_providers():  # without the libraries, it logs a line and takes the CPU
            return session
    except Exception as error:  # noqa: BLE001 (as in `Session.run`)
        cause = f": {error}"
    if missing:
        cause += f": {', '.join(missing)} cannot be loaded"
    raise DeviceError(
        f"onnxruntime could not start CUDA on {device}{cause}. It needs an NVIDIA GPU and its driver, and "
        f"CUDA 13 and cuDNN 9 ({_INSTALL}); without them, choose the device 'cpu'"
    )


def _create(graph: bytes | Path, providers: list[Any], threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # With the fallback, any failure on the GPU would move the session to the CPU for good.
    return ort.InferenceSession(graph, options, providers=providers, enable_fallback=False)


@cache
def _load_cuda() -> list[str]:
    """Load the libraries, which the system does not find where pip puts them, and name those that fail."""
    ort.set_default_logger_severity(_ERRORS_ONLY)  # or each session warns that CUDA is not a plugin
    with redirect_stdout(io.StringIO()) as printed:  # it raises nothing, and prints a line for each
        ort.preload_dlls()
    missing = re.findall(r"^Failed to load ([^\s/\\]+): ", printed.getvalue(), re.M)
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        missing.append(_DRIVER)
    return missing


def _is_installed(distribution: str) -> bool:
    return any(True for _ in metadata.distributions(name=distribution))
