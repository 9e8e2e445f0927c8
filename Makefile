PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint docs
train: .venv/installed  # for example: make train ARGS="model=cnn data=mnist"
	$(BIN)/python -m src.train $(ARGS)

test: .venv/installed
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed  # after editing conf/ or a loop that the docs show
	$(BIN)/python docs/generate.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@
