"""A search model over HTTP: codes for what is stored as codes, and unquantised vectors for the rest."""

from pathlib import Path

import numpy as np
import pytest

from dropneck import Model
from tests.samples import clusters
from tests.server.process import infer, outputs, serving, tensor
from tests.texts import tickets

TEXTS = tickets(5, seed=2).body.tolist()
CODEBOOKS = Path(__file__).parents[1] / "model/format_2/text"


@pytest.fixture(scope="module")
def folders(trained, neighbours, queues):
    def scalar(name, **options):
        return trained(name, tickets(100).body, like=CODEBOOKS, **options)

    return {
        "text": CODEBOOKS,
        "nested": scalar("nested", bits=4, bytes=(2, 4)),
        "bits": scalar("bits", bits=1),
        "categories": scalar("categories", bottleneck="categorical"),
        "neighbours": neighbours,
        "queues": queues,
    }


@pytest.fixture(scope="module")
def server(folders, tmp_path_factory):
    served = tmp_path_factory.mktemp("served")
    for name, folder in folders.items():
        (served / name).symlink_to(folder)
    with serving(served) as server:
        yield server


def unquantised(model, is_query=False):
    (vectors,) = model.preprocessor.pieces(model.inputs.read(TEXTS), [], is_query)
    return model.unquantised(vectors)


def embeddings(server, name, **fields):
    reply = server.post("/v1/embeddings", {"model": name, "input": TEXTS, **fields})
    return [each["embedding"] for each in reply.json()["data"]]


def encode(server, name, rows=TEXTS, **fields):
    return server.post("/encode", {"model": name, "inputs": rows, **fields}).json()["codes"]


@pytest.mark.parametrize("name", ["text", "nested", "bits"])
def test_embeddings_are_unquantised_for_documents_and_queries(server, folders, name):
    model = Model.load(folders[name])
    assert not np.allclose(unquantised(model), model.encode(TEXTS), atol=1e-3)
    np.testing.assert_allclose(embeddings(server, name), unquantised(model), atol=1e-5)
    found = embeddings(server, name, input_type="query")
    np.testing.assert_allclose(found, unquantised(model, is_query=True), atol=1e-5)


def test_fewer_dimensions_are_the_first_values(server, folders):
    expected = unquantised(Model.load(folders["nested"]))[:, :4]
    np.testing.assert_allclose(embeddings(server, "nested", dimensions=4), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["categories", "queues"])
def test_a_categorical_or_labelled_model_gives_its_codes_as_embeddings(server, folders, name):
    np.testing.assert_allclose(embeddings(server, name), Model.load(folders[name]).encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize("name", ["text", "nested", "bits", "categories", "neighbours"])
def test_encode_gives_a_query_as_python_does_and_a_document_as_its_code(server, folders, name):
    model = Model.load(folders[name])
    rows, size = clusters(5)[0].tolist() if name == "neighbours" else TEXTS, model.code.widths[0]
    found = encode(server, name, rows, input_type="query", bytes=size)
    np.testing.assert_allclose(found, model.queries(rows, bytes=size), atol=1e-5)
    np.testing.assert_allclose(encode(server, name, rows), model.encode(rows), atol=1e-5)


def test_a_labelled_model_takes_no_notice_of_the_input_type(server):
    assert encode(server, "queues", input_type="query") == encode(server, "queues")


def test_only_the_float_code_of_a_query_is_unquantised(server, neighbours):
    model, rows = Model.load(neighbours), clusters(5)[0]
    reply = infer(server, "neighbours", tensor("inputs", rows.tolist()), parameters={"input_type": "query"})
    found = outputs(reply)
    np.testing.assert_allclose(found["codes"], model.queries(rows), atol=1e-5)
    np.testing.assert_array_equal(found["packed"], model.encode(rows, format="packed"))
    np.testing.assert_allclose(found["predictions"], model.predict(rows).predictions, atol=1e-5)
