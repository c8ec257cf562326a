"""Real vision models from the hub, and tiny ones of other architectures, against transformers."""

import re

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

from dropneck_training import train
from dropneck_training.data.near_copies import near_copies
from dropneck_training.embedders.vision import export_vision
from dropneck_training.embedders.vision_transformer import VisionTransformer
from tests.pictures import file_of, write_vision

PHOTOGRAPHS = [Image.fromarray(each) for each in load_sample_images().images]
SQUEEZING = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
TINY = {
    "vit": {"processor": SQUEEZING},
    "deit": {},
    "dinov2_with_registers": {},
    "clip": {"vision_config": SMALL | {"image_size": 32, "patch_size": 8}, "text_config": SMALL},
    "siglip_vision_model": {"processor": SQUEEZING},
    "convnext": {"patch_size": 4, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "num_hidden_layers": 4},
}


def check(name, photographs=PHOTOGRAPHS):
    frozen = export_vision(name, "picture")
    found = frozen.embed(np.array([[file_of(each)] for each in photographs], object), "")
    pixels = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")(
        photographs, return_tensors="pt"
    )
    library = transformers.AutoModel.from_pretrained(name)
    states = getattr(library, "vision_model", library)(**pixels).last_hidden_state.detach()
    if states.ndim == 4:
        expected = states.mean(dim=(2, 3))
    else:
        patches = states[:, -frozen.record.max_tokens :]
        expected = torch.cat([states[:, 0], patches.mean(dim=1)], dim=1)[:, -found.shape[1] :]
    assert (found * torch.nn.functional.normalize(expected).numpy()).sum(axis=1).min() > 0.98
    return frozen


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_a_model_of_the_hub_gives_the_vectors_of_transformers(name):
    record = check(name).record
    assert re.fullmatch("[0-9a-f]{40}", record.revision)
    assert record.licence == "apache-2.0"


@pytest.mark.parametrize("architecture", TINY)
def test_other_architectures_do_too(tmp_path, architecture):
    # transformers rounds the crop of an oblong picture to whole pixels, which matters at 32 pixels a side.
    squares = [each.crop((0, 0, 400, 400)) for each in PHOTOGRAPHS]
    frozen = check(str(write_vision(tmp_path, architecture, **TINY[architecture])), squares)
    is_plain = architecture in ("vit", "deit", "dinov2_with_registers")
    assert isinstance(frozen.source.at((16, 16)), VisionTransformer) == is_plain


def test_the_default_embedder_tells_copies_from_other_parts_of_a_photograph():
    tiles = [
        each.crop((left, top, left + 128, top + 106))
        for each in PHOTOGRAPHS
        for left in range(0, 640, 128)
        for top in range(0, 424, 106)
    ]
    original = tiles[6]
    files = [*map(file_of, [*tiles, original.resize((256, 212))]), file_of(original, "JPEG", quality=90)]
    cells = np.array(files, object)[:, None]
    rounded, is_harmless = export_vision("facebook/dinov2-small", "picture").rounded(cells)
    assert is_harmless
    copies = near_copies(rounded.embed(cells, ""))
    assert copies[6] == copies[-1] == copies[-2]
    assert len(set(copies)) > 20


def test_a_convolutional_network_is_made_faster_by_resolution_alone(scenes):
    model = train(scenes, embedder="microsoft/resnet-50", bytes=2, speedup=4)
    assert model.manifest.training.contests["picture"].chosen.name == "lower resolution"
    assert model.info.scores["accuracy"] > 0.8
