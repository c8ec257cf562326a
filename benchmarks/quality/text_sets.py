"""The labelled texts of the text benchmarks, and how answers to their test rows are scored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

BANKING, CLOTHING = "banking77", "clothing-reviews"
_RESAMPLES = 300


@dataclass(frozen=True)
class TextSet:
    """`train` and `test` have the columns `text` and `label`. `off_topic` are texts on another subject.

    Two classes are scored by ROC AUC, and more by accuracy.
    """

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    off_topic: list[str]

    @property
    def is_binary(self) -> bool:
        return self.train.label.nunique() == 2

    @property
    def metric(self) -> str:
        return "ROC AUC" if self.is_binary else "accuracy"

    def answers(self, classes: NDArray[Any], scores: NDArray[Any]) -> NDArray[Any]:
        """What the metric needs of (rows, classes) `scores`: the positive class's, or the best class."""
        if self.is_binary:
            return scores[:, np.argmax(classes)]
        return np.array(classes.tolist())[scores.argmax(axis=1)]

    def score(self, labels: NDArray[Any], answers: NDArray[Any]) -> float:
        return float(roc_auc_score(labels, answers) if self.is_binary else np.mean(answers == labels))

    def resampled_scores(self, answers: NDArray[Any]) -> NDArray[np.float64]:
        """Bootstrap scores on the test rows. Every call draws the same rows, so differences are paired."""
        labels = np.array(self.test.label.tolist())
        draws = np.random.default_rng(0).integers(len(labels), size=(_RESAMPLES, len(labels)))
        return np.array([self.score(labels[rows], answers[rows]) for rows in draws])


def banking77(data: Path) -> TextSet:
    """Its off-topic texts are the first sentences of clothing reviews, which are about as long as its own."""
    train, test = (
        pd.read_csv(data / f"banking77-{part}.csv").rename(columns={"category": "label"})
        for part in ("train", "test")
    )
    reviews = pd.read_csv(data / "clothing-reviews.csv")["Review Text"].dropna()
    return TextSet(BANKING, train, test, reviews.str.split(r"(?<=[.!?])\s", regex=True).str[0].tolist())


def clothing_reviews(data: Path) -> TextSet:
    """Every fifth row is for testing. A review with no text stays in, as an empty text."""
    table = pd.read_csv(data / "clothing-reviews.csv")
    rows = pd.DataFrame({"text": table["Review Text"].fillna(""), "label": table["Recommended IND"]})
    is_test = rows.index % 5 == 0
    questions = pd.read_csv(data / "banking77-test.csv").text.sample(frac=1, random_state=0)
    return TextSet(CLOTHING, rows[~is_test], rows[is_test], questions.tolist())


SETS = {BANKING: banking77, CLOTHING: clothing_reviews}
