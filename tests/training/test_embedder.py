"""What training takes from an embedder's own settings, and which embedders it refuses."""

import json
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from dropneck import Model
from dropneck.errors import ExportError, OptionError
from dropneck_training import train
from dropneck_training.embedders.text import export_embedder
from tests.texts import embed, tickets

TEXTS = tickets(20, seed=1).body.tolist()


@pytest.fixture
def folder(embedder, tmp_path):
    return shutil.copytree(embedder, tmp_path / "copy")


def update(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def remove_weights(folder, part):
    weights = load_file(folder / "model.safetensors")
    kept = {name: weight.clone() for name, weight in weights.items() if part not in name}
    assert len(kept) < len(weights)
    save_file(kept, folder / "model.safetensors")


@pytest.fixture(scope="module")
def by_dot(embedder, trained, tmp_path_factory):
    """Its embedder compares by dot product, truncates its vectors, and has a model card."""
    folder = shutil.copytree(embedder, tmp_path_factory.mktemp("embedders") / "dot")
    update(folder / "config_sentence_transformers.json", similarity_fn_name="dot", truncate_dim=10)
    (folder / "README.md").write_text("---\nlicense: other\nlicense_name: house-rules\n---\n")
    prompts = {"prompt": "ticket: ", "query_prompt": "find a ticket: "}
    return folder, trained("dot", TEXTS * 2, task="similarity", bytes=2, embedder=str(folder), **prompts)


def test_truncation_and_both_prompts_give_the_librarys_vectors(by_dot):
    library, model = SentenceTransformer(str(by_dot[0])), Model.load(by_dot[1])
    (documents,) = model.preprocessor.pieces(model.inputs.read(TEXTS), [])
    assert documents.shape == (len(TEXTS), 10)
    np.testing.assert_allclose(documents, library.encode_document(TEXTS, prompt="ticket: "), atol=1e-5)
    expected = library.encode_query(TEXTS, prompt="find a ticket: ")
    np.testing.assert_allclose(model.queries(TEXTS), expected, atol=1e-5)


def test_codebooks_keep_the_embedders_distance_unless_another_is_named(by_dot):
    texts = tickets(100).body
    assert Model.load(by_dot[1]).code.distance == "dot"
    assert train(texts, like=by_dot[1]).code.distance == "dot"
    assert train(texts, like=by_dot[1], distance="l2").code.distance == "l2"


def test_like_keeps_the_query_prompt(by_dot):
    assert train(TEXTS, like=by_dot[1]).info.embedder.query_prompt == "find a ticket: "
    with pytest.raises(OptionError, match="name --embedder to change them"):
        train(TEXTS, like=by_dot[1], query_prompt="find: ")


def test_inspect_shows_the_licence_and_the_prompts(cli, by_dot):
    said = cli("inspect", by_dot[1])
    assert "revision unknown, licence house-rules" in said
    assert "after the prompt 'ticket: '; a query gets the prompt 'find a ticket: '" in said
    described = json.loads(cli("inspect", by_dot[1], "--json"))["embedder"]
    assert (described["revision"], described["licence"]) == (None, "house-rules")


@pytest.mark.parametrize("part", ["intermediate", "embeddings.LayerNorm.bias"])
def test_an_embedder_that_lacks_weights_is_refused(folder, part):
    update(folder / "config.json", auto_map={"AutoModel": "mine.Model"})
    remove_weights(folder, part)
    with pytest.raises(OptionError, match=f"lacks . of its architecture's weights, such as '.*{part}"):
        export_embedder(str(folder), "body", None, for_search=False)


def test_unused_weights_and_a_broken_card_are_no_obstacle_and_unit_vectors_keep_cosine(folder, embedder):
    remove_weights(folder, "pooler")
    (folder / "README.md").write_text("---\nlicense: [\n---\n")
    update(folder / "config_sentence_transformers.json", similarity_fn_name="dot")
    frozen = export_embedder(str(folder), "body", None, for_search=False)
    found = embed(frozen, TEXTS)
    np.testing.assert_allclose(found, SentenceTransformer(str(embedder)).encode(TEXTS), atol=1e-5)
    assert (frozen.record.licence, frozen.record.distance) == (None, "cosine")


@pytest.mark.parametrize(("default", "other"), [("document", "queries"), ("query", "documents")])
def test_an_embedder_with_two_routes_is_refused_for_search(embedder, tmp_path, default, other):
    transformer, pooling, *_ = SentenceTransformer(str(embedder))
    router = modules.Router.for_query_document([modules.Dense(32, 8)], [modules.Dense(32, 8)], default)
    SentenceTransformer(modules=[transformer, pooling, router]).save(str(tmp_path), create_model_card=False)
    with pytest.raises(ExportError, match=f"other vectors for {other}"):
        export_embedder(str(tmp_path), "body", None, for_search=True)
