"""KServe's V1 protocol, its fastest over HTTP: it parses JSON with orjson and passes other bodies through."""

import kserve
import uvicorn
from encoder import PORT, Encoder


class LoopbackConfig(uvicorn.Config):
    """KServe has no option for the host, and would listen on every interface."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **{**options, "host": "127.0.0.1", "access_log": False})


class Model(kserve.Model):
    def __init__(self):
        super().__init__("encoder")
        self.encoder = Encoder()
        self.ready = True

    async def predict(self, payload, headers=None, response_headers=None):
        if isinstance(payload, bytes):
            return self.encoder(self.encoder.from_bytes(payload)).tobytes()
        return {"codes": self.encoder(payload["inputs"]).tolist()}


uvicorn.Config = LoopbackConfig
kserve.ModelServer(http_port=PORT, enable_grpc=False, enable_latency_logging=False).start([Model()])
