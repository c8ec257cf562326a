"""Made-up tickets, and tiny sentence-transformers models with random weights, which need no download."""

import numpy as np
import pandas as pd

QUEUES = {
    "billing": ["invoice", "refund", "charge", "price", "card", "receipt"],
    "delivery": ["parcel", "late", "courier", "address", "tracking", "box"],
    "login": ["password", "locked", "account", "code", "reset", "username"],
}
FILLERS = ["my", "the", "please", "help", "is", "a", "with", "today", "why", "again"]
MAX_TOKENS = 24
PROMPTS = {"query": "find: ", "document": "this is a ticket: "}
CUTTABLE = {"hidden_size": 128, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 512}
"""Settings for an embedder that is slow enough for --speedup 2 to leave some of its transformer."""


def tickets(rows=300, seed=0):
    random = np.random.default_rng(seed)
    queues = random.choice(list(QUEUES), rows)
    words = (
        [*random.choice(QUEUES[queue], 3), *random.choice(FILLERS, random.integers(1, 6))] for queue in queues
    )
    bodies = [" ".join(random.permutation(each)).capitalize() for each in words]
    return pd.DataFrame({"number": np.arange(rows), "body": bodies, "queue": queues})


def features(model, texts, is_query=False):
    """What a text model's encoder reads: the embedder's vector, and then any word scores."""
    return np.concatenate([*model.preprocessor.pieces(model.inputs.read(texts), [], is_query)])


def embed(frozen, texts):
    return frozen.embed(frozen.embedding.measure(np.array(texts, object)[:, None])["ids"][:, 0], "")


def write_embedder(folder, architecture="bert", pooling="mean", **settings):
    """It has prompts that its pooling leaves out, and a dense layer."""
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "find", "this", "ticket", ":", *FILLERS]
    words += [word for own in QUEUES.values() for word in own]
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(words), initializer_range=0.1, pad_token_id=0, **sizes | settings
    )
    model = transformers.AutoModel.from_config(config)
    torch.nn.init.normal_(model.get_input_embeddings().weight)  # so that words count for more than places
    model.save_pretrained(folder)
    transformers.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(folder)
    stages = [
        modules.Transformer(str(folder), max_seq_length=MAX_TOKENS),
        modules.Pooling(config.hidden_size, pooling, include_prompt=False),
        modules.Dense(config.hidden_size, 24),
        modules.Normalize(),
    ]
    SentenceTransformer(modules=stages, prompts=PROMPTS).save(str(folder), create_model_card=False)
    return folder
