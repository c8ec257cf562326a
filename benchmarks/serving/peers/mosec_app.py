"""mosec, with its own JSON or orjson in its place, and raw float32 for binary."""

import os

import numpy as np
import orjson
from encoder import BATCHES, PORT, SETTING, Encoder
from mosec import Server, Worker


class JsonWorker(Worker):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder()

    def deserialize(self, data):
        request = orjson.loads(data) if "orjson" in SETTING else super().deserialize(data)
        return np.array(request["inputs"], np.float32)

    def forward(self, data):
        return self.encoder.each(data) if BATCHES else self.encoder(data)

    def serialize(self, data):
        if "orjson" in SETTING:
            return orjson.dumps({"codes": data}, option=orjson.OPT_SERIALIZE_NUMPY)
        return super().serialize({"codes": data.tolist()})


class BinaryWorker(JsonWorker):
    resp_mime_type = "application/octet-stream"

    def deserialize(self, data):
        return self.encoder.from_bytes(data)

    def serialize(self, data):
        return data.tobytes()


if __name__ == "__main__":
    os.environ.update(MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(PORT), MOSEC_LOG_LEVEL="error")
    server = Server()
    batching = {"max_batch_size": 16, "max_wait_time": 1} if BATCHES else {}
    server.append_worker(JsonWorker, route="/encode", **batching)
    server.append_worker(BinaryWorker, route="/binary", **batching)
    server.run()
