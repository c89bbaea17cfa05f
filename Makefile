PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
# Most tests wait for a server, so there are more workers than cores. Each takes one test at a time, to share the slow ones.
WORKERS := -n 6 --maxschedchunk 1
# The random histories would take half of the time.
QUICK := -n 3 tests/unit --ignore tests/unit/engine/test_properties.py

.PHONY: demo test test-long test-quick test-image-python test-oldest lint lab bench faults soak authors precision stalls generate

demo: .venv/.product
	@$(BIN)/streamer demo

test: lab-tools
	$(BIN)/pytest -q $(WORKERS) -m 'not long' $(ARGS)

# One at a time, since they hold Streamer to its deadlines.
test-long: lab-tools
	$(BIN)/pytest -q -m long -rP $(ARGS)

test-quick: .venv/.dev
	$(BIN)/pytest -q $(QUICK) $(ARGS)

# The quick tests, on the Python that the container image has.
test-image-python: .venv/.dev
	@$(BIN)/python -c 'from tests.lab.tools import conda; conda("python")'
	.lab/python/bin/python -m venv .lab/image
	.lab/image/bin/python -m pip install -q --no-compile -e '.[dev]'
	.lab/image/bin/pytest -q $(QUICK) $(ARGS)

test-oldest: lab-tools
	$(PYTHON) -m venv .lab/oldest
	.lab/oldest/bin/python -m pip install -q --no-compile -e '.[dev]'
	sed -n 's/^  "\(.*\)>=\([0-9.]*\)[",].*/\1==\2/p' pyproject.toml | xargs .lab/oldest/bin/python -m pip install -q
	.lab/oldest/bin/pytest -q $(WORKERS) -m 'not long' -k 'not generated_files' $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lab: lab-tools
	@$(BIN)/python -m tests.lab

bench: lab-tools
	$(BIN)/python -m benchmarks $(ARGS)

faults: lab-tools
	$(BIN)/python -m tests.campaign $(ARGS)

soak: lab-tools
	$(BIN)/python -m tests.campaign.soak $(ARGS)

authors: lab-tools
	$(BIN)/python -m tests.campaign.authors $(ARGS)
	$(BIN)/python -m tests.campaign.departures

stalls: lab-tools
	$(BIN)/python -m tests.campaign.stalls $(ARGS)

precision: lab-tools
	$(BIN)/python -m tests.campaign.precision $(ARGS)

# The JSON Schemas and docs/rules.md, from the types and the docstrings.
generate: .venv/.dev
	$(BIN)/python -m tests.generated

.PHONY: lab-tools
lab-tools: .venv/.dev
	@$(BIN)/python -m tests.lab.tools

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -e '.[dev]'
	@touch $@ .venv/.product
