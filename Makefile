PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest -q -n auto --maxprocesses 4 --dist worksteal
# The tests start many Python processes. With no bytecode kept, each would compile PyTorch again.
TEST_ENV := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1

.PHONY: demo docs test test-oldest bench scores reproduce

demo: .venv/ready
	$(BIN)/rvnn demo

test: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(TEST_ENV) $(BIN)/$(PYTEST)

# The same tests, with every dependency at its lower bound in pyproject.toml.
test-oldest: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	grep -v setuptools $< | grep -oE '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > .venv-oldest/constraints.txt
	.venv-oldest/bin/pip install -q --no-compile -c .venv-oldest/constraints.txt -e ".[dev]"
	$(TEST_ENV) .venv-oldest/bin/$(PYTEST)

docs: .venv/ready-dev
	$(BIN)/python docs/replay.py
	$(BIN)/sphinx-build -q -W -c docs . site

bench: .venv/ready-dev
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.release

scores: .venv/ready-dev
	$(BIN)/python -m benchmarks.scores
	for each in corrections shifts transfer; do $(BIN)/python -m benchmarks.published $$each || exit; done

reproduce: .venv/ready-dev
	$(BIN)/python -m experiments $(ARGS)

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile -c constraints.txt -e .
	touch $@

.venv/ready-dev: .venv/ready
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[dev]"
	touch $@
