import json

import numpy as np
import pytest

from dropneck import Model
from dropneck.model.columns import NumberColumn, TimeColumn
from tests.blocks import array_of, table_of
from tests.server.handmade import write_classifier
from tests.server.process import infer, outputs, refusal, serving, tensor
from tests.server.rows import assert_close

VECTORS = np.random.default_rng(0).random((3, 5)).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    kept = (
        TimeColumn(name="at", low=0, high=86_000, typical=40_000),
        NumberColumn(name="n", low=0, high=1, typical=0),
    )
    write_classifier(folder / "clock", table_of(*kept))
    write_classifier(folder / "named", array_of(5, name="embedding"))
    return folder


@pytest.fixture(scope="module")
def served(folder):
    with serving(folder) as server:
        yield server


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_a_named_vector_is_a_list_or_its_text(served, folder, spell):
    expected, cells = Model.load(folder / "named").encode(np.array(VECTORS)), list(map(spell, VECTORS))
    rows = [{"id": "any", "embedding": cell} for cell in cells]
    for inputs in (rows, [VECTORS[0], *rows[1:]]):
        assert_close(served.post("/encode", {"model": "named", "inputs": inputs}).json()["codes"], expected)
    assert served.get("/v2/models/named").json()["inputs"][0]["name"] == "embedding"
    named = tensor("embedding", cells, "FP32" if spell is list else "BYTES")
    assert_close(outputs(infer(served, "named", tensor("id", [1, 2, 3]), named))["codes"], expected)


@pytest.mark.parametrize("cell", [[1, 2], "[1, 2]", "words", 5, None, {}])
def test_what_is_no_vector_of_that_width_is_named(served, cell):
    rows = [{"embedding": VECTORS[0]}, {"embedding": cell}]
    assert refusal(served.post("/encode", {"model": "named", "inputs": rows})) == (422, 1, "embedding")


def test_a_time_of_day_is_text_on_every_route(served, folder):
    rows = [{"at": at, "n": 0.5} for at in ("08:35", "8:35 pm", None)]
    reply = served.post("/encode", {"model": "clock", "inputs": rows}).json()
    assert_close(reply["codes"][:2], Model.load(folder / "clock").encode(rows[:2]))
    assert served.get("/v2/models/clock").json()["inputs"][0]["datatype"] == "BYTES"
    columns = tensor("at", ["08:35", "20:35:00", ""], "BYTES"), tensor("n", [0.5] * 3)
    assert_close(outputs(infer(served, "clock", *columns))["codes"], reply["codes"])
    assert refusal(served.post("/encode", {"model": "clock", "inputs": [[30_900, 0.5]]})) == (422, 0, "at")
