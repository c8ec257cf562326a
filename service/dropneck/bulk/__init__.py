"""Encoding and predicting whole files, in this process or on a Dask cluster."""

from dropneck.bulk.jobs import Encode, Job, Predict, PredictCodes
from dropneck.bulk.run import run
from dropneck.bulk.stream import Outcome

__all__ = ["Encode", "Job", "Outcome", "Predict", "PredictCodes", "run"]
