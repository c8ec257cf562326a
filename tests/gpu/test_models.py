"""Every kind of model, trained and served on a real GPU and compared with the CPU. They never skip."""

import base64
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from dropneck import Model
from dropneck.model.session import agree
from dropneck_training import DropBottleneckSelector, train
from tests.samples import bars, clusters, customers
from tests.server.process import serving
from tests.texts import CUTTABLE, MAX_TOKENS, tickets, write_embedder

DEVICE = os.environ.get("DROPNECK_TEST_DEVICE", "cuda")
"""With `cpu`, a machine without a GPU can at least check these tests themselves."""
SERVED_ON = "cuda:0" if DEVICE == "cuda" else DEVICE
FORMAT_2_TEXT = Path(__file__).parents[1] / "model/format_2/text"


def table(rows, target, **options):
    others = [name for name in ("churn", "spend") if name not in target]
    return lambda request: ([customers(rows).drop(columns=others)], {"target": target, **options})


def labelled(**options):
    return lambda request: (clusters(), options)


def unlabelled(rows, **options):
    return lambda request: ([clusters(rows)[0]], {"task": "similarity", **options})


def text(request):
    embedder = str(request.getfixturevalue("embedder"))
    return [tickets()], {"text": "body", "target": "queue", "embedder": embedder, "bytes": 2, "abstain": 0.1}


def cut_text(request):
    embedder = write_embedder(request.getfixturevalue("tmp_path_factory").mktemp("embedder"), **CUTTABLE)
    data, options = text(request)
    return data, {**options, "embedder": str(embedder), "speedup": 2}


def pictures(**options):
    return lambda request: (
        [request.getfixturevalue("scenes")],
        {"embedder": request.getfixturevalue("vision"), "bytes": 2, **options},
    )


def own_extractor(freeze):
    return labelled(bytes=2, extractor=nn.Sequential(nn.Linear(24, 16), nn.Tanh()), freeze=freeze)


JOBS = {
    "select": table(400, "churn", keep=4, min_recall=0.8),
    "no-budget": table(400, "churn"),
    "few-rows": table(100, "churn", keep=3),
    "trees": table(2000, "spend", keep=4),
    "costs": table(1500, "churn", max_cost=5, cost={"income": 2}, together=["plan", "active"]),
    "two-targets": table(400, ["churn", "spend"], keep=4),
    "select-by-beta": table(400, "churn", beta=0.01),
    "regress": table(400, "spend", bytes=(2, 4)),
    "select-and-compress": table(400, "churn", keep=4, bytes=1),
    "integer": table(400, "churn", bytes=1, encoder_kb=1),
    "fewest-bytes": labelled(),
    "compress-by-beta": labelled(beta=0.01),
    "gaussian": labelled(bytes=2, bottleneck="gaussian"),
    "categorical": labelled(bytes=2, bottleneck="categorical"),
    "extractor": own_extractor(freeze=False),
    "frozen-extractor": own_extractor(freeze=True),
    "codebooks": unlabelled(4000, bytes=(4, 12)),
    "fewest-codebooks": unlabelled(600, tolerance=0.2),
    "bit-vector": unlabelled(600, bytes=2, bits=1),
    "scalar-search": unlabelled(600, bytes=8, bottleneck="drop"),
    "search-by-beta": unlabelled(600, beta=0.01),
    "convolution": lambda request: (bars(side=16), {"bytes": 2}),
    "text": text,
    "cut-text": cut_text,
    "pictures": pictures(),
    "faster-pictures": pictures(speedup=2),
}


@pytest.fixture(
    scope="module", params=[pytest.param(job, marks=pytest.mark.xdist_group(job)) for job in JOBS]
)
def job(request):
    return JOBS[request.param](request)


@pytest.fixture(scope="module")
def folder(job, tmp_path_factory):
    (data, options), out = job, tmp_path_factory.mktemp("models") / "model"
    if DEVICE == "cuda":
        torch.cuda.init()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    train(*data, **options, device=DEVICE, out=out)
    assert DEVICE == "cpu" or torch.cuda.max_memory_allocated() > before, "training did not use the GPU"
    return out


@pytest.fixture(scope="module")
def rows(job):
    """600 training rows, as JSON has them."""
    data = job[0][0]
    if isinstance(data, Path):
        files = [base64.b64encode(path.read_bytes()).decode() for path in sorted(data.glob("*/*"))]
        return (files * 5)[:600]
    chosen = np.arange(600) % len(data)
    if isinstance(data, np.ndarray):
        return data[chosen].tolist()
    data = data.iloc[chosen].astype(dict.fromkeys(data.select_dtypes("datetime"), str))
    return data.astype(object).where(data.notna(), None).to_dict("records")


def nearly_all_equal(found, expected):
    """A value that lies between two levels may be rounded either way."""
    return np.isclose(found, expected, rtol=1e-4, atol=1e-4).mean() > 0.99


