"""Infinity's own server. The setting is its engine, its batch size and the precision of the ONNX file."""

import os
import sys

import onnxruntime as ort
from encoder import PORT, SETTING

engine, batch_size, _ = SETTING
os.environ |= {
    "HF_HUB_CACHE": os.environ["BENCHMARK_SCRATCH"],
    "HF_HUB_OFFLINE": "1",
    "INFINITY_ANONYMOUS_USAGE_STATS": "0",
    "OMP_NUM_THREADS": "1",
}


def on_one_thread(session, model, sess_options=None, *others, start=ort.InferenceSession.__init__, **named):
    """Infinity has no option for this, and would start a thread for each of the host's cores."""
    options = sess_options or ort.SessionOptions()
    options.intra_op_num_threads = 1
    start(session, model, options, *others, **named)


ort.InferenceSession.__init__ = on_one_thread
sys.argv[1:] = (
    f"v2 --engine {engine} --batch-size {batch_size} --device cpu --dtype float32 --pooling-method mean "
    f"--no-bettertransformer --no-model-warmup --host 127.0.0.1 --port {PORT} --url-prefix /v1 "
    "--served-model-name minilm --log-level warning --model-id ."
).split()
os.chdir(os.environ["BENCHMARK_MODEL"])  # it finds no ONNX file by an absolute path

from infinity_emb.cli import cli  # noqa: E402 (it reads the variables as it is imported)

cli()
