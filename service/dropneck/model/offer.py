"""What a server tells a client, so that the client can read rows and split its work by itself."""

from pydantic import ConfigDict, Field, JsonValue

from dropneck.model.record import Record


class RequestLimits(Record):
    model_config = ConfigDict(extra="ignore")

    rows: int
    tokens: int
    body_bytes: int
    reply_bytes: int


class Offer(Record):
    model_config = ConfigDict(extra="ignore")

    name: str
    device: str
    limits: RequestLimits
    manifest: dict[str, JsonValue] = Field(description="In the current format, without the training options.")