def test_training_scores_as_well_as_on_the_cpu_and_writes_its_report(job, folder):
    """The two draw different random numbers, so they give different models."""
    data, options = job
    name, score = next(iter(train(*data, **options, device="cpu").info.scores.items()))
    assert Model.load(folder).info.scores[name] == pytest.approx(score, abs=0.1)
    assert (folder / "report.html").exists()


@pytest.mark.parametrize("count", [1, 7, 600])
def test_codes_and_predictions_equal_the_cpus(folder, rows, count):
    gpu, cpu = Model.load(folder, DEVICE), Model.load(folder, "cpu")
    assert gpu.device == SERVED_ON
    read = cpu.preprocessor.measure(cpu.inputs.read(rows[:count]))
    (found, _), (array, _) = (each.preprocessor.prepare(read) for each in (gpu, cpu))
    if any(each.products == "int8" for each in cpu.inputs.embedders.values()):  # the GPU multiplies floats
        assert np.linalg.norm(found - array) < 0.2 * np.linalg.norm(array)
    else:
        assert agree(found, array) if cpu.preprocessor.has_costs else found is array
    assert agree(gpu.unquantised(array), cpu.unquantised(array))
    codes = cpu.run(cpu.plan(cpu.code.decoded_from), array)[0]
    assert nearly_all_equal(gpu.run(cpu.plan(cpu.code.decoded_from), array)[0], codes)
    if cpu.heads:
        interval = 0.8 if any(head.kind == "regress" for head in cpu.heads) else None
        plan = cpu.plan(predicts=True, from_codes=True, interval=interval)
        every = zip(gpu.run(plan, codes), cpu.run(plan, codes), cpu.manifest.self_test.heads, strict=True)
        assert all(agree(ours, theirs, test.spread) for ours, theirs, test in every)


@pytest.mark.parametrize("count", [1, 7, 600])
def test_auto_can_use_the_gpu_and_gives_the_cpus_codes(folder, rows, count):
    """Which batches go there depends on timings, so `benchmarks.gpu` shows that, and whether it pays."""
    auto, cpu = Model.load(folder, "auto"), Model.load(folder, "cpu")
    assert auto.gpu_failure is None
    assert auto.device == (SERVED_ON if auto.gpu_from else "cpu")
    found, expected = (each.run_all(cpu.plan("float"), pieces(each, rows[:count]))[0] for each in (auto, cpu))
    assert nearly_all_equal(found, expected)


@pytest.mark.parametrize("device", [DEVICE, "auto"])
@pytest.mark.parametrize("stored", [None, FORMAT_2_TEXT], ids=["new", "format 2"])
def test_texts_of_every_length_get_the_cpus_vectors_in_a_batch_and_alone(queues, stored, device):
    words, random = " ".join(tickets().body).split(), np.random.default_rng(0)
    texts = [" ".join(random.choice(words, length)) for length in random.integers(0, 2 * MAX_TOKENS, 2500)]
    model, cpu = Model.load(stored or queues, device), Model.load(stored or queues, "cpu")
    found, expected = (np.concatenate(list(pieces(each, texts))) for each in (model, cpu))
    assert agree(found, expected)
    assert agree(np.concatenate([next(pieces(model, [text])) for text in texts[:50]]), found[:50])


@pytest.mark.parametrize("device", [DEVICE, "auto"])
def test_the_server_runs_there_and_gives_the_cpus_answers(folder, rows, device):
    cpu = Model.load(folder, "cpu")
    with serving(folder, "--device", device) as server:
        described, log = server.get("/models/model").json(), server.log.read_text()
        assert described["device"] in {SERVED_ON, "cpu" if device == "auto" else None}, log
        assert "gpu unusable" not in log
        for count in (1, 600):
            codes = server.post("/encode", {"inputs": rows[:count]}).json()["codes"]
            assert nearly_all_equal(codes, cpu.run_all(cpu.plan("float"), pieces(cpu, rows[:count]))[0])


def pieces(model, rows):
    return model.preprocessor.pieces(model.inputs.read(rows), [])


def test_the_selector_finds_the_columns_that_matter():
    X = np.random.default_rng(0).normal(size=(500, 12))
    selector = DropBottleneckSelector(2, device=DEVICE).fit(X, X[:, 3] * X[:, 7] > 0)
    assert selector.get_support(indices=True).tolist() == [3, 7]


def test_a_sweep_trains_there(cli, tmp_path):
    customers().drop(columns="spend").to_csv(tmp_path / "customers.csv", index=False)
    cli("sweep", "customers.csv", "--target", "churn", "--keep", "2,4", "--device", DEVICE, "--out", "sweep")
    assert len(Model.load(tmp_path / "sweep/keep-4").kept_columns) == 4
