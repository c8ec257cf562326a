"""Write the demo data beside this file, and train the two demo models from it.

The tickets are made up here. The other two sets come with scikit-learn, from the UCI Machine Learning
Repository (CC BY 4.0): Wine by Aeberhard and Forina, and Optical Recognition of Handwritten Digits by
Alpaydin and Kaynak.
"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, load_wine

from dropneck_training import train

HERE = Path(__file__).parent
MODELS = HERE.parents[1] / "models"
# Several triples score alike. Requests in the docs, and so in users' programs, name this one.
WINE_COLUMNS = ("flavanoids", "color_intensity", "proline")

TOPICS = {
    "billing": "a charge that I do not recognise, my latest invoice, a refund, being billed twice, the price "
    "of my plan, a declined card, the tax on my receipt, a discount code, the payment date, a late fee",
    "delivery": "a late parcel, the tracking link, a damaged box, the shipping address, a missing item, the "
    "courier, an order that never came, a return label, the pickup point, customs holding my package",
    "account": "my password, being locked out, the sign-in code, my user name, closing my profile, changing "
    "my e-mail, two-step login, someone else using my login, the confirmation link, merging two profiles",
}
FRAMES = (
    "I need help with {}.",
    "Who can I talk to about {}?",
    "hi, quick question on {}",
    "This is my third message about {}!",
    "Could you look into {} today?",
    "Sorry to bother you, it concerns {}.",
    "Any news on {}?",
    "Please call me regarding {}",
)


def main() -> None:
    tickets = [
        (frame.format(topic), queue)
        for queue, topics in TOPICS.items()
        for topic, frame in product(topics.split(", "), FRAMES)
    ]
    pd.DataFrame(tickets, columns=["body", "queue"]).to_csv(HERE / "tickets.csv", index=False)
    wine = load_wine(as_frame=True)
    cultivars = wine.target.map({0: "barolo", 1: "grignolino", 2: "barbera"})
    wine.data.assign(cultivar=cultivars).to_csv(HERE / "wine.csv", index=False)
    digits = load_digits()
    pictures = digits.images.astype(np.uint8)  # with their shape, the front page can draw them
    np.savez_compressed(HERE / "digits.npz", X=pictures.reshape(len(pictures), -1), y=digits.target)
    for model in (
        train(
            HERE / "wine.csv",
            target="cultivar",
            keep=3,
            require=WINE_COLUMNS,
            out=MODELS / "wine",
            force=True,
        ),
        train(pictures, digits.target, target="digit", bytes=(2, 4, 8), out=MODELS / "digits", force=True),
    ):
        print(model.name, model.model_id, model.kept_columns[:3], model.manifest.scores)


if __name__ == "__main__":
    main()
