PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
TARGET ?= HalfCheetah-v5

.PHONY: install train test test-slow test-gpu lint docs

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

train: install
	$(BIN)/dist-pg train $(TARGET) $(ARGS)

test: install
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: install
	$(PYTEST) -m slow $(ARGS)

# It installs nothing and needs neither Ray nor MLflow: a machine with a GPU may be offline.
test-gpu: PYTHON := $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
test-gpu:
	$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU.")'
	$(PYTHON) -m pytest tests/learning/test_gpu.py
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) benchmarks/learner.py --device cuda

docs: install
	{ sed '/^| Setting | Default/,$$d' docs/settings.md; $(BIN)/python -m dist_pg.config.reference; } >docs/settings.new
	mv docs/settings.new docs/settings.md

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
