PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip --disable-pip-version-check
BUILD := CMAKE_BUILD_PARALLEL_LEVEL=$$(getconf _NPROCESSORS_ONLN)
# colony does not use llama.cpp's multimodal tools.
LLAMA := -DLLAVA_BUILD=OFF

.PHONY: install demo test lint bench soak lock

install: .venv/installed
ifdef CUDA
	$(BUILD) CMAKE_ARGS="$(LLAMA) -DGGML_CUDA=on" $(PIP) install --force-reinstall --no-deps --no-cache-dir \
		--no-binary llama-cpp-python $$(grep '^llama-cpp-python==' requirements.lock)
endif

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "colony needs Python 3.11 or later; try make PYTHON=python3.12")'
	@echo "Installing into .venv. The first build of llama.cpp takes minutes (about 9 on two cores); pip keeps the result."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BUILD) CMAKE_ARGS="$(LLAMA)" $(PIP) install --quiet -r requirements.lock
	$(PIP) install --quiet --no-deps -e .
	touch $@

demo: .venv/installed
	$(BIN)/colony demo

test: .venv/installed
	$(BIN)/pytest -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(PIP) install --quiet -c requirements.lock -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks.runtime

soak: .venv/installed
	COLONY_SOAK=1 $(BIN)/pytest -q -o faulthandler_timeout=0 tests/faults tests/door/test_machine.py

lock:
	uv pip compile -q --universal --python-version 3.11 --extra dev --no-header --no-annotate pyproject.toml -o requirements.lock
