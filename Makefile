# Each target sets up what it needs in .venv. `make test BIN=path/to/bin` uses an environment of your own.
PYTHON ?= python3
BIN ?= .venv/bin
needs = $(if $(filter .venv/bin,$(BIN)),.venv/has-$(1))
unexport PYTHONDONTWRITEBYTECODE  # Or each process that a test starts would compile the package again.
pytest = $(BIN)/python -m pytest -q --ignore tests/integrations/frameworks

.PHONY: demo test test-slow test-postgres test-browser test-frameworks test-install test-lowest test-windows lint torture bench bench-billion

demo: $(call needs,demo)
	$(BIN)/python examples/digits_sweep.py
	$(BIN)/python examples/optimizer_study.py
	$(BIN)/python examples/digits_evaluation.py
	@echo "Open the dashboard: $(BIN)/resultstore ui --store runs/digits"

test: $(call needs,test)
	$(pytest) -n 3 --dist worksteal -m "not browser and not slow"

test-slow: $(call needs,test)
	$(pytest) -n 2 --dist worksteal -m slow

test-postgres: $(call needs,test)
	scripts/with-postgres $(pytest) -n 3 --dist worksteal -m "not browser and not outage"
	scripts/with-postgres $(pytest) -m outage

test-browser: $(call needs,test) $(call needs,browser)
	$(pytest) -n 2 --dist loadfile -m browser
	scripts/with-postgres $(pytest) -n 2 --dist loadfile -m browser tests/dashboard

test-frameworks:
	scripts/test-frameworks

test-windows:
	scripts/test-windows

test-lowest:
	PYTHON=$(PYTHON) scripts/test-lowest

test-install:
	PYTHON=$(PYTHON) scripts/test-install

lint: $(call needs,test) $(call needs,lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	scripts/lint-js $(BIN)/python

torture: $(call needs,demo)
	$(BIN)/python scripts/torture $(OPTIONS)

# With no PostgreSQL installed, its row is left out.
bench: $(call needs,test) $(call needs,browser)
	$(BIN)/python benchmarks/against_peers.py $(OPTIONS)
	$(BIN)/python benchmarks/against_release.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/upkeep.py
	$(BIN)/python benchmarks/drop_ins.py
	$(BIN)/python benchmarks/launching.py
	$(BIN)/python benchmarks/sweeps.py
	$(BIN)/python benchmarks/imports.py
	$(BIN)/python benchmarks/rich_values.py
	$(BIN)/python benchmarks/tables.py
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/dashboard.py
	POSTGRES_FSYNC=on $(if $(shell command -v pg_config),scripts/with-postgres) $(BIN)/python benchmarks/scale.py

bench-billion: $(call needs,test) $(call needs,browser)
	$(BIN)/python benchmarks/billion.py $(OPTIONS)
	POSTGRES_FSYNC=on scripts/with-postgres $(BIN)/python benchmarks/billion.py $(OPTIONS)

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -q -e ".[$*]"
	@touch $@
