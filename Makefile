PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip --disable-pip-version-check
KIT := build/gpu-kit.pyz
QUICK := tests/runtime tests/door

.PHONY: $(KIT) install demo test test-quick lint bench gpu-kit gpu-report llama-server soak lock

install: .venv/installed
ifdef CUDA
	CMAKE_ARGS=-DGGML_CUDA=on scripts/install-llama.sh $(BIN)/pip --force-reinstall --no-cache-dir --no-binary llama-cpp-python
endif

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "colony needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/pip
	@echo "Installing into .venv. The first build of llama.cpp takes minutes; pip keeps the result."
	scripts/install-llama.sh $(BIN)/pip
	$(PIP) install --quiet -r requirements.lock
	$(PIP) install --quiet --no-deps -e .
	touch $@

demo: .venv/installed
	$(BIN)/colony demo

test: .venv/installed
	$(BIN)/pytest -q -rs

test-quick: .venv/installed
	$(BIN)/pytest -q -m 'not model' $(QUICK)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(PIP) install --quiet -c requirements.lock -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks.runtime

# One file for a machine with CUDA, Python 3.12 and no network.
gpu-kit: $(BIN)/pip
	$(BIN)/python -m benchmarks.llm.kit.pack

gpu-report: $(KIT)
	$(BIN)/python $(KIT) $(ARGS)

# llama-server from llama-cpp-python's own sources, which the benchmarks compare with.
llama-server: $(KIT)
	$(BIN)/python $(KIT) build $(if $(CUDA),,--cpu)

$(KIT): $(BIN)/pip
	$(BIN)/python -m benchmarks.llm.kit.pack --kit $@ --python $$($(BIN)/python -V | grep -o '3\.[0-9]*')

soak: .venv/installed
	COLONY_SOAK=1 $(BIN)/pytest -q -o faulthandler_timeout=0 tests/faults tests/door/test_machine.py

lock:
	uv pip compile -q --universal --python-version 3.11 --extra dev --no-header --no-annotate pyproject.toml -o requirements.lock
