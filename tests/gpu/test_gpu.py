"""Training and serving on a real GPU, against the CPU. `make test-gpu` runs it; it never skips."""

import os

import numpy as np
import pytest
import torch

from dropneck import Model
from dropneck.model.runtime import agree
from tests.samples import bars, clusters, customers
from tests.server.process import serving
from tests.server.rows import object_rows

DEVICE = os.environ.get("DROPNECK_TEST_DEVICE", "cuda")
"""With `cpu`, a machine without a GPU can at least check these tests themselves."""
SERVED_ON = "cuda:0" if DEVICE == "cuda" else DEVICE

JOBS = {
    "select": (lambda: [customers().drop(columns="spend")], {"target": "churn", "keep": 4}),
    "regress": (lambda: [customers().drop(columns="churn")], {"target": "spend", "bytes": 2}),
    "similarity": (lambda: [clusters()[0]], {"task": "similarity", "bytes": (4, 8)}),
    "convolution": (lambda: bars(side=16), {"bytes": 2}),
}


@pytest.fixture(scope="module", params=JOBS)
def job(request):
    return request.param


@pytest.fixture(scope="module")
def folder(job, trained):
    data, options = JOBS[job]
    if DEVICE == "cpu":
        return trained(job, *data(), device=DEVICE, **options)
    assert torch.cuda.is_available(), "torch finds no GPU"
    torch.cuda.reset_peak_memory_stats()
    folder = trained(job, *data(), device=DEVICE, **options)
    assert torch.cuda.max_memory_allocated() > 0, "training did not use the GPU"
    return folder


def test_training_scores_as_well_as_on_the_cpu(job, folder, trained):
    """The two draw different random numbers, so they give different models."""
    data, options = JOBS[job]
    on_cpu = Model.load(trained(job, *data(), device="cpu", **options))
    name, score = next(iter(on_cpu.info.scores.items()))
    assert Model.load(folder).info.scores[name] == pytest.approx(score, abs=0.15, rel=0.15)


@pytest.mark.parametrize("count", [1, 7, 1000])
def test_codes_and_predictions_equal_the_cpus(folder, count):
    gpu, cpu = Model.load(folder, DEVICE), Model.load(folder, "cpu")
    assert gpu.device == SERVED_ON
    rows = object_rows(cpu, count)
    array = cpu.inputs.read(rows)
    assert agree(gpu.unquantised(array), cpu.unquantised(array))
    codes = cpu.encode(rows)
    assert np.isclose(gpu.encode(rows), codes, rtol=1e-4, atol=1e-4).mean() > 0.99  # but for rounding ties
    if cpu.heads:
        plan = cpu.plan(predicts=True, from_codes=True)
        assert agree(gpu.run(plan, codes)[0], cpu.run(plan, codes)[0], cpu.manifest.self_test.heads[0].spread)


@pytest.mark.parametrize("device", [DEVICE, "auto"])
def test_the_server_runs_there_and_gives_the_cpus_answers(folder, device):
    cpu = Model.load(folder, "cpu")
    with serving(folder, "--device", device) as server:
        assert server.get(f"/models/{folder.name}").json()["device"] == SERVED_ON, server.log.read_text()
        for count in (1, 600):
            rows = object_rows(cpu, count)
            codes = server.post("/encode", {"inputs": rows}).json()["codes"]
            assert np.isclose(codes, cpu.encode(rows), rtol=1e-4, atol=1e-4).mean() > 0.99
