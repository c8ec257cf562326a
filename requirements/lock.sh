#!/bin/sh
# Writes the locks beside this file; `make locks` runs it. The arguments go to `uv pip compile`.
set -eu
options="--quiet --universal --python-version 3.11 --no-header --no-annotate $*"

lock() {
    file=requirements/$1.txt
    shift
    "$UV" pip compile $options --output-file "$file" "$@"
}

# Only torch's CUDA build needs these, and it pins them itself. With a CPU build they are 3 GB for nothing.
leave_cuda_to_torch() {
    kept=$(grep -Ev '^(cuda-|nvidia-|triton==)' "requirements/$1.txt")
    echo "$kept" >"requirements/$1.txt"
}

lock dev pyproject.toml --extra dev --constraints requirements/torch.in
leave_cuda_to_torch dev
lock clients requirements/clients.in

# The rest take their versions from that one, so the images run what the tests ran.
options="$options --constraints requirements/dev.txt"
# A server reads its tokeniser from the model, so the images leave out the client that would download one.
echo huggingface-hub | lock serve pyproject.toml --extra pictures --extra text --excludes -
lock train pyproject.toml --extra train
leave_cuda_to_torch train
echo huggingface-hub | lock gpu pyproject.toml --extra pictures --extra text --excludes - requirements/gpu.in --no-emit-package onnxruntime
lock test-gpu pyproject.toml --extra dev requirements/gpu.in --no-emit-package onnxruntime
lock system --group system
lock docs --group docs

# The serving benchmark's peers need other libraries than dropneck and each other, but the same onnxruntime.
options="--quiet --python-platform linux --python-version 3.11 --no-header --no-annotate $*"
peer() {
    name=$1
    shift
    printf '%s\n' "$@" "$(grep '^onnxruntime==' requirements/dev.txt)" | lock "peers/$name" -
}
peer bentoml bentoml==1.4.40 httptools orjson uvloop
peer kserve kserve==0.21.0
peer litserve litserve==0.2.19 httptools orjson uvloop
peer mlserver mlserver==1.7.1 httptools 'uvloop==0.21.*'
peer mosec mosec==0.9.8 orjson
peer fastembed fastembed==0.10.1 fastapi httptools orjson uvicorn uvloop
peer infinity 'infinity-emb[optimum,server,torch]==0.0.78' "$(grep '^torch==' requirements/torch.in)"
leave_cuda_to_torch peers/infinity
