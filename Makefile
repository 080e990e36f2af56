PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
TARGET ?= HalfCheetah-v5
OLDEST := VENV=build/oldest CONSTRAINTS=build/floors.txt

.PHONY: install install-oldest train test test-slow test-oldest test-gpu lint docs

install: $(VENV)/.for-tests

$(VENV)/.for-training $(VENV)/.for-tests: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint $(CONSTRAINTS) --editable '.$(if $(filter %tests,$@),[dev])'
	touch $@ $(VENV)/.for-training

# Each floor of pyproject.toml as an exact version. TORCH=2.13.0 takes that in place of torch's.
build/floors.txt: pyproject.toml
	mkdir -p build
	sed -n '/^dependencies/,/^dev/p' $< | grep -Eo '"[^"]+>=[^"]+"' \
	  | sed -E 's/"|\[.*\]//g; s/>=/==/; $(if $(TORCH),s/^torch==.*/torch==$(TORCH)/)' >$@

install-oldest:
	$(MAKE) install $(OLDEST)

test-oldest:
	$(MAKE) test $(OLDEST)

train: $(VENV)/.for-training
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
	$(BIN)/python -m dist_pg.config.write_types >dist_pg/config/typed.new
	mv dist_pg/config/typed.new dist_pg/config/typed.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
