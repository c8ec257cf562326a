"""Fitting the word scores that may follow an embedder's vector."""

import io

import numpy as np
from scipy import sparse

from dropneck.model.words import TERMS, Terms, WordScores, table_type, tf_idf
from dropneck_training.features.judging import Vectors
from dropneck_training.features.trials import ScoredWords
from dropneck_training.learners.sparse import score_count, sparse_scores
from dropneck_training.training_data import TrainingData

_MIN_TEXTS = 2  # a term of a single text teaches nothing, and might identify that text
_MAX_WEIGHTS = 1_000_000
_TEXTS_A_PIECE = 1024


def fit_words(ids: Vectors, data: TrainingData, variance: float) -> ScoredWords:
    """Fit word scores to one column of token ids, and score its training and test rows.

    The training rows' scores are out of fold, so that they are no more accurate than those of new texts. The
    scores' variances add up to `variance`, so that a weight penalty treats them like the embedder's vector.
    """
    found = Terms.of(ids.train)
    counts = np.bincount(found.terms, minlength=TERMS)
    known = np.argsort(-counts, kind="stable")[: _MAX_WEIGHTS // score_count(data)]
    known = np.sort(known[counts[known] >= min(_MIN_TEXTS, counts.max())])
    idf = np.zeros(TERMS, np.float32)
    # With the root, common words such as "not" keep more weight than plain TF-IDF gives them.
    idf[known] = np.sqrt(1 + np.log((1 + data.rows) / (1 + counts[known]))).astype(np.float16)
    places = found.texts.astype(np.int32), found.terms.astype(np.int32)  # liblinear takes no 64-bit index
    features = sparse.csr_array((tf_idf(found, idf[found.terms]), places), (data.rows, TERMS))[:, known]
    weights, scores = sparse_scores(features, data)
    factor = np.sqrt(variance / max(float(scores.var(axis=0).sum()), 1e-4))
    table = np.empty(len(known), table_type(weights.shape[1]))
    table["term"], table["idf"], table["weights"] = known, idf[known], (weights * factor).clip(-6e4, 6e4)
    np.save(file := io.BytesIO(), table, allow_pickle=False)
    score, starts = WordScores.read(file.getvalue()), range(0, len(ids.test), _TEXTS_A_PIECE)
    tested = np.concatenate([score(ids.test[start : start + _TEXTS_A_PIECE]) for start in starts])
    return ScoredWords(file.getvalue(), Vectors(np.asarray(scores * factor, np.float32), tested))
