"""From the hub or a folder to a `FrozenText`, which must give sentence-transformers' own vectors."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from dropneck.errors import DropneckError, ExportError, OptionError, first_line
from dropneck.model.codes import Distance
from dropneck.model.columns import TextColumn
from dropneck.model.embedder import Prompt, TextEmbedder
from dropneck.model.folder import EMBEDDER, TOKENIZER, digest
from dropneck.model.inputs import Array
from dropneck_training.embedders import hub
from dropneck_training.embedders.architectures import check_cuttable
from dropneck_training.embedders.frozen import FrozenText
from dropneck_training.embedders.packing import packed
from dropneck_training.embedders.padding import Whole
from dropneck_training.graphs.builder import EMBEDDER_OPSET
from dropneck_training.progress import report_progress
from dropneck_training.tracing import trace

MAX_TOKENS = 2048
"""Attention takes memory by the square of the length: 200 MB for 12 heads here, and 3 GB at 8,192."""

_DOCUMENT_PROMPTS = ("document", "passage", "corpus")
_DISTANCES: dict[str, Distance] = {"cosine": "cosine", "dot": "dot", "euclidean": "l2", "manhattan": "l2"}
_PROBES = ("", "Où est ma carte ? 我的卡 🙂", "My card has NOT arrived,\nand I ordered it 2 weeks ago.")


def export_embedder(
    name: str,
    column: str,
    prompt: str | None,
    for_search: bool,
    query_prompt: str | None = None,
    *,
    revision: str | None = None,
    will_be_cut: bool = False,
) -> FrozenText:
    """Load a sentence-transformers model, export it to ONNX, and check the result.

    For search, rows get the model's prompt for documents, and otherwise its default prompt. `prompt` replaces
    the prompts of both rows and queries, and `query_prompt` that of queries.
    """
    report_progress("Loading the embedder", 0)
    with hub.quiet_libraries():
        model = _load(name, revision)
        if will_be_cut:
            check_cuttable(name, model)
        hub.check_weights(name, model[0].auto_model, lambda: _example_vector(model))
        report_progress("Exporting the embedder", 0)
        try:
            graph = graph_of(Whole(model), model.max_seq_length).SerializeToString()
        except Exception as error:  # the exporter runs the model's layers, which may raise anything
            raise ExportError(
                f"torch cannot export the embedder {name!r} to ONNX: {first_line(error.__cause__ or error)}"
            ) from error
        files = {EMBEDDER: graph, TOKENIZER: _tokenizer_file(model)}
        for_rows, for_queries = _prompts(model, for_search) if prompt is None else (prompt, prompt)
        origin = model.model_card_data
        record = TextEmbedder(
            name=hub.public_name(name),
            revision=origin.base_model_revision,
            licence=hub.licence_of(origin.base_model or name, origin.base_model_revision),
            distance=_distance(model),
            max_tokens=model.max_seq_length,
            closing_tokens=_closing_tokens(model),
            prompt=_prompt(model, for_rows),
            query_prompt=_prompt(model, for_queries if query_prompt is None else query_prompt),
            files={file: digest(content) for file, content in files.items()},
            self_test=(),
        )
        return _checked(FrozenText(column, record, files, model), for_search)


def graph_of(network: nn.Module, max_tokens: int) -> onnx.ModelProto:
    """The served graph of a network that takes padded texts."""
    lengths = torch.tensor([[5], [3]])
    is_real = torch.arange(5) < lengths
    example = torch.arange(4, 14, dtype=torch.int32).view(2, 5), is_real, is_real.clone()
    return packed(trace(network, example, 2, EMBEDDER_OPSET), max_tokens)


def _load(name: str, revision: str | None) -> Any:
    from sentence_transformers import SentenceTransformer

    # Eager attention also overrules a configuration that asks for a kernel from the hub.
    settings = {"dtype": torch.float32, "attn_implementation": "eager"}
    with hub.loading(name, "a sentence-transformers folder or a model on the Hugging Face hub"):
        model = SentenceTransformer(
            name,
            device="cpu",
            revision=revision,
            trust_remote_code=False,
            local_files_only=Path(name).is_dir(),  # or the folder's name is looked up on the hub
            model_kwargs=settings,
        )
    if not (hasattr(model[0], "auto_model") and hasattr(model.tokenizer, "backend_tokenizer")):
        raise OptionError(f"the embedder {name!r} is not a transformer with a fast tokeniser; choose another")
    model.max_seq_length = min(model.max_seq_length or MAX_TOKENS, MAX_TOKENS)
    return model.eval()


def _distance(model: Any) -> Distance:
    """The distance to compare by. Unit vectors get cosine, so that codebooks restore their length."""
    is_unit = np.isclose(np.linalg.norm(_example_vector(model)), 1)
    return "cosine" if is_unit else _DISTANCES[model.similarity_fn_name]


def _example_vector(model: Any) -> Array:
    return np.asarray(model.encode(TextColumn.example, show_progress_bar=False))


def _tokenizer_file(model: Any) -> bytes:
    """Serialise the tokeniser without truncation. The server truncates texts itself, so that it can warn."""
    tokenizer = model.tokenizer.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return str(tokenizer.to_str()).encode()


def _closing_tokens(model: Any) -> int:
    is_special = model.tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    return int(is_special[::-1].index(0))


def _prompts(model: Any, for_search: bool) -> tuple[str, str]:
    """The model's own prompts for rows and for queries."""
    usual = model.prompts.get(model.default_prompt_name) or ""
    if not for_search:
        return usual, usual
    for_documents = next(filter(None, map(model.prompts.get, _DOCUMENT_PROMPTS)), "")
    for_queries = model.prompts.get("query") or ""
    return (for_documents, for_queries) if for_documents or for_queries else (usual, usual)


def _prompt(model: Any, text: str) -> Prompt:
    is_pooled = all(getattr(stage, "include_prompt", True) for stage in model.modules())
    return Prompt(
        text=text, unpooled=0 if is_pooled else model.preprocess([""], prompt=text).get("prompt_length", 0)
    )


def _checked(frozen: FrozenText, for_search: bool) -> FrozenText:
    """Check that it agrees with the library on short, odd and overlong texts, and add its self-test."""
    record, model = frozen.record, frozen.source
    texts = [TextColumn.example, *_PROBES, " ".join(map(str, range(record.max_tokens)))]
    for_each_side = {"queries": model.encode_query, "documents": model.encode_document}
    for side, encode in (for_each_side if for_search else {"texts": model.encode}).items():
        is_query = side == "queries"
        prompt = record.prompt_for(is_query).text
        expected = encode(texts, prompt=prompt, batch_size=1, show_progress_bar=False)
        try:
            tokens = frozen.embedding.measure(np.array(texts, object)[:, None], is_query)
            found = frozen.embedding.prepare(tokens, is_query)
        except DropneckError as error:
            raise ExportError(f"the embedder {record.name!r} does not run as ONNX: {error}") from error
        if found.shape != expected.shape or not np.allclose(found, expected, atol=1e-3 * expected.std()):
            raise ExportError(
                f"as ONNX, the embedder {record.name!r} gives other vectors for {side} than "
                "sentence-transformers does, as it would if they had layers of their own; choose another"
            )
    return frozen.expecting(expected[0])
