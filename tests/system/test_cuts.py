"""--speedup on a real embedder, and on small ones of the other architectures that it cuts."""

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer

from dropneck import Index
from dropneck.errors import DataWarning
from dropneck_training import train
from dropneck_training.embedders.architectures import as_transformer
from dropneck_training.embedders.padding import Padded
from dropneck_training.embedders.text import export_embedder
from dropneck_training.features.text_cuts import Cut, exported
from tests.texts import CUTTABLE, features, tickets, write_embedder

NEW = tickets(120, seed=1)
TEXTS = [*NEW.body[:20], "late parcel " * 40, ""]


@pytest.mark.parametrize(
    "architecture", ["bert", "roberta", "xlm-roberta", "camembert", "distilbert", "mpnet"]
)
@torch.no_grad()
def test_our_network_is_the_librarys_and_exports_for_any_batch(architecture, tmp_path):
    frozen = export_embedder(str(write_embedder(tmp_path, architecture)), "body", None, False)
    ids = frozen.embedding.measure(np.array(TEXTS, object)[:, None])["ids"][:, 0]
    network = as_transformer(frozen.source, 32)
    states = SentenceTransformer(str(tmp_path)).encode(TEXTS, output_value="token_embeddings", batch_size=1)
    expected = torch.nn.functional.normalize(torch.stack([own.mean(dim=0) for own in states]))
    torch.testing.assert_close(network(*Padded.of(ids, 0)), expected, atol=2e-5, rtol=0)
    served = exported(Cut("uncut", network.served(), None), frozen).embedding
    np.testing.assert_allclose(served.embed(ids), expected, atol=2e-5)
    np.testing.assert_array_equal(served.embed(ids), [served.embed(own)[0] for own in ids[:, None]])


def test_a_cut_for_search_keeps_neighbours_and_learns_the_query_prompt(tmp_path):
    stored, folder = tickets(400), str(write_embedder(tmp_path, **CUTTABLE))
    model = train(stored.body, task="similarity", bytes=8, embedder=folder, speedup=2)
    assert model.manifest.training.contests["text"].chosen.test_score > 0.6
    index = Index(model)
    index.add(model.encode(stored.body, format="packed"))
    found = index.search(NEW.body.tolist(), k=3).ids
    assert (stored.queue.to_numpy()[found] == NEW.queue.to_numpy()[:, None]).mean() > 0.6


def test_the_default_embedder_is_cut_to_a_small_folder_that_knows_strangers():
    model = train(tickets(600), text="body", target="queue", bytes=2, speedup=10)
    assert sum(map(model.files.size, model.files)) < 15e6
    assert (model.predict(NEW.body).predictions == NEW.queue).mean() > 0.95
    np.testing.assert_array_equal(features(model, TEXTS), [features(model, [each])[0] for each in TEXTS])
    with pytest.warns(DataWarning, match="unfamiliar_row"):
        model.predict(["The volcano erupted in the spring of 1815, and the summer never came."])
