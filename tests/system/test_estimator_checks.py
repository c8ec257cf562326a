"""scikit-learn's own checks of the classifier and the regressor, which train some hundred models."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dropneck_training import DropneckClassifier, DropneckRegressor

pytestmark = pytest.mark.filterwarnings(
    "ignore::dropneck.errors.TrainingWarning", "ignore::dropneck.errors.DataWarning"
)

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "Repeated rows give other folds and batches.",
}


@parametrize_with_checks(
    [DropneckClassifier(), DropneckRegressor()], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)
