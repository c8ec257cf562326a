"""Small seeded data sets whose signal is known."""

import numpy as np
import pandas as pd


def customers(rows=400, seed=0):
    """Only `income`, `plan`, `active` and `joined` bear on the targets `churn` and `spend`."""
    random = np.random.default_rng(seed)
    income = random.lognormal(10, 0.5, rows).round(2)
    plan = random.choice(["basic", "plus", "NA", "020"], rows)
    active = random.random(rows) < 0.5
    day = random.integers(0, 700, rows)
    push = 3 * np.log(income / 22_000) + 2 * (plan == "plus") - 2 * active + (day - 350) / 150
    return pd.DataFrame(
        {
            "noise": random.normal(size=rows),
            "income": np.where(random.random(rows) < 0.05, np.nan, income),
            "colour": random.choice(["red", "green", "blue"], rows),
            "plan": plan,
            "active": active,
            "joined": np.datetime64("2023-01-01") + day.astype("timedelta64[D]"),
            "churn": np.where(push + random.normal(0, 0.3, rows) > 0, "Yes", "No"),
            "spend": 1000 + 100 * push + random.normal(0, 10, rows),
        }
    )


def clusters(rows=400, columns=24, classes=4, seed=0):
    """float32 vectors around one centre a class; the centres are the same for every seed."""
    centres = np.random.default_rng(99).normal(size=(classes, columns))
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=rows)
    return (centres[y] + random.normal(0, 0.6, (rows, columns))).astype(np.float32), y


def bars(rows=300, side=8, seed=0):
    """uint8 pictures of a bright row (class 0) or column (class 1)."""
    random = np.random.default_rng(seed)
    images, y = random.integers(0, 80, (rows, side, side)), random.integers(2, size=rows)
    for image, upright, place in zip(images, y, random.integers(side, size=rows), strict=True):
        (image.T if upright else image)[place] = 250
    return images.astype(np.uint8), y


def movements(people=6, samples=160, seed=0):
    """A long table, with a recording for each person and `move`. `ax` shows `pace`, and `ay` the sway."""
    random, parts, time = np.random.default_rng(seed), [], np.arange(samples)
    for person in range(people):
        for move, pace, sway in (("slow", 0.2, 0), ("fast", 0.8, 0), ("sway", 0.2, 1)):
            pace *= random.uniform(0.9, 1.1)
            wave = np.sin(pace * time + random.uniform(0, 6))
            readings = random.normal(0, 0.1, (samples, 4)) + np.outer(wave, [1, sway, 0, 0])
            part = pd.DataFrame(readings.round(3) * [1, 1, 100, 100], columns=["ax", "ay", "gx", "gy"])
            parts.append(part.assign(ms=20 * time, take=len(parts), person=person, move=move, pace=pace))
    return pd.concat(parts, ignore_index=True)
