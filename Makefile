PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint test-gpu

install: .venv/installed

# In setuptools' default editable mode, a script beside the clone imports its folder as an empty package.
.venv/installed: pyproject.toml constraints.txt
	@echo "Installing into .venv. The first time, this takes some minutes."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]' \
		--config-settings editable_mode=compat
	touch $@

demo: install
	$(BIN)/ki67dask demo --out demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-gpu: install
	$(BIN)/pytest -rs tests/inference/test_cuda.py
	$(BIN)/python benchmarks/network.py --gpu
