# Each target does its own set-up, in a virtual environment inside the checkout.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-cache test-oldest test-training simulate lint bench clean

demo: $(VENV)/.has-base
	$(BIN)/python examples/demo.py $(WHERE)

test: $(VENV)/.has-test
	$(BIN)/python -m pytest $(ARGS)

# The disk cache's tests, at sizes that take too long for `make test`.
test-cache: $(VENV)/.has-test
	TFFS_TEST_FULL_SIZE=1 $(BIN)/python -m pytest tests/disk $(ARGS)

simulate: $(VENV)/.has-test
	$(BIN)/python tests/simulation/run.py $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# The lowest versions that pyproject.toml allows, without the libraries that need newer ones.
test-oldest:
	$(PYTHON) -m venv --clear $(VENV)-oldest
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml > $(VENV)-oldest/pins
	$(VENV)-oldest/bin/pip install --quiet -r $(VENV)-oldest/pins -e ".[test-base]"
	$(VENV)-oldest/bin/python -m pytest $(ARGS)

# The libraries of docs/training.md take gigabytes and hold fsspec back, so they stay apart.
test-training:
	$(MAKE) VENV=$(VENV)-training $(VENV)-training/.has-test-training
	$(VENV)-training/bin/python -m pytest tests/training $(ARGS)

clean:
	rm -rf $(VENV) $(VENV)-oldest $(VENV)-training

$(VENV)/.has-base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e .
	touch $@

.PRECIOUS: $(VENV)/.has-%
$(VENV)/.has-%: $(VENV)/.has-base
	$(BIN)/pip install --quiet -e ".[$*]"
	touch $@
