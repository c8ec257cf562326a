"""The embedders that are cut from the whole one for a speed, each tuned and judged."""

import pickle
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from dropneck.errors import ExportError
from dropneck.model.columns import TextColumn
from dropneck.model.embedder import TokenIds
from dropneck.model.folder import EMBEDDER
from dropneck_training.compute import in_parallel
from dropneck_training.embedders.architectures import as_transformer
from dropneck_training.embedders.frozen import FrozenText
from dropneck_training.embedders.int8 import with_int8_table
from dropneck_training.embedders.padding import embedded
from dropneck_training.embedders.text import graph_of
from dropneck_training.embedders.transformer import Transformer
from dropneck_training.features.judging import Judge, Judgement, Vectors
from dropneck_training.progress import report_progress
from dropneck_training.pruning.cost import allowance, token_cost, width_for
from dropneck_training.pruning.distillation import TextDistillation
from dropneck_training.pruning.gates import cut_by_gates
from dropneck_training.pruning.made_up import made_up_texts
from dropneck_training.pruning.simple import first_layers, no_transformer
from dropneck_training.pruning.tuning import tuned

_LEAST_COSINE = 0.995  # between torch and the graph, whose table is rounded
_QUERY_STEP = 3  # where queries have a prompt of their own, every third text is also learned as a query


class Cut(NamedTuple):
    name: str
    network: Transformer
    """The network in its form for inference."""
    judgement: Judgement


def cuts_for(
    speedup: float, embedder: FrozenText, texts: Vectors, judge: Judge, of_whole: Judgement
) -> list[Cut]:
    """Prune the embedder for this speedup in several ways. `texts` is (rows, columns) of token ids.

    If no transformer is quick enough, only the mean of the tokens is tried.
    """
    device = judge.data.device
    whole = as_transformer(embedder.source, judge.whole.train.shape[1] // texts.train.shape[1]).to(device)
    examples = _distillation_for(embedder, whole, texts.train, judge, of_whole)
    cost = allowance(whole, examples.length, speedup)
    dims, share = width_for(whole, examples.length, cost), cost / float(token_cost(whole, examples.length))
    networks = {"no transformer": no_transformer(whole, dims)}
    if (simple := first_layers(whole, examples.length, cost, dims)).layers:
        networks = {"gates": cut_by_gates(whole, examples, cost, dims), "first layers": simple, **networks}

    def finished(name: str) -> bytes:
        network = tuned(networks[name], examples, share).served()
        unpooled = embedder.record.prompt.unpooled
        vectors = Vectors(
            *(
                embedded(network, side.ravel(), unpooled, str(device)).numpy().reshape(len(side), -1)
                for side in texts
            )
        )
        # A forked process cannot hand back tensors as they are.
        return pickle.dumps(Cut(name, network.cpu(), judge(vectors)))

    return list(map(pickle.loads, in_parallel([partial(finished, name) for name in networks], device)))


def exported(cut: Cut, whole: FrozenText) -> FrozenText:
    report_progress("Exporting the cut embedder", 0)
    graph = with_int8_table(graph_of(cut.network, whole.record.max_tokens)).SerializeToString()
    frozen = replace(whole, source=None).with_files({EMBEDDER: graph})
    example = frozen.embedding.measure(np.array([[TextColumn.example]], object))["ids"][:, 0]
    (vector,) = frozen.embedding.embed(example)
    (expected,) = embedded(cut.network, example, whole.record.prompt.unpooled, "cpu").numpy()
    if vector @ expected < _LEAST_COSINE:
        raise ExportError("onnxruntime and torch disagree on the cut embedder; nothing was written")
    return frozen.expecting(vector)


def _distillation_for(
    embedder: FrozenText, whole: Transformer, texts: TokenIds, judge: Judge, of_whole: Judgement
) -> TextDistillation:
    data, record, rows = judge.data, embedder.record, np.flatnonzero(~judge.validates)
    real, places = texts[rows].ravel(), np.arange(texts.size).reshape(texts.shape)[rows].ravel()
    more = [(made_up_texts(real, whole.table, data.seed), False)]
    if record.query_prompt != record.prompt and not data.heads:
        strings = data.split.own_cells("text")[rows[::_QUERY_STEP]]
        more.append((embedder.embedding.measure(strings, is_query=True)["ids"][:, 0], True))
    every, vectors = [real], [judge.whole.train[rows].reshape(len(real), -1)]
    unpooled = [record.prompt.unpooled] * len(real)
    for own, is_query in more:
        if len(own):
            every.append(own)
            vectors.append(embedder.embed(own, "Embedding made-up texts", str(data.device), is_query))
            unpooled += [record.prompt_for(is_query).unpooled] * len(own)
    return TextDistillation(
        functional.normalize(torch.from_numpy(np.concatenate(vectors))).to(data.device),
        torch.from_numpy(np.pad(places, (0, len(unpooled) - len(real)), constant_values=-1)),
        judge.label_loss(of_whole, texts.shape[1]),
        np.concatenate(every),
        torch.tensor(unpooled),
    )
