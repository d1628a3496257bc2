PYTHON ?= python3
BIN := .venv/bin
PYTEST := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

.PHONY: install demo test test-slow lint check-wheel benchmark gpu

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	run=outputs/demo/$$(date +%Y-%m-%d_%H-%M-%S) && \
	$(BIN)/python scripts/train.py output_dir=$$run && \
	$(BIN)/python scripts/certify.py checkpoint=$$run/checkpoints/last.ckpt output_dir=$$run/certify

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: install
	.ci/check-wheel $(BIN)/python

benchmark: install
	$(BIN)/python scripts/benchmarks/peers.py

gpu: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 8 tests/*/test_cuda.py
	$(BIN)/python scripts/benchmarks/peers.py
