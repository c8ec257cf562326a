"""The weights of a BERT-like sentence-transformers model, as a `Transformer`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dropneck.errors import OptionError
from dropneck_training.embedders.transformer import (
    Attention,
    FeedForward,
    Norm,
    Sublayer,
    Transformer,
    linear,
    query_key_value,
)


class _Names(NamedTuple):
    """Where an architecture keeps its layers, and each layer its modules."""

    layers: str
    query_key_value: tuple[str, str, str]
    after_attention: tuple[str, str]
    """The dense layer and the normalisation."""
    feed_forward: tuple[str, str, str]
    """Two dense layers and the normalisation."""


_BERT = _Names(
    "encoder.layer",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    ("attention.output.dense", "attention.output.LayerNorm"),
    ("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_NAMES = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert"), _BERT),
    "distilbert": _Names(
        "transformer.layer",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        ("attention.out_lin", "sa_layer_norm"),
        ("ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
    "mpnet": _BERT._replace(
        query_key_value=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        after_attention=("attention.attn.o", "attention.LayerNorm"),
    ),
}


def why_not_cuttable(model: Any) -> str | None:
    config = model[0].auto_model.config
    if config.model_type not in _NAMES:
        return f"its architecture is {config.model_type}, and not one of {', '.join(_NAMES)}"
    activation = getattr(config, "hidden_act", None) or config.activation
    if not str(activation).startswith("gelu"):
        return f"its activation is {activation}, and not gelu"
    return None


def check_cuttable(name: str, model: Any) -> None:
    if cause := why_not_cuttable(model):
        raise OptionError(f"--speedup cuts BERT-like embedders, and cannot cut {name!r}: {cause}")


@torch.no_grad()
def as_transformer(model: Any, outputs: int) -> Transformer:
    """Copy the model's weights into a `Transformer` with mean pooling and vectors of width `outputs`."""
    bert, tokens = model[0].auto_model, model.max_seq_length
    names, embeddings = _NAMES[bert.config.model_type], bert.embeddings
    first = getattr(embeddings, "padding_idx", -1) + 1  # RoBERTa and MPNet count positions from there
    positions = embeddings.position_embeddings.weight[first : first + tokens]
    if types := getattr(embeddings, "token_type_embeddings", None):
        positions = positions + types.weight[0]
    by_distance = None
    if bert.config.model_type == "mpnet":
        buckets = bert.encoder.relative_position_bucket(torch.arange(1 - tokens, tokens))
        by_distance = bert.encoder.relative_attention_bias(buckets).T
    sublayers: list[Sublayer] = []
    for layer in bert.get_submodule(names.layers):
        sublayers.append(_attention(layer, names, bert.config.num_attention_heads, by_distance))
        widen, narrow, norm = map(layer.get_submodule, names.feed_forward)
        sublayers.append(FeedForward(_linear(widen), _linear(narrow), _norm(norm), widen.out_features))
    table = embeddings.word_embeddings.weight
    return Transformer(table, positions, _norm(embeddings.LayerNorm), sublayers, outputs)


def _attention(layer: Any, names: _Names, heads: int, by_distance: Tensor | None) -> Attention:
    query, key, value = map(layer.get_submodule, names.query_key_value)
    first = query_key_value(query, key, value, heads=heads)
    second, norm = map(layer.get_submodule, names.after_attention)
    return Attention(first, _linear(second), _norm(norm), heads, by_distance)


def _linear(layer: nn.Linear) -> nn.Linear:
    return linear(layer.weight, layer.bias)


def _norm(layer: nn.LayerNorm) -> Norm:
    return Norm(layer.weight, layer.bias, layer.eps)
