"""OpenAI's embeddings API: `/v1/embeddings` gives a text model's float codes, unquantised for search."""

import base64
from functools import partial
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from dropneck.engine.repository import Repository
from dropneck.engine.scheduler import Result
from dropneck.engine.served import ServedModel
from dropneck.errors import OptionError, RowError
from dropneck.http import json_text
from dropneck.http.inference import Inference, InputType
from dropneck.http.reply import Reply, json_reply
from dropneck.http.request import Body, Request
from dropneck.model import Runtime
from dropneck.model.codes import Code, choice
from dropneck.model.inputs.text import token_count

PATH = "/v1/embeddings"

_TOKEN_IDS = (
    "`input` is a text or a list of texts; token ids belong to another tokeniser "
    "(in LangChain, set check_embedding_ctx_length=False)"
)


class EmbeddingOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    model: Annotated[str, Meta(description="The name of a model that takes text.")]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int | None, Meta(description="The values in one of a nested code's widths.")] = None
    user: Annotated[str | None, Meta(description="Ignored.")] = None
    input_type: InputType = None
    model_id: Annotated[str | None, Meta(description="Answer only with this very model.")] = None


class _Body(EmbeddingOptions, frozen=True, kw_only=True):
    input: msgspec.Raw


_decode_body = msgspec.json.Decoder(_Body).decode


def takes_text(model: ServedModel) -> bool:
    """Whether a row is one text and nothing else, which is all that this API can send."""
    inputs = model.runtime.inputs
    return inputs.text_embedder is not None and len(inputs.names) == 1


def read(repository: Repository, request: Request, body: Body) -> Inference:
    try:
        message = json_text.decode(_decode_body, json_text.admitted(body))
    except msgspec.ValidationError as error:
        raise OptionError(f"this is not an embeddings request: {str(error)[:200]}") from None
    model = repository.find(message.model, message.model_id)
    request.model, runtime = model, model.runtime
    if not takes_text(model):
        raise OptionError(f"the model {model.name!r} takes no text; send its rows to /encode")
    size = _bytes_for(runtime.code, message.dimensions)
    plan = runtime.plan("float", bytes=size, is_query=message.input_type == "query", for_float_store=True)
    is_base64 = message.encoding_format == "base64"
    texts = runtime.inputs.read(_texts(request, message.input))
    return Inference(model, plan, texts, None, partial(_write, runtime, is_base64), is_binary=False)


def _texts(request: Request, given: msgspec.Raw) -> list[str]:
    parts = json_text.split(given)
    parts = parts if isinstance(parts, list) else [given]
    request.admit_rows(len(parts))
    texts = [json_text.decode_cells(part, ()) for part in parts]
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise RowError(_TOKEN_IDS, row)
    return texts


def _bytes_for(code: Code, dimensions: int | None) -> int | None:
    widths = {code.dims_at(width): width for width in code.widths}
    if dimensions not in (None, *widths):
        raise OptionError(f"`dimensions` is {choice(list(widths))} for this model")
    return widths.get(dimensions or 0)


def _write(runtime: Runtime, is_base64: bool, result: Result) -> Reply:
    codes = result.outputs[0]
    vectors = (base64.b64encode(code.astype("<f4").data).decode() for code in codes) if is_base64 else codes
    tokens = token_count(result.rows)
    content: dict[str, object] = {
        "object": "list",
        "data": [{"object": "embedding", "index": at, "embedding": each} for at, each in enumerate(vectors)],
        "model": runtime.name,
        "model_id": runtime.model_id,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
    if result.notices:
        content["warnings"] = [notice.model_dump() for notice in result.notices]
    return json_reply(content)
