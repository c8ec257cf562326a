"""A small table to train on, with names that a page or a shell would misread."""

import csv
import subprocess

import numpy as np

MARKUP = "<img src=x onerror=\"document.title='run'\">"
QUOTED = "it's $HOME"
COLUMNS = [MARKUP, QUOTED, "plain", "noise"]
TARGET = "<b>label</b>"
CLASSES = ["<i>no</i>", "<i>yes</i>"]


def write_table(path):
    values = np.random.default_rng(0).standard_normal((300, len(COLUMNS))).round(3)
    with path.open("w", newline="") as stream:
        rows = ([*row, CLASSES[sum(row[:3]) > 0]] for row in values.tolist())
        csv.writer(stream).writerows([[*COLUMNS, TARGET], *rows])
    return path


def train_arguments(table, out, kept=(MARKUP, QUOTED)):
    required = [f"--require={name}" for name in kept]
    return [str(table), f"--target={TARGET}", f"--keep={len(kept)}", *required, f"--out={out}"]


def train(program, *arguments):
    subprocess.run([*program, "train", *train_arguments(*arguments)], check=True, timeout=300)
