# Every target sets up what it needs in $(VENV), from only Python 3.10 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: demo test test-slow test-cpu bench bench-arm sweep lint schemas snapshots

demo: $(VENV)/has-base
	$(BIN)/python -m examples.demo

test: $(VENV)/has-test $(VENV)/has-oracles
	$(BIN)/python -m pytest -n auto -m "not slow" $(ARGS)

# The few that would take `make test` past five minutes on two cores.
test-slow: $(VENV)/has-test $(VENV)/has-oracles
	$(BIN)/python -m pytest -n auto -m slow $(ARGS)

# The tests that reach most of the generator, and a short fuzz, as code for a lesser CPU.
CPU ?= x86-64-v3
test-cpu: export SIMA_KERNELS_CPU = $(CPU)
test-cpu: $(VENV)/has-test $(VENV)/has-oracles
	$(BIN)/python -m pytest -n auto tests/conversions tests/functions tests/pipeline tests/images \
		tests/planner/test_bands.py tests/planner/test_lane_loads.py $(ARGS)
	$(BIN)/python -m fuzz.differential --seed 1 --minutes 0.5

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.table $(ARGS)

# Estimated cycles on the Cortex-A55 and A76. docs/arm.md lists the programs that this needs.
bench-arm: $(VENV)/has-base
	$(BIN)/python -m benchmarks.arm $(ARGS)

sweep: $(VENV)/has-bench
	$(BIN)/python -m benchmarks.sweep $(ARGS)

lint: $(VENV)/has-lint $(VENV)/has-test $(VENV)/has-onnx $(VENV)/has-pictures
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest -q tests/editors/check_types.py
	$(BIN)/lint-imports

schemas: $(VENV)/has-base
	$(BIN)/python -m sima_kernels.schema schemas

# The recorded schedules, fingerprints and Arm instruction counts. Read their diff before committing.
snapshots: $(VENV)/has-test
	$(BIN)/python -m tests.planner.snapshots
	$(BIN)/python -m tests.planner.fingerprints
	$(BIN)/python -m tests.export.instruction_counts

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
