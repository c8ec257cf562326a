"""The scikit-learn estimators in use. tests/system runs scikit-learn's own checks on them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV

from dropneck import Model
from dropneck_training import DropneckClassifier, DropneckRegressor, save
from tests.samples import clusters, customers
from tests.texts import tickets

TABLE, NEW = customers(300), customers(200, seed=1)
X, X_NEW = (each.drop(columns=["churn", "spend"]) for each in (TABLE, NEW))


def test_a_classifier_of_a_mixed_table_can_be_inspected_pickled_and_served(tmp_path):
    fitted = DropneckClassifier(keep=4).fit(X, TABLE.churn)
    assert fitted.get_feature_names_out().tolist() == ["income", "plan", "active", "joined"]
    assert fitted.score(X_NEW, NEW.churn) > 0.85
    assert np.array_equal(fitted.classes_[fitted.predict_proba(X_NEW).argmax(axis=1)], fitted.predict(X_NEW))
    importances = permutation_importance(
        fitted, X_NEW, NEW.churn, n_repeats=1, random_state=0
    ).importances_mean
    assert (importances > 0).tolist() == X.columns.isin(fitted.get_feature_names_out()).tolist()
    assert np.array_equal(
        pickle.loads(pickle.dumps(fitted)).predict(pl.from_pandas(X_NEW)), fitted.predict(X_NEW)
    )
    save(fitted.model_, tmp_path / "churn")
    assert (served := Model.load(tmp_path / "churn")).info.target == "churn"
    assert np.array_equal(served.predict(X_NEW).predictions, fitted.predict(X_NEW))


def test_a_search_finds_the_better_budget():
    search = GridSearchCV(DropneckRegressor(ignore=[0]), {"keep": [1, 4]}, cv=2, refit=False).fit(
        X, TABLE.spend
    )
    assert search.best_params_ == {"keep": 4}
    assert search.best_score_ > 0.9


def test_weights_and_a_stored_threshold_are_heeded():
    rows, y = clusters(200, columns=3, classes=3)
    weighted = DropneckClassifier(keep=2, options={"min_recall": 0.99}).fit(rows, y, sample_weight=y != 1)
    assert weighted.classes_.tolist() == [0, 1, 2]
    assert not weighted.predict_proba(rows)[:, 1].any()
    assert np.array_equal(weighted.predict(rows), weighted.model_.predict(rows).predictions)
    assert weighted.model_.info.targets[0].threshold is not None


def test_a_text_stands_beside_the_other_columns(embedder):
    table = tickets().assign(y=np.random.default_rng(0).normal(size=len(tickets())))
    fitted = DropneckClassifier(text="body", options={"embedder": str(embedder)})
    fitted.fit(rows := table[["y", "body"]], table.queue.to_numpy())
    assert "body" in fitted.get_feature_names_out()
    assert fitted.score(rows, table.queue) > 0.9


def test_other_columns_than_in_fitting_are_refused():
    fitted = DropneckRegressor(keep=1).fit(
        rows := pd.DataFrame(clusters(60, 2)[0], columns=["a", "b"]), rows.a
    )
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(rows.rename(columns={"a": "c"}))
