"""What every peer runs: the same ONNX file as dropneck, on one thread."""

import os

import numpy as np
import onnxruntime as ort

PORT = int(os.environ["BENCHMARK_PORT"])
SETTING = os.environ["BENCHMARK_SETTING"].split()
BATCHES = "batching" in SETTING


class Encoder:
    def __init__(self):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = ort.InferenceSession(os.environ["BENCHMARK_MODEL"] + "/encoder.onnx", options)
        self._input = self._session.get_inputs()[0]

    def __call__(self, rows):
        return self._session.run(["codes"], {self._input.name: np.asarray(rows, np.float32)})[0]

    def from_bytes(self, body):
        return np.frombuffer(body, np.float32).reshape(-1, self._input.shape[1])

    def each(self, requests):
        """One run for the rows of several requests."""
        codes = self(np.concatenate(requests))
        return np.split(codes, np.cumsum([len(rows) for rows in requests])[:-1])
