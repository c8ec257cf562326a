"""BentoML, with async routes, and with its access log and metrics off."""

import os
import sys
from pathlib import Path

import bentoml
import numpy as np
from encoder import BATCHES, PORT, Encoder
from starlette.responses import Response


@bentoml.service(logging={"access": {"enabled": False}}, metrics={"enabled": False})
class Service:
    def __init__(self):
        self.encoder = Encoder()

    @bentoml.api(batchable=BATCHES, max_batch_size=256)
    async def encode(self, inputs: np.ndarray) -> np.ndarray:
        return self.encoder(inputs)

    @bentoml.api
    async def binary(self, body: Path, /) -> bytes:
        codes = self.encoder(self.encoder.from_bytes(body.read_bytes()))
        return Response(codes.tobytes(), media_type="application/octet-stream")


if __name__ == "__main__":
    where = ["--working-dir", str(Path(__file__).parent), "--host", "127.0.0.1", "--port", str(PORT)]
    os.execv(sys.executable, [sys.executable, "-m", "bentoml", "serve", "bentoml_app:Service", *where])
