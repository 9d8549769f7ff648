PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled when they are first imported, and kept. Most of those installed never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-gpu test-install fuzz

demo: .venv/pentad
	$(BIN)/pentad demo

# The oracles get one thread each, since their idle threads spin.
test: .venv/tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For a machine with an NVIDIA GPU. It uses the active Python, and installs nothing.
test-gpu: export PYTHONPATH := src$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu:
	$(PYTHON) -m pentad demo --device cuda
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest -q -m "gpu and not hub" $$($(PYTHON) -c "import xdist" 2>/dev/null && echo --numprocesses=auto --dist=worksteal)
	$(PYTHON) -m pentad bench gemm --device cuda
	$(PYTHON) -m pentad bench kernels --device cuda

# Installs the last commit into new environments, with each of these Pythons.
PYTHONS ?= $(PYTHON)
test-install:
	$(PYTHON) tests/install.py $(PYTHONS)

# Random graphs, kernels and inputs to parsers. It too uses the active Python.
GRAPHS ?= 1000
KERNELS ?= 50
INPUTS ?= 2000
SEED ?= 0
DEVICE ?= cpu
PROCESSES ?= 2
fuzz: export PYTHONPATH := src:tests$(if $(PYTHONPATH),:$(PYTHONPATH))
fuzz:
	$(PYTHON) -m fuzz --graphs $(GRAPHS) --kernels $(KERNELS) --inputs $(INPUTS) --seed $(SEED) --device $(DEVICE) \
		--processes $(PROCESSES)

.venv/pentad: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/tests: .venv/pentad constraints.txt
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[test]"
	touch $@
