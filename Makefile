# Every target sets up what it needs in $(VENV), from only Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: demo test bench sweep lint schemas

demo: $(VENV)/has-base
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test $(VENV)/has-oracles
	$(BIN)/python -m pytest -n auto $(ARGS)

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.table $(ARGS)

sweep: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.sweep $(ARGS)

lint: $(VENV)/has-lint $(VENV)/has-onnx $(VENV)/has-pictures
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: $(VENV)/has-base
	$(BIN)/python -m sima_kernels.schema schemas

$(VENV)/has-base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	@touch $@

# Some of these runtimes have no wheel for some platforms, and their tests skip without them.
$(VENV)/has-oracles: $(VENV)/has-base
	$(INSTALL) ".[oracles]" && touch $@ \
		|| echo "Could not install the runtimes to compare with: their tests will be skipped."

$(VENV)/has-%: $(VENV)/has-base
	$(INSTALL) ".[$*]"
	@touch $@
