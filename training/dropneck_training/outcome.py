"""What either mode of training hands to the export."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import JsonValue

from dropneck_training.export.graphs import Networks


@dataclass(frozen=True, kw_only=True)
class Outcome:
    networks: Networks
    rows: int
    """How many training rows were used: fewer than there are, when they would not fit in memory."""
    notes: tuple[str, ...] = ()
    facts: Mapping[str, JsonValue] = field(default_factory=dict)
    """For the manifest's `training` field."""
