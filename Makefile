# Each target sets up its own virtual environment. PYTHON picks the interpreter.
PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint notebooks floors

demo: $(VENV)/.core
	$(VENV)/bin/python -m jaxortho

test: $(VENV)/.dev
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile $(TESTS)

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

notebooks: $(VENV)/.dev
	PATH="$(abspath $(VENV))/bin:$$PATH" jupyter execute notebooks/*.ipynb

# Puts the oldest versions that pyproject.toml allows into the environment.
floors: $(VENV)/.dev
	$(VENV)/bin/uv pip install -q --compile-bytecode -p $(VENV)/bin/python --upgrade --resolution lowest-direct \
		-r pyproject.toml --extra arviz --extra plot

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -q uv

$(VENV)/.core: pyproject.toml | $(VENV)/bin/uv
	$(VENV)/bin/uv pip install -q --compile-bytecode -p $(VENV)/bin/python -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/uv
	$(VENV)/bin/uv pip install -q --compile-bytecode -p $(VENV)/bin/python -e ".[test,dev]"
	touch $@
