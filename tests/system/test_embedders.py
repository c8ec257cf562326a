"""Real embedders from the Hugging Face hub, and tiny ones of other architectures, against their library."""

import re

import numpy as np
import onnx
import pytest
from sentence_transformers import SentenceTransformer

from dropneck_training.embedders.text import export_embedder
from tests.texts import embed, tickets, write_embedder

TEXTS = [
    *tickets(20).body,
    "",
    "Ça va ? Привет, 世界 🙂 [SEP] <pad>",
    "Parcel 👍",
    "The parcel came late. " * 200,
]
TINY = {
    "roberta": {},
    "mpnet": {},
    "modernbert": {"pooling": "cls", "num_hidden_layers": 2, "local_attention": 8},
    "qwen3": {"pooling": "lasttoken", "num_key_value_heads": 1, "head_dim": 16},
}


def check(name, prompt=None, query_prompt=None):
    frozen = export_embedder(name, "body", prompt, True, query_prompt)
    found, texts = embed(frozen, TEXTS), np.array(TEXTS, object)[:, None]
    notices = frozen.embedding.notices(frozen.embedding.measure(texts))
    assert {each.code for each in notices} == {"text_cut", "empty_text", "unknown_tokens"}
    library = SentenceTransformer(name, device="cpu")
    np.testing.assert_allclose(found, library.encode_document(TEXTS, prompt=prompt, batch_size=1), atol=2e-5)
    queries = frozen.embedding.prepare(frozen.embedding.measure(texts, is_query=True), is_query=True)
    expected = library.encode_query(TEXTS, prompt=query_prompt, batch_size=1)
    np.testing.assert_allclose(queries, expected, atol=2e-5)
    np.testing.assert_array_equal(found, [embed(frozen, [text])[0] for text in TEXTS])
    graph = onnx.load_from_string(frozen.files["embedder.onnx"]).graph
    assert sum(node.op_type == "MatMul" for node in graph.node) >= 4, "the dense layers run text by text"
    return frozen.record


@pytest.mark.parametrize(
    ("name", "prompts", "licence"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", (), "apache-2.0"),
        ("intfloat/e5-small-v2", ("passage: ", "query: "), "mit"),
    ],
)
def test_a_real_embedder_gives_its_own_vectors_in_any_batch(name, prompts, licence):
    record = check(name, *prompts)
    assert re.fullmatch("[0-9a-f]{40}", record.revision)
    assert record.licence == licence


@pytest.mark.parametrize("architecture", TINY)
def test_other_architectures_do_too(architecture, tmp_path):
    check(str(write_embedder(tmp_path, architecture, **TINY[architecture])))
