PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint sweep fuzz bench docs

demo: .venv/.installed
	$(BIN)/torch2pb demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.test-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

sweep: .venv/.test-installed .venv/.zoo-installed
	$(BIN)/pytest -m sweep  # in one process: two at once take over 23 GB

fuzz: .venv/.test-installed
	FUZZ_SECONDS=600 $(BIN)/pytest --numprocesses 2 -rP tests/product/test_fuzz.py tests/conversion/test_rules.py

bench: .venv/.installed
	$(BIN)/python -m benchmarks

docs: .venv/.installed
	$(BIN)/python tools/operators_page.py > docs/operators.md
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tests.consumers

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.%-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ .venv/.installed
