ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif

.PHONY: train test gpu-check lint docs
train: .venv/installed  # for example: make train ARGS="model=cnn data=mnist"
	"$(BIN)/python" -m src.train $(ARGS)

test: .venv/installed
	"$(BIN)/python" -m pytest -n 3 --dist worksteal $(ARGS)

gpu-check: .venv/installed  # the GPU tests and benchmarks, into outputs/gpu-check.md
	"$(BIN)/python" benchmarks/gpu_check.py $(ARGS)

lint: .venv/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

docs: .venv/installed  # after editing conf/ or a loop that the docs show
	"$(BIN)/python" docs/generate.py

.venv/installed: pyproject.toml
	$(PYTHON) install.py
