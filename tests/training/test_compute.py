import os
import subprocess
import sys

import pytest
import torch

from dropneck.errors import DeviceError
from dropneck_training.compute import computing, training_device


def run(script, threads):
    """In a process of its own, since pytest's workers have threads and so never fork."""
    start = "import os, torch, dropneck_training.compute as c; c.usable_cores = lambda: 2\n"
    start += f"torch.set_num_threads({threads})\n"
    return subprocess.check_output(
        [sys.executable, "-W", "error", "-c", start + script], text=True
    ).splitlines()


@pytest.mark.skipif(
    sys.platform != "linux" or torch.accelerator.device_count(), reason="it does not fork here"
)
def test_a_spare_core_changes_neither_the_model_nor_its_report_nor_an_error(tmp_path):
    script = f"""
import hashlib, numpy as np
from dropneck_training import train
X = np.random.default_rng(0).normal(size=(150, 8))
model = train(X, X[:, 0] + X[:, 1], keep=2, out={str(tmp_path / "m")!r}, force=True)
print(model.model_id, hashlib.md5(model.files["report.html"]).hexdigest())
with c.computing(0, c.CPU):
    try:
        c.in_parallel([lambda: 1, lambda: 1 / 0], c.CPU)
    except ZeroDivisionError as error:
        print(error)
    print(len(set(c.in_parallel([os.getpid] * 2, c.CPU))))
"""
    one, two = run(script, 1), run(script, 2)
    assert one[:2] == two[:2]
    assert (one[1], one[2], two[2]) == ("division by zero", "1", "2")


def test_the_callers_threads_come_back():
    before = torch.get_num_threads()
    torch.set_num_threads(os.cpu_count() + 1)
    with computing(0, torch.device("cpu")):
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == os.cpu_count() + 1
    torch.set_num_threads(before)


def test_auto_takes_the_cpu_when_a_visible_gpu_cannot_run(monkeypatch):
    def no_kernel(*_, **__):
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert training_device("auto").type == "cpu"
    with pytest.raises(DeviceError, match=r"no kernel image is available\. .*--device cpu"):
        training_device("cuda")
