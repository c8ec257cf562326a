"""Write the demo data beside this file, and train the two demo models from it.

Both sets come with scikit-learn, from the UCI Machine Learning Repository (CC BY 4.0): Wine by Aeberhard and
Forina, and Optical Recognition of Handwritten Digits by Alpaydin and Kaynak.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, load_wine

from dropneck_training import train

HERE = Path(__file__).parent
MODELS = HERE.parents[1] / "models"
# Several triples score alike. Requests in the docs, and so in users' programs, name this one.
WINE_COLUMNS = ("flavanoids", "color_intensity", "proline")


def main() -> None:
    wine = load_wine(as_frame=True)
    cultivars = wine.target.map({0: "barolo", 1: "grignolino", 2: "barbera"})
    wine.data.assign(cultivar=cultivars).to_csv(HERE / "wine.csv", index=False)
    digits = load_digits()
    np.savez_compressed(HERE / "digits.npz", X=digits.data.astype(np.uint8), y=digits.target)
    for model in (
        train(
            HERE / "wine.csv",
            target="cultivar",
            keep=3,
            require=WINE_COLUMNS,
            out=MODELS / "wine",
            force=True,
        ),
        train(HERE / "digits.npz", target="y", bytes=(2, 4, 8), out=MODELS / "digits", force=True),
    ):
        print(model.name, model.model_id, model.kept_columns[:3], model.manifest.scores)


if __name__ == "__main__":
    main()
