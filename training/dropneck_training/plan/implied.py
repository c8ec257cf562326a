"""The options that the form of the data implies: a folder of pictures, or a list of texts or of pictures."""

import os
from collections.abc import Mapping
from typing import Any

from dropneck.io.folders import LABEL, PICTURE, holds_pictures
from dropneck.model.pictures import is_image


def with_implied(data: Any, has_labels: bool, options: Mapping[str, Any]) -> dict[str, Any]:
    """Add the implied options, unless the user gave their own. `has_labels` means separate labels."""
    kind, implied = PICTURE if holds_pictures(data) else kind_of_list(data), dict[str, Any]()
    if kind and not any(map(options.get, ("text", "picture", "like", "extend"))):
        implied[kind] = kind
    has_target = has_labels or any(map(options.get, ("target", "labels", "like")))
    if holds_pictures(data) and not has_target and options.get("task") != "similarity":
        implied["target"] = LABEL
    return {**options, **implied}


def kind_of_list(data: Any) -> str | None:
    """`text` or `picture`, if it is a list, an array or a Series of those. Any `str` counts as a text."""
    if isinstance(data, str | os.PathLike):
        return None
    if not (isinstance(data, list | tuple) or getattr(data, "ndim", None) == 1):
        from dropneck.io.frames import named_series

        data = series[1].to_pylist() if (series := named_series(data)) else ()
    for cell in data:
        if isinstance(cell, str | bytes | os.PathLike) or is_image(cell):
            return "text" if isinstance(cell, str) else PICTURE
    return None
