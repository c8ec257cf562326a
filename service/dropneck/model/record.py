"""The base of everything that a manifest stores."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable, finite, and without unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
