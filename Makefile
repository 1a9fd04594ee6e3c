# `make serve` and `make test` each set up .venv first. They need only Python 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test test-all lint bench

serve: .venv/base
	$(BIN)/poolserve serve $(ARGS)

test: .venv/test
	$(BIN)/pytest -m 'not slow' --numprocesses auto --maxprocesses 4 $(ARGS)

test-all: .venv/test .venv/frameworks/ready
	$(BIN)/pytest $(ARGS)

lint: .venv/test .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/bench
	$(BIN)/python -m benchmarks.kernels --typical
	$(BIN)/python -m benchmarks.kernels --chart docs/kernels.svg $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# The real frameworks, in which the slow tests run ports and verdicts. TensorFlow needs NumPy 2, and MindSpore 1.26.
.venv/frameworks/ready: tests/real/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	$(@D)/bin/pip install --quiet --upgrade --target $(@D)/for-mindspore 'numpy==1.26.*' 'ml_dtypes==0.5.*'
	touch $@

.venv/test .venv/lint .venv/bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$(@F)]'
	$(if $(filter bench,$(@F)),$(BIN)/pip uninstall --quiet --yes openvino-telemetry)
	touch $@
