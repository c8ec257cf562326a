"""Write made-up recordings of a wrist sensor, with one sample a row: python motion.py FILE.csv

Ten people each walk, run, stir and rest, twice. The accelerometer is enough to tell these apart.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

HERTZ = 50
# Each activity's cycles a second, and how far it moves the accelerometer's three axes.
ACTIVITIES = {
    "walk": (1.7, [0.4, 0.1, 0.2]),
    "run": (2.7, [0.7, 0.2, 0.4]),
    "stir": (1.7, [0.2, 0.3, 0.1]),
    "rest": (0.3, [0.05, 0.05, 0.05]),
}


def motion(people: int = 10, takes: int = 2, samples: int = 400, seed: int = 0) -> pd.DataFrame:
    random, recordings = np.random.default_rng(seed), list[pd.DataFrame]()
    seconds = np.arange(samples) / HERTZ
    for person, activity, _ in product(range(people), ACTIVITIES, range(takes)):
        pace, reach = ACTIVITIES[activity]
        turns = 2 * np.pi * (pace * random.uniform(0.85, 1.15) * seconds[:, None] + random.random())
        gravity = random.normal([0, 0, 1], 0.1)
        moves = gravity + np.sin(turns + np.arange(3)) * reach * random.uniform(0.75, 1.25, 3)
        readings = np.hstack([moves + random.normal(0, 0.1, moves.shape), random.normal(0, 20, moves.shape)])
        table = pd.DataFrame(readings.round(3), columns=["ax", "ay", "az", "gx", "gy", "gz"])
        recordings.append(
            table.assign(seconds=seconds, recording=len(recordings), person=person, activity=activity)
        )
    return pd.concat(recordings, ignore_index=True)


if __name__ == "__main__":
    motion().to_csv(sys.argv[1], index=False)
