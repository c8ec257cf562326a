"""Loading pretrained models quietly, and refusing those that are incomplete or bring code of their own."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from dropneck.errors import OptionError, first_line

_MAX_WEIGHTS = 500_000_000  # an ONNX file holds 2 GB


@contextmanager
def quiet_libraries() -> Iterator[None]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Otherwise transformers posts the name of a model without safetensors to a service that converts it.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # or each later fork prints a warning
    import tqdm
    from transformers import logging

    tqdm.tqdm.monitor_interval = 0  # its thread would keep training from forking
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    with warnings.catch_warnings(action="ignore"):
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(level)
            if had_bars:
                logging.enable_progress_bar()


@contextmanager
def loading(name: str, expected: str) -> Iterator[None]:
    """Turn a library's failure into an error that says what was `expected` under the name."""
    try:
        yield
    except Exception as error:  # from the network, the file system or any of three libraries
        if "trust_remote_code" in str(error):
            raise OptionError(
                f"the embedder {name!r} comes with code of its own, which dropneck never runs"
            ) from None
        raise OptionError(
            f"cannot load the embedder {name!r}, which is to be {expected}: {first_line(error)}"
        ) from error


def check_weights(name: str, model: nn.Module, example_vector: Callable[[], NDArray[Any]]) -> None:
    """Refuse a model that is too large, or whose checkpoint lacks weights that affect its vectors.

    transformers fills missing weights at random. Some are unused, such as BERT's pooler, so the missing ones
    are set to NaN to see whether that reaches the vector.
    """
    weights = dict(model.named_parameters())
    if sum(each.numel() for each in weights.values()) > _MAX_WEIGHTS:
        raise OptionError(f"the embedder {name!r} has over {_MAX_WEIGHTS:,} weights; choose a smaller one")
    missing = [key for key, weight in weights.items() if not getattr(weight, "_is_hf_initialized", False)]
    for key in missing:
        nn.init.constant_(weights[key], torch.nan)
    if missing and np.isnan(example_vector()).any():
        raise OptionError(
            f"the embedder {name!r} lacks {len(missing):,} of its architecture's weights, such as "
            f"{missing[0]!r}: it is incomplete, or needs code of its own, which dropneck never runs"
        )


def public_name(name: str) -> str:
    """The name to store. A local path is reduced to its last part, since model folders get shared."""
    return Path(name).resolve().name if Path(name).is_dir() else name


def model_file(name: str, file: str, revision: str | None = None) -> Path | None:
    """A file of a folder or of a model on the hub, or `None` if it cannot be had."""
    from transformers.utils import cached_file

    with suppress(OSError, ValueError):
        return Path(found) if (found := cached_file(name, file, revision=revision)) else None
    return None


def licence_of(name: str, revision: str | None) -> str | None:
    """The licence on the model card, or `None` if there is no readable card."""
    from huggingface_hub import metadata_load

    card = dict[str, Any]()
    with suppress(Exception):  # from the network, the file system or the YAML parser
        card = ((path := model_file(name, "README.md", revision)) and metadata_load(path)) or {}
    names = card.get("license_name") or card.get("license") or []
    return ", ".join(map(str, names if isinstance(names, list) else [names])) or None


def takes_pictures(name: str) -> bool:
    """Whether it is a vision model, which is told by its having an image preprocessor."""
    with quiet_libraries():
        return model_file(name, "preprocessor_config.json") is not None
