"""Made-up pictures, and tiny vision models with random weights, which need no download."""

import io

import numpy as np
import pandas as pd
from PIL import Image

TINTS = {"grass": (60, 170, 70), "sand": (220, 190, 120), "sea": (40, 90, 200)}
SIDE = 32


def scene(kind, random, size=(48, 40)):
    """Smooth blotches around the colour of its kind."""
    blotches = (TINTS[kind] + random.normal(0, 45, (5, 5, 3))).clip(0, 255).astype(np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def file_of(image, format="PNG", **settings):
    image.save(file := io.BytesIO(), format, **settings)
    return file.getvalue()


def write_scenes(folder, rows=120, seed=0):
    """A folder for each kind. The table has each picture's `path` from `folder`, and its `kind`."""
    random, table = np.random.default_rng(seed), []
    for row in range(rows):
        kind = list(TINTS)[row % len(TINTS)]
        (folder / kind).mkdir(parents=True, exist_ok=True)
        name = f"{kind}/{row}.{('png', 'jpg', 'webp', 'JPEG')[row % 4]}"
        scene(kind, random).save(folder / name)
        table.append({"path": name, "kind": kind})
    return pd.DataFrame(table)


def write_vision(folder, architecture="dinov2", processor=None, **settings):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    shape = {"image_size": SIDE, "patch_size": 8, "initializer_range": 0.1, "layerscale_value": 0.5}
    config = transformers.AutoConfig.for_model(architecture, **sizes | shape | settings)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    side = config.image_size
    crop = {"size": {"shortest_edge": side * 5 // 4}, "crop_size": {"height": side, "width": side}}
    (processor or transformers.BitImageProcessorPil(**crop)).save_pretrained(folder)
    return folder
