"""MLServer, with inference in the server's own process, which is its fastest on one core."""

import asyncio
import os

import uvloop
from encoder import BATCHES, PORT, Encoder
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Model(MLModel):
    async def load(self):
        self.encoder = Encoder()
        return True

    async def predict(self, payload):
        codes = self.encoder(NumpyCodec.decode_input(payload.inputs[0]))
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("codes", codes)])


async def main():
    settings = Settings(
        host="127.0.0.1",
        http_port=PORT,
        grpc_port=0,
        metrics_endpoint=None,
        metrics_dir=os.environ["BENCHMARK_SCRATCH"],
        parallel_workers=0,
        debug=False,
        gzip_enabled=False,
    )
    batching = {"max_batch_size": 32, "max_batch_time": 0.001} if BATCHES else {}
    await MLServer(settings).start([ModelSettings(name="encoder", implementation=Model, **batching)])


if __name__ == "__main__":
    uvloop.install()
    asyncio.run(main())
