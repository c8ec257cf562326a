"""The base of everything that a manifest stores."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable, finite, and without unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self, **changes: Any) -> Self:
        """A checked copy with other fields. Unlike `model_copy`, it carries no cached property over."""
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)


def is_none(value: object) -> bool:
    """For `exclude_if`, so that an optional field is not stored while it is unused."""
    return value is None
