"""From the hub or a folder to a vision model, and from that to the graph that is served at a resolution."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper
from PIL import Image
from torch import Tensor, nn

from dropneck.cores import usable_cores
from dropneck.errors import DropneckError, ExportError, OptionError, RowError, first_line
from dropneck.model.embedder import Framing, PictureEmbedder
from dropneck.model.folder import PICTURE_EMBEDDER, ModelFiles
from dropneck.model.inputs import Array, PictureBlock, VectorBlock
from dropneck.model.inputs.picture import PictureEmbedding, Pixels, colour_card
from dropneck.model.pictures import decoded
from dropneck_training.embedders import hub
from dropneck_training.embedders.frozen import FrozenEmbedder
from dropneck_training.embedders.int8 import with_int8_products
from dropneck_training.embedders.vision_transformer import VisionTransformer, pooled
from dropneck_training.graphs.builder import EMBEDDER_OPSET, Builder, port
from dropneck_training.progress import report_progress
from dropneck_training.tracing import trace

Size = tuple[int, int]

_USUAL_PATCH = 16  # for a network that has no patches, its cost and its steps of size are counted in these
_PICTURES_A_PASS, _PICTURES_COMPARED = 64, 24
# Quantisation is harmless if its error has at most this share of the variance of the pictures' vectors.
_HARMLESS_ROUNDING = 0.05
_LEAST_COSINE = 0.9999
_MAX_PIXEL_ERROR = 4.0  # of 255, on average. The model's own processor rounds its crop to whole pixels.


class Whole(nn.Module):
    """A transformers model, from (pictures, height, width, 3) bytes to `pooled` vectors."""

    mean: Tensor
    spread: Tensor

    def __init__(self, model: Any, mean: Tensor, spread: Tensor) -> None:
        """A pixel's channels are normalised as (byte − `mean`) / `spread`."""
        super().__init__()
        self.model = model
        self.register_buffer("mean", mean)
        self.register_buffer("spread", spread)
        patch = getattr(model.config, "patch_size", None)
        self.patch: int = patch if isinstance(patch, int) and patch > 4 else _USUAL_PATCH
        """Each side of a picture is a multiple of this."""

    def forward(self, pixels: Tensor) -> Tensor:
        states = self._applied(self.model, pixels).last_hidden_state
        if states.ndim == 4:  # a convolution's (pictures, channels, height, width)
            return pooled(states.flatten(2).transpose(1, 2), 0)
        return pooled(states, max(0, states.shape[1] - pixels.shape[1] * pixels.shape[2] // self.patch**2))

    @torch.no_grad()
    def at(self, size: Size) -> "Whole | VisionTransformer":
        """Convert it to a `VisionTransformer` at this size, unless that would give other vectors.

        A `VisionTransformer` exports much faster, and can be pruned.
        """
        card = torch.from_numpy(colour_card(size))
        with suppress(Exception):  # another architecture does not fit, in whichever way
            (start,) = self._applied(self.model.embeddings, torch.full(card.shape, 127.5))
            ours = VisionTransformer.of(self.model, self.spread, size, start)
            if (ours(card) * self(card)).sum() >= _LEAST_COSINE:
                return ours
        return self

    def _applied(self, part: Any, pixels: Tensor) -> Any:
        takes_any_size = "interpolate_pos_encoding" in inspect.signature(part.forward).parameters
        settings = {"interpolate_pos_encoding": True} if takes_any_size else {}
        return part(((pixels.float() - self.mean) / self.spread).permute(0, 3, 1, 2), **settings)


@dataclass(frozen=True)
class FrozenVision(FrozenEmbedder[PictureEmbedder]):
    def block(self, vector: VectorBlock) -> PictureBlock:
        return PictureBlock(name=self.column, embedder=self.record, vector=vector)

    @cached_property
    def embedding(self) -> PictureEmbedding:
        return self.opened(usable_cores())

    def opened(self, threads: int = 1) -> PictureEmbedding:
        return PictureEmbedding(self.column, self.record, ModelFiles(self.files), "cpu", threads)

    def serving(self, network: Whole | VisionTransformer, size: Size) -> Self:
        """A copy that serves this `network` in float32. The graph is checked against torch."""
        card = colour_card(size)
        with torch.no_grad():
            (expected,) = network(torch.from_numpy(card)).numpy()
        try:
            frozen = self.with_files(
                {PICTURE_EMBEDDER: _graph_of(network, size, len(expected)).SerializeToString()},
                products="float32",
                framing=self.record.framing.changed(size=size),
                max_tokens=max(1, size[0] * size[1] // self.source.patch**2),
            )
            (found,) = frozen.opened().embed(card)
        except Exception as error:  # the exporter runs the model's layers, which may raise anything
            cause = error if isinstance(error, DropneckError) else first_line(error.__cause__ or error)
            raise ExportError(f"the embedder {self.record.name!r} cannot run as ONNX: {cause}") from error
        if found @ expected < _LEAST_COSINE:
            raise ExportError(
                f"as ONNX, the embedder {self.record.name!r} gives other vectors; choose another"
            )
        return frozen.expecting(found)

    def rounded(self, cells: NDArray[Any]) -> tuple[Self, bool]:
        """Return an int8 copy, and whether its error on these pictures is small beside their variance.

        It uses one scale for each tensor if that is accurate enough, and otherwise the slower scale for each
        token. It returns itself for a convolutional network, or if the int8 copy fails the self-test.
        """
        distinct = [each for each in dict.fromkeys(cells.ravel()) if each is not None]
        pixels = self.embedding.pixels(distinct[:: -(-len(distinct) // _PICTURES_COMPARED)])
        exact, expected = self.files[PICTURE_EMBEDDER], self.embedding.embed(pixels)
        for by_token in (False, True):
            graph = with_int8_products(onnx.load_from_string(exact), by_token).SerializeToString()
            if len(graph) > len(exact) / 2:
                return self, False
            frozen = self.with_files({PICTURE_EMBEDDER: graph}, products="int8")
            errors = frozen.embedding.embed(pixels) - expected
            is_harmless = bool(errors.var(axis=0).sum() <= _HARMLESS_ROUNDING * expected.var(axis=0).sum())
            if is_harmless:
                break
        # It keeps the exact graph's self-test, and must pass that with room for another processor's rounding.
        (card,) = frozen.embedding.embed(colour_card(self.record.framing.size))
        return (frozen, is_harmless) if frozen.record.passes_self_test(card, share=0.7) else (self, False)

    def embed(self, cells: NDArray[Any], stage: str, device: str = "cpu") -> Array:
        """The vectors of (rows, columns) of pictures, each row's side by side.

        A picture that several cells name is embedded once. A GPU runs the `source`, since training does not
        need onnxruntime's build for it.
        """
        report_progress(stage, 0)
        seen, flat = dict[object, int](), cells.ravel()
        firsts, copies = np.unique(
            [seen.setdefault(each, at) for at, each in enumerate(flat)], return_inverse=True
        )
        on_gpu = self.source.to(device) if device != "cpu" and self.source else None
        vectors = list[Array]()
        for pixels in self.pixels(flat, firsts):
            if on_gpu:
                with torch.no_grad():
                    vectors.append(on_gpu(torch.from_numpy(pixels).to(device)).cpu().numpy())
            else:
                vectors.append(self.embedding.embed(pixels))
            report_progress(stage, min(1, len(vectors) * _PICTURES_A_PASS / len(firsts)))
        if on_gpu:
            on_gpu.cpu()
        return np.asarray(np.concatenate(vectors)[copies].reshape(len(cells), -1))

    def pixels(self, cells: NDArray[Any], rows: NDArray[Any]) -> Iterator[Pixels]:
        """Decode these `rows` of the cells, a batch at a time."""
        for start in range(0, len(rows), _PICTURES_A_PASS):
            some = rows[start : start + _PICTURES_A_PASS]
            try:
                pixels = self.embedding.pixels(cells[some])
            except RowError as error:
                raise RowError(error.problem, int(some[error.row]), error.column) from None
            yield pixels


def export_vision(name: str, column: str, revision: str | None = None) -> FrozenVision:
    """The whole embedder, at its own resolution and in float32."""
    report_progress("Loading the embedder", 0)
    with hub.quiet_libraries():
        whole, framing = _load(name, revision)
        card = torch.from_numpy(colour_card(framing.size))
        with hub.loading(name, "a vision model whose states are tokens or planes"), torch.no_grad():
            whole(card)
        hub.check_weights(name, whole.model, lambda: whole(card).detach().numpy())
        if not Path(name).is_dir() and (config := hub.model_file(name, "config.json", revision)):
            revision = config.parent.name  # the hub's cache keeps each commit in a folder of that name
        record = PictureEmbedder(
            name=hub.public_name(name),
            revision=revision,
            licence=hub.licence_of(name, revision),
            max_tokens=1,
            files={},
            self_test=(),
            framing=framing,
        )
        report_progress("Exporting the embedder", 0)
        return FrozenVision(column, record, {}, whole).serving(whole.at(framing.size), framing.size)


def _load(name: str, revision: str | None) -> tuple[Whole, Framing]:
    from transformers import AutoImageProcessor, AutoModel

    origin = {"revision": revision, "trust_remote_code": False, "local_files_only": Path(name).is_dir()}
    with hub.loading(name, "a vision model for transformers, in a folder or on the Hugging Face hub"):
        processor = AutoImageProcessor.from_pretrained(name, backend="pil", **origin)
        # Eager attention also overrules a configuration that asks for a kernel from the hub.
        model = AutoModel.from_pretrained(name, dtype=torch.float32, attn_implementation="eager", **origin)
        framing, mean, spread = _preparation(processor)
        probe = Image.fromarray(colour_card((320, 640))[0])
        theirs = processor(probe, return_tensors="pt")["pixel_values"][0].permute(1, 2, 0) * spread + mean
    ours = torch.tensor(decoded(probe, framing))
    if ours.shape != theirs.shape or (ours - theirs).abs().mean() > _MAX_PIXEL_ERROR:
        raise OptionError(
            f"the embedder {name!r} does more to a picture than resize, crop and normalise it; choose another"
        )
    return Whole(getattr(model, "vision_model", model), mean, spread).eval().requires_grad_(False), framing


def _preparation(processor: Any) -> tuple[Framing, Tensor, Tensor]:
    """The framing, and each channel's mean and spread in bytes."""
    settings = processor.to_dict()
    size, share = settings["size"], settings.get("crop_pct")
    side = size.get("shortest_edge")
    if settings.get("do_center_crop"):
        own = settings["crop_size"]["height"], settings["crop_size"]["width"]
        crop = min(1, min(own) / (side or size["height"]))
    elif side:  # ConvNeXt's processor crops by a share at small sizes, and squeezes from 384 pixels up
        own, crop = (side, side), share if side < 384 else None
    else:
        own, crop = (size["height"], size["width"]), None
    unit = 1 / settings["rescale_factor"] if settings.get("do_rescale") else 1
    mean, spread = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)
    framing = Framing(size=own, crop=crop, resample=int(settings["resample"]))
    return framing, torch.tensor(mean).expand(3) * float(unit), torch.tensor(spread).expand(3) * float(unit)


def _graph_of(network: Whole | VisionTransformer, size: Size, width: int) -> onnx.ModelProto:
    graph = Builder(EMBEDDER_OPSET)
    source = helper.make_tensor_value_info("pixels", onnx.TensorProto.UINT8, ["rows", *size, 3])
    if isinstance(network, VisionTransformer):
        vectors = network.emit(graph, source.name)
    else:
        example = torch.from_numpy(colour_card(size).repeat(2, axis=0))
        (vectors,) = graph.include(trace(network, (example,), 1, EMBEDDER_OPSET), source.name)
    return graph.finish("picture embedder", source, [(vectors, port("vectors", np.float32, width))])
