PYTHON ?= python3
BIN := .conda/bin
GPU_PYTHON ?= $(BIN)/python

.PHONY: demo env test test-gpu lint test-light-install

env: .conda/.installed

demo: env
	$(BIN)/python tools/demo.py

test: env
	$(BIN)/python -m pytest

# The benchmark runs even if a test fails. `make test-gpu GPU_PYTHON=python3` uses another environment.
test-gpu:
	export PYTHONPATH="$(CURDIR):$$PYTHONPATH" HF_HUB_OFFLINE=1; \
	OMP_NUM_THREADS=3 timeout 320 $(GPU_PYTHON) -m pytest --device cuda -n auto --maxprocesses 8 --tb=short -rf; status=$$?; \
	timeout 150 $(GPU_PYTHON) tools/benchmark_gpu.py && exit $$status

test-light-install:
	$(PYTHON) tools/check_light_install.py

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# py-rattler installs conda packages, so the machine needs no conda.
.conda/.created: environment.yml
	$(PYTHON) -m venv .bootstrap
	.bootstrap/bin/python -m pip install --quiet py-rattler pyyaml
	.bootstrap/bin/python tools/create_env.py environment.yml .conda
	rm -rf .bootstrap
	touch $@

# Detectron2's metadata asks for a code formatter that it never imports, hence --no-warn-conflicts.
.conda/.installed: .conda/.created setup.py
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --root-user-action=ignore --editable ".[dev]"
	touch $@
