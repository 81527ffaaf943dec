PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint types docs install lock

demo: install
	$(BIN)/ragmeter demo
	@echo "To use those commands, first: source $(BIN)/activate"

test: install
	$(BIN)/pytest -n 2 --dist loadfile

lint: install types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# Mypy cannot follow the package-dir mapping, so it reads a copy that is laid out as installed.
types: install
	tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT && \
	cp -Rp src/ragmeter "$$tree" && cp -Rp cli flows tasks profiles "$$tree/ragmeter" && cd "$$tree" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" --cache-dir "$(CURDIR)/.mypy_cache" ragmeter

docs: install
	$(BIN)/python docs/reference.py

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ragmeter needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[local,dask,redis,dev]'
	touch $@

lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock
