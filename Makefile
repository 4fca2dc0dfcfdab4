PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
CPU_TORCH ?= https://download.pytorch.org/whl/cpu

.PHONY: demo test test-installs lint

demo: .venv/installed
	$(BIN)/birdnd demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

test-installs: .venv/installed-dev
	$(BIN)/pytest -m installs tests/test_installed_wheels.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv
# Linux's usual torch brings gigabytes of CUDA. It is the second choice where there is no GPU.
ifeq ($(shell uname)$(shell command -v nvidia-smi),Linux)
	-$(BIN)/pip install --retries 0 --timeout 15 --index-url $(CPU_TORCH) torch torchvision
endif

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[dev]"
	touch $@ .venv/installed
