"""What a user would classify texts with in place of dropneck. Each is tuned on training rows alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid, train_test_split
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from benchmarks.quality.frame import Figures
from benchmarks.quality.text_sets import TextSet
from dropneck.train_options import EMBEDDER

Embed = Callable[[Sequence[str]], NDArray[np.float32]]
Classifier = Callable[[Sequence[str], Embed], NDArray[Any]]
"""Gives (rows, classes) scores, with the classes in sorted order. Only some peers call `Embed`."""


@cache
def _embedder() -> SentenceTransformer:
    return SentenceTransformer(EMBEDDER, device="cpu")


def embed_afresh(texts: Sequence[str]) -> NDArray[np.float32]:
    return _embedder().encode(list(texts))


def embed_once(texts: TextSet, folder: Path) -> Embed:
    """Look up the vectors of a set's texts. They are computed at the first call, and kept in `folder`."""

    @cache
    def vectors() -> dict[str, NDArray[np.float32]]:
        path, every = folder / f"{texts.name}-vectors.npy", [*texts.train.text, *texts.test.text]
        if not path.exists():
            np.save(path, embed_afresh(every))
        return dict(zip(every, np.load(path), strict=True))

    return lambda wanted: np.array([vectors()[text] for text in wanted])


def _words() -> TfidfVectorizer:
    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)


def _words_and_characters() -> Any:
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, sublinear_tf=True)
    return make_union(_words(), characters)


def _linear(X: Any, labels: pd.Series, setting: Figures) -> Callable[[Any], NDArray[Any]]:
    """A linear SVM, or logistic regression with a C that regularises about as much."""
    if setting["is_svm"]:
        model = LinearSVC(C=setting["C"], random_state=0)
    else:
        model = LogisticRegression(C=10 * setting["C"], max_iter=500)
    model.fit(X, labels)
    weights, bias = np.ascontiguousarray(model.coef_.T), model.intercept_  # or SciPy copies them at each call

    def scores(rows: Any) -> NDArray[Any]:
        margins = rows @ weights + bias
        return np.hstack([-margins, margins]) if margins.shape[1] == 1 else margins

    return scores


def _tfidf(
    vectorizer: Callable[[], Any], rows: pd.DataFrame, embed: Embed, setting: Figures, seed: int
) -> Classifier:
    words = vectorizer()
    scores = _linear(words.fit_transform(rows.text), rows.label, setting)
    return lambda texts, embed: scores(words.transform(texts))


def _frozen(rows: pd.DataFrame, embed: Embed, setting: Figures, seed: int) -> Classifier:
    scores = _linear(embed(rows.text), rows.label, setting)
    return lambda texts, embed: scores(embed(texts))


def _frozen_and_tfidf(rows: pd.DataFrame, embed: Embed, setting: Figures, seed: int) -> Classifier:
    words = _words().fit(rows.text)

    def features(texts: Sequence[str], embed: Embed) -> Any:
        vectors = sparse.csr_array(setting["embedding_weight"] * embed(texts))
        return sparse.hstack([vectors, words.transform(texts)], format="csr")

    scores = _linear(features(rows.text, embed), rows.label, setting)
    return lambda texts, embed: scores(features(texts, embed))


def _fasttext(rows: pd.DataFrame, embed: Embed, setting: Figures, seed: int) -> Classifier:
    import fasttext

    classes, numbers = np.unique(rows.label, return_inverse=True)
    lines = [f"__label__{number} {_spaced(text)}\n" for number, text in zip(numbers, rows.text, strict=True)]
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "train.txt")
        path.write_text("".join(np.random.default_rng(seed).permutation(lines)))
        model = fasttext.train_supervised(
            str(path),
            epoch=int(setting["epochs"]),
            lr=setting["rate"],
            wordNgrams=2,
            minn=3 if setting["has_characters"] else 0,
            maxn=5 if setting["has_characters"] else 0,
            dim=50,
            bucket=200_000,
            thread=10,  # each thread initialises a tenth of the weights, so fewer leave some unset
            seed=seed,
            verbose=0,
        )
    columns = {f"__label__{number}": number for number in range(len(classes))}

    def classify(texts: Sequence[str], embed: Embed) -> NDArray[Any]:
        """It asks only for the best two classes, which is quicker and is all that either metric needs."""
        scores = np.zeros((len(texts), len(classes)))
        labels, probabilities = model.predict([_spaced(text) for text in texts], k=2)
        np.put_along_axis(
            scores, np.array([[columns[each] for each in row] for row in labels]), probabilities, 1
        )
        return scores

    return classify


_SPACED_PUNCTUATION = str.maketrans({mark: f" {mark} " for mark in ".!?,'/()"} | {"\n": " ", "\r": " "})


def _spaced(text: str) -> str:
    """The preparation that fastText's tutorial recommends: lower case, and spaces around punctuation."""
    return text.lower().translate(_SPACED_PUNCTUATION)


@dataclass(frozen=True)
class Peer:
    title: str
    fit: Callable[[pd.DataFrame, Embed, Figures, int], Classifier]
    grid: Callable[[TextSet], dict[str, Sequence[float]]]
    is_random: bool = False
    """If not, every seed would give the same model, so it runs once."""

    def tune(self, texts: TextSet, embed: Embed) -> Figures:
        """The setting of its grid that scores best on a fifth of the training rows."""
        rows, held = train_test_split(texts.train, test_size=0.2, stratify=texts.train.label, random_state=0)

        def score(setting: Figures) -> float:
            scores = self.fit(rows, embed, setting, 0)(held.text, embed)
            return texts.score(held.label.to_numpy(), texts.answers(np.unique(rows.label), scores))

        return max(ParameterGrid(self.grid(texts)), key=score)


def _tfidf_grid(texts: TextSet) -> dict[str, Sequence[float]]:
    """With many classes and sparse features, logistic regression is far slower to fit than an SVM."""
    return {"is_svm": (False, True) if texts.is_binary else (True,), "C": (0.1, 0.3, 1, 3)}


def _frozen_grid(texts: TextSet) -> dict[str, Sequence[float]]:
    return {"is_svm": (False,), "C": (0.1, 0.3, 1, 3, 10, 30)}


def _both_grid(texts: TextSet) -> dict[str, Sequence[float]]:
    return _tfidf_grid(texts) | {"C": (0.1, 0.3, 1), "embedding_weight": (1, 2)}


def _fasttext_grid(texts: TextSet) -> dict[str, Sequence[float]]:
    return {"epochs": (10, 40), "rate": (0.3, 1), "has_characters": (False, True)}


PEERS = {
    "tfidf-words": Peer("TF-IDF of words and pairs", partial(_tfidf, _words), _tfidf_grid),
    "tfidf-characters": Peer(
        "TF-IDF of words, pairs and characters", partial(_tfidf, _words_and_characters), _tfidf_grid
    ),
    "fasttext": Peer("fastText", _fasttext, _fasttext_grid, is_random=True),
    "frozen": Peer("The frozen embedder, with logistic regression", _frozen, _frozen_grid),
    "frozen-tfidf": Peer("The frozen embedder and TF-IDF of words and pairs", _frozen_and_tfidf, _both_grid),
}
