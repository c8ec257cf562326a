"""Encoding and predicting whole files, in this process or on a Dask cluster."""

from dropneck.bulk.jobs import BulkJob, Encode, Predict, PredictCodes
from dropneck.bulk.run import run
from dropneck.bulk.stream import Outcome

__all__ = ["BulkJob", "Encode", "Outcome", "Predict", "PredictCodes", "run"]
