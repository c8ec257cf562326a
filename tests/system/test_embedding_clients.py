"""OpenAI's embeddings API through LangChain's and LlamaIndex's own clients, at the default limits."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dropneck import Model
from tests.server.process import eventually, serving
from tests.texts import tickets, write_embedder

KEY = "a-long-secret"
SCRIPT = Path(__file__).with_name("embedding_client.py")
TOKENS = 512
"""What the embedder reads of a text. Few real embedders read more."""
# The clients get no other variable, and so no key, proxy or tracing address from the developer's shell.
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "DO_NOT_TRACK": "1"}

pytestmark = pytest.mark.filterwarnings("ignore:text_cut")


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    from sentence_transformers import SentenceTransformer

    embedder = str(write_embedder(tmp_path_factory.mktemp("embedders") / "long"))
    library = SentenceTransformer(embedder)
    library.max_seq_length = TOKENS
    library.save(embedder, create_model_card=False)
    return trained("search", tickets().body.tolist(), task="similarity", embedder=embedder, bytes=4)


@pytest.fixture
def server(folder):
    with serving(folder, DROPNECK_API_KEY=KEY) as server:
        server.client.headers["authorization"] = f"Bearer {KEY}"
        yield server


def documents(count, characters):
    sentences, random = tickets(2000).body.to_numpy(), np.random.default_rng(0)
    return [". ".join(random.choice(sentences, characters // 20))[:characters].strip() for _ in range(count)]


def embed_and_search(python, server, folder, client, texts):
    """Check the client's vectors against the model's, and return the texts that it sent."""
    query = "late parcel"
    order = {"client": client, "url": f"{server.url}/v1", "key": KEY, "model": "search"}
    message = json.dumps({**order, "texts": [*texts, query], "query": query})
    output = subprocess.check_output([python, SCRIPT], input=message, text=True, env=NO_TELEMETRY)
    result, model = json.loads(output.splitlines()[-1]), Model.load(folder)
    plan = model.plan("float", for_float_store=True)
    (expected,) = model.run_all(plan, model.preprocessor.pieces(model.inputs.read(result["texts"]), []))
    np.testing.assert_allclose(result["vectors"], expected, atol=1e-5)
    np.testing.assert_allclose(result["query"], expected[-1], atol=1e-5)
    assert result["found"] == query
    return result["texts"]


def test_langchain_sends_a_thousand_of_its_splitters_chunks_at_once(clients_python, server, folder):
    chunks = embed_and_search(clients_python, server, folder, "langchain", documents(21, 200_000))
    assert 1000 < len(chunks) < 2000
    assert (
        np.median([len(chunk.split()) for chunk in chunks])
        > TOKENS
        == Model.load(folder).info.embedder.max_tokens
    )
    # There are two requests for the chunks, and two for the query.
    eventually(lambda: server.metric("dropneck_requests_total", route="/v1/embeddings", status="200") == 4)


def test_llama_index_builds_an_index_and_searches_it(clients_python, server, folder):
    assert len(embed_and_search(clients_python, server, folder, "llama_index", documents(200, 4000))) == 201
