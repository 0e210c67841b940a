PYTHON ?= python3
BIN := .venv/bin
EXTRAS := cluster,tensorboard,pretrained,parquet,xlsx,fasta

.PHONY: run test install

run: install
	$(BIN)/seqbench run history

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --group dev --editable ".[$(EXTRAS)]"
	touch $@
