PYTHON ?= python3
BIN = .venv/bin
UV = .venv-uv/bin/uv
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.13
TESTS ?= --numprocesses 2 --dist worksteal

.PHONY: demo test lint sweep fuzz ranges oldest newest bench docs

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

ranges: oldest newest

oldest: $(UV)
	$(UV) venv --quiet --clear --seed --python $(OLDEST_PYTHON) .venv-$@
	$(UV) pip compile --quiet --python .venv-$@ --resolution lowest-direct --no-deps pyproject.toml > .venv-$@/bounds.txt
	$(UV) pip install --quiet --python .venv-$@ --constraints .venv-$@/bounds.txt --editable '.[test]'
	.venv-$@/bin/pytest $(TESTS)

newest: $(UV)
	$(UV) venv --quiet --clear --seed --python $(NEWEST_PYTHON) .venv-$@
	$(UV) pip install --quiet --python .venv-$@ --editable '.[test]'
	.venv-$@/bin/pytest $(TESTS)

bench: .venv/.test-installed
	$(BIN)/python -m benchmarks

docs: .venv/.installed
	$(BIN)/python tools/operators_page.py > docs/operators.md
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tests.consumers

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.%-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ .venv/.installed
