PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/has-base
	$(BIN)/everyclass demo

test: .venv/has-test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -q

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
