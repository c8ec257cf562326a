"""The plain way to predict from text, which a text model's report compares with."""

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from dropneck_training.baselines.full import FullModel
from dropneck_training.data import Split
from dropneck_training.learners.probe import LinearProbe
from dropneck_training.learners.sparse import score_count, sparse_scores
from dropneck_training.training_data import TrainingData

_MAX_WEIGHTS = 10_000_000


@torch.no_grad()
def tf_idf_model(data: TrainingData, test: Split) -> FullModel:
    """A linear model on words and word pairs. A second one turns its scores into probabilities."""
    words = TfidfVectorizer(
        token_pattern=r"\w+|\S",
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=_MAX_WEIGHTS // score_count(data),
        dtype=np.float32,
    )
    weights, scores = sparse_scores(
        sparse.csr_array(words.fit_transform(map(" ".join, data.split.own_cells("text")))), data
    )
    layer = LinearProbe(data, torch.from_numpy(scores).to(data.device)).on_all_rows()
    found = layer(
        torch.from_numpy(words.transform(map(" ".join, test.own_cells("text"))) @ weights).to(data.device)
    )
    return FullModel.of("TF-IDF with a linear model", data.heads, data.labels.answers(found), test)
