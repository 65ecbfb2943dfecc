# Needs Python 3.11 or later. Each target first installs what it needs into .venv.
PYTHON ?= $(shell scripts/find-python.sh)
WORKERS ?= 3
TESTS ?=

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
DECLARED := pyproject.toml requirements.txt

.PHONY: help demo check test lint format tools lock

help:
	@echo 'make demo [SOURCE=docker]    a broker, the cloud and sample sites; SOURCE adds a real one'
	@echo 'make check                   the linters and the quick tests'
	@echo 'make test [TESTS=tests/edge] the tests, against real servers'
	@echo 'make lint                    ruff, mypy and the import contracts'
	@echo 'make format                  let ruff mend what it can'
	@echo 'make tools                   install the servers that the tests start'
	@echo 'make lock [UPGRADE=1]        rewrite requirements.txt from pyproject.toml'

demo: .venv/has-podcourier $(if $(filter cri cri:%,$(SOURCE)),.venv/has-cri)
	@exec $(BIN)/podcourier demo $${SOURCE:+--source "$$SOURCE"}

check: lint
	@$(MAKE) --no-print-directory test TESTS='-m "not slow" $(TESTS)'

test: .venv/has-dev
	@scripts/install-tools.sh || echo 'Tests that need a missing server will be skipped.'
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(TESTS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/has-dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

tools:
	@scripts/install-tools.sh

# One resolution for every platform and every Python from 3.11 on. Pins move only with UPGRADE=1.
lock: .venv/has-uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--system-certs --quiet --no-annotate --custom-compile-command 'make lock' \
		--output-file requirements.txt $(if $(UPGRADE),--upgrade)

.venv/has-pip:
	@test -n '$(PYTHON)' || { echo 'Python 3.11 or later is not on PATH. Install it, or pass PYTHON=PATH.' >&2; exit 1; }
	'$(PYTHON)' -m venv .venv
	@touch $@

.venv/has-podcourier: $(DECLARED) | .venv/has-pip
	@echo 'Installing podcourier into .venv'
	@$(INSTALL) --constraint requirements.txt --editable .
	@touch $@

.venv/has-cri: .venv/has-podcourier
	@echo 'Installing the cri extra into .venv'
	@$(INSTALL) --constraint requirements.txt --editable '.[cri]'
	@touch $@

.venv/has-dev: $(DECLARED) | .venv/has-pip
	@echo 'Installing podcourier, its extras and the development tools into .venv'
	@$(INSTALL) --requirement requirements.txt --editable '.[postgres,cri,notify]'
	@touch $@ .venv/has-podcourier .venv/has-cri

.venv/has-uv: | .venv/has-pip
	@$(INSTALL) 'uv>=0.13'
	@touch $@
