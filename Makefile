# Each target sets up what it needs in .venv. `make test BIN=path/to/bin` uses an environment of your own.
PYTHON ?= python3
BIN ?= .venv/bin
needs = $(if $(filter .venv/bin,$(BIN)),.venv/has-$(1))

.PHONY: demo test test-postgres lint

demo: $(call needs,demo)
	$(BIN)/python examples/digits_sweep.py

test: $(call needs,test)
	$(BIN)/python -m pytest -q -n 2 -m "not browser" --ignore tests/integrations/frameworks

test-postgres: $(call needs,test)
	scripts/with-postgres $(BIN)/python -m pytest -q -n 2 -m "not browser" --ignore tests/integrations/frameworks

lint: $(call needs,test) $(call needs,lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -q -e ".[$*]"
	@touch $@
