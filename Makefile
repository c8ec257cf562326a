# Each target installs what it needs into .venv, at the versions in requirements/.
PYTHON ?= python3
NEWEST ?= python3.14
BIN := .venv/bin

.PHONY: serve test test-newest test-system test-gpu lint docs demos locks

# Serve models/, which starts with the two demos. Options go in ARGS, as in: make serve ARGS="--port 9000"
serve: .venv/serve.installed
	$(BIN)/dropneck serve models $(ARGS)

test: .venv/dev.installed
	$(BIN)/pytest --numprocesses 2 $(ARGS)

# The serving tests, against an install from wheels, without torch, on the newest Python.
test-newest: .venv/dev.installed
	$(NEWEST) -m venv .venv-newest
	.venv-newest/bin/pip install --quiet --only-binary :all: --constraint requirements/dev.txt --editable ".[pictures,text]"
	DROPNECK_TEST_PYTHON=$(CURDIR)/.venv-newest/bin/python $(BIN)/pytest tests/server $(ARGS)

# Needs root, and the programs that .ci/run installs. For the GPU and training images: ARGS="-m large"
test-system: .venv/dev.installed .venv/system.installed
	$(BIN)/pytest tests/system -m "not large" $(ARGS)

# Training, serving and equality with the CPU on an NVIDIA GPU, and the speeds of `cpu`, `cuda` and `auto`.
# It has an environment of its own, of several gigabytes, since onnxruntime-gpu overwrites onnxruntime.
test-gpu:
	@nvidia-smi --list-gpus || { echo "make test-gpu needs an NVIDIA GPU and its driver, and found none."; exit 1; }
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install --quiet --no-deps --requirement requirements/test-gpu.txt --editable .
	.venv-gpu/bin/pytest tests/gpu $(ARGS)
	.venv-gpu/bin/python -m benchmarks.gpu

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/site. To read it with search: .venv/bin/mkdocs serve
docs: .venv/dev.installed .venv/docs.installed
	PATH="$(CURDIR)/$(BIN):$$PATH" mkdocs build

demos: .venv/dev.installed
	$(BIN)/python training/examples/demos.py

# Bring the locks in line with pyproject.toml. To move to newer releases: make locks ARGS=--upgrade
locks: | $(BIN)/pip
	$(BIN)/pip install --quiet 'uv>=0.13'
	UV=$(BIN)/uv sh requirements/lock.sh $(ARGS)

.venv/%.installed: requirements/%.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --constraint requirements/dev.txt --requirement $<
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dropneck needs Python 3.11 or later. Name one, as in: make serve PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
