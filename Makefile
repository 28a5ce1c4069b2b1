# `make PYTHON=/path/to/python …` selects another interpreter.
PYTHON ?= python3.15
# Peers that exclude Python 3.15 get their own interpreter, and never import dptui.
TUMULT_PYTHON ?= python3.14
OPAKE_PYTHON ?= python3.13

BIN = .venv/bin
BENCH = .venv/bench/bin
INSTALL = pip install --quiet --disable-pip-version-check
# Its dm-tree requirement has no build for Python 3.15, and only its own tests import that.
DP_ACCOUNTING = --no-deps dp-accounting==0.7.0
# One environment for each set of libraries that the adapters are tested against.
INTEROP = accountants opacus tumult

.PHONY: run test check wheel interop bench bench-opake screenshot

run: .venv/has-app
	@$(BIN)/python -m compileall -q dptui
	@$(BIN)/dptui $(FILE)

test: .venv/has-dev
	$(BIN)/pytest -q -n auto

check: test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/has-dev
	$(BIN)/python -m tests.check_install

interop: .venv/has-app $(INTEROP:%=.venv/has-interop-%)
	@set -ex; for set in $(INTEROP); do \
		DPTUI=$(abspath $(BIN)/dptui) .venv/interop-$$set/bin/pytest -q tests/interop/$$set; done

bench: .venv/has-bench
	@$(BENCH)/python -m compileall -q dptui
	$(BENCH)/python -m benchmarks $(ONLY)

bench-opake: .venv/has-bench .venv/has-opake
	$(BENCH)/python -m benchmarks.accounting --opake-python .venv/opake/bin/python

screenshot: .venv/has-dev
	$(BIN)/python -m docs.screenshot

.venv/interop-tumult/bin/pip: override PYTHON = $(TUMULT_PYTHON)
.venv/opake/bin/pip: override PYTHON = $(OPAKE_PYTHON)

$(BIN)/pip $(BENCH)/pip .venv/opake/bin/pip $(INTEROP:%=.venv/interop-%/bin/pip):
	@$(PYTHON) -c '' || { echo "$(PYTHON) is required to create $(@D:/bin=)"; exit 1; }
	$(PYTHON) -m venv $(@D:/bin=)

.venv/has-app: pyproject.toml | $(BIN)/pip
	$(BIN)/$(INSTALL) --editable .
	@touch $@

.venv/has-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/has-app

.venv/has-bench: pyproject.toml | $(BENCH)/pip
	$(BENCH)/$(INSTALL) --editable '.[bench]'
	$(BENCH)/$(INSTALL) $(DP_ACCOUNTING)
	@touch $@

.venv/has-opake: | .venv/opake/bin/pip
	.venv/opake/bin/$(INSTALL) opake-accounting==0.16.1
	@touch $@

.venv/has-interop-%: tests/interop/%/requirements.txt pyproject.toml | .venv/interop-%/bin/pip
	.venv/interop-$*/bin/$(INSTALL) --requirement $<
	$(if $(filter accountants,$*),.venv/interop-$*/bin/$(INSTALL) $(DP_ACCOUNTING))
	@touch $@
