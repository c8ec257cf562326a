"""Write a folder of small example pictures, with a subfolder for each class: python photos.py FOLDER

They are random parts of the two photographs that scikit-learn ships, by danielbuechele and vultilion on
Flickr (CC BY 2.0). They show how the commands work, and are far easier than a real task.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

SIDE, PARTS = 160, 60

random = np.random.default_rng(0)
for kind, name in {"flower": "flower.jpg", "temple": "china.jpg"}.items():
    pixels, folder = load_sample_image(name), Path(sys.argv[1], kind)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(PARTS):
        top, left = (random.integers(length - SIDE) for length in pixels.shape[:2])
        Image.fromarray(pixels[top : top + SIDE, left : left + SIDE]).save(folder / f"{number}.jpg")
