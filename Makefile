PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test bench scores reproduce

demo: .venv/ready
	$(BIN)/rvnn demo

# The tests start many Python processes. With no bytecode kept, each would compile PyTorch again.
test: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

docs: .venv/ready-dev
	$(BIN)/python docs/build.py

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
