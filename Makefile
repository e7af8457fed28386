PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet
QUICK := tests/config tests/nn tests/replay/test_priorities.py tests/agents/test_losses.py tests/backend/test_blocks.py \
	tests/checkpoint/test_directory.py tests/training/test_schedule.py tests/training/test_trainer.py \
	tests/record/test_group.py tests/test_spaces.py tests/test_public_api.py tests/test_stored_formats.py

.PHONY: train test test-all test-quick test-playground test-lowest lint format docs benchmark

train: $(VENV)/base-installed
	$(BIN)/border-jax train dqn_cartpole --out runs/cartpole
	$(BIN)/border-jax eval runs/cartpole

test: $(VENV)/dev-installed
	$(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder -m "not slow"

test-all: $(VENV)/dev-installed
	$(BIN)/pytest -n auto --dist loadfile

test-quick: $(VENV)/dev-installed
	$(BIN)/pytest -n auto --dist loadfile $(QUICK)

# Playground needs a newer MuJoCo than the other tests' robots.
test-playground:
	$(PYTHON) -m venv $(VENV)-playground
	$(VENV)-playground/bin/python -m pip install --quiet --editable ".[playground]" hypothesis pytest pytest-timeout
	$(VENV)-playground/bin/pytest tests/envs/test_playground.py tests/test_presets.py -k "playground or g1"

test-lowest: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)-lowest
	$(BIN)/uv pip install --quiet --python $(VENV)-lowest --resolution lowest-direct --editable ".[dev]"
	$(VENV)-lowest/bin/pytest -n auto --dist loadfile

lint: $(VENV)/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/dev-installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: $(VENV)/dev-installed
	$(BIN)/mkdocs build

benchmark: $(VENV)/base-installed
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base-installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev-installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/base-installed
