# Each target installs what it needs into .venv, at the versions in requirements/.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test test-system lint demos locks

# Serve models/, which starts with the two demos. Options go in ARGS, as in: make serve ARGS="--port 9000"
serve: .venv/serve.installed
	$(BIN)/dropneck serve models $(ARGS)

test: .venv/dev.installed
	$(BIN)/pytest $(ARGS)

# Needs root, and the programs that .ci/run installs. For the GPU and training images: ARGS="-m large"
test-system: .venv/dev.installed .venv/system.installed
	$(BIN)/pytest tests/system -m "not large" $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demos: .venv/dev.installed
	$(BIN)/python training/examples/demos.py

# Bring the locks in line with pyproject.toml. To move to newer releases: make locks ARGS=--upgrade
locks: | $(BIN)/pip
	$(BIN)/pip install --quiet 'uv>=0.13'
	UV=$(BIN)/uv sh requirements/lock.sh $(ARGS)

.venv/%.installed: requirements/%.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --requirement $<
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dropneck needs Python 3.11 or later. Name one, as in: make serve PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
