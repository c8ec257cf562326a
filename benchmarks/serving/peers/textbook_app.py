"""FastAPI as tutorials write it: a sync route, with pydantic lists in and out."""

import uvicorn
from encoder import PORT, Encoder
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()
encoder = Encoder()


class Request(BaseModel):
    inputs: list[list[float]]


class Reply(BaseModel):
    codes: list[list[float]]


@app.post("/encode")
def encode(request: Request) -> Reply:
    return Reply(codes=encoder(request.inputs).tolist())


uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
