"""fastembed behind FastAPI. The setting says whether the route runs on the event loop or on a thread."""

import os

import orjson
import uvicorn
from encoder import PORT, SETTING
from fastapi import FastAPI, Response
from fastembed import TextEmbedding
from pydantic import BaseModel

app = FastAPI()
model = TextEmbedding(
    "sentence-transformers/all-MiniLM-L6-v2", threads=1, specific_model_path=os.environ["BENCHMARK_MODEL"]
)


class Request(BaseModel):
    input: list[str]


def embed(request: Request) -> Response:
    data = [{"embedding": vector} for vector in model.embed(request.input)]
    return Response(orjson.dumps({"data": data}, option=orjson.OPT_SERIALIZE_NUMPY))


async def embed_on_loop(request: Request) -> Response:
    return embed(request)


app.post("/v1/embeddings")(embed_on_loop if "async" in SETTING else embed)
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
