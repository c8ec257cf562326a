"""LitServe, given the raw body so that orjson can parse it."""

from typing import Annotated

import litserve
import numpy as np
import orjson
from encoder import BATCHES, PORT, Encoder
from fastapi import Body, Response

RawBody = Annotated[bytes, Body(media_type="application/octet-stream")]


class JsonApi(litserve.LitAPI):
    def setup(self, device):
        self.encoder = Encoder()

    def decode_request(self, request: RawBody):
        return np.array(orjson.loads(request)["inputs"], np.float32)

    def batch(self, inputs):
        return inputs

    def predict(self, rows):
        return self.encoder.each(rows) if BATCHES else self.encoder(rows)

    def encode_response(self, codes) -> Response:
        return Response(orjson.dumps({"codes": codes}, option=orjson.OPT_SERIALIZE_NUMPY))


class BinaryApi(JsonApi):
    def decode_request(self, request: RawBody):
        return self.encoder.from_bytes(request)

    def encode_response(self, codes) -> Response:
        return Response(codes.tobytes())


if __name__ == "__main__":
    batching = {"max_batch_size": 16, "batch_timeout": 0.001} if BATCHES else {}
    apis = [JsonApi(api_path="/encode", **batching), BinaryApi(api_path="/binary", **batching)]
    server = litserve.LitServer(apis, accelerator="cpu", fast_queue=BATCHES)
    server.run(host="127.0.0.1", port=PORT, log_level="error", generate_client_file=False)
