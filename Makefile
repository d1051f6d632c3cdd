PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers
DATA ?= ../shared/data/imagenet200

# The frameworks are installed without bytecode, which saves minutes. The modules in use get theirs at first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all bench bench-peers lint format gpu-check image-check

# After `make test`, the demo needs no further install, and so no network.
demo: $(or $(wildcard .venv/dev),.venv/base)
	$(BIN)/gpuloader demo

# Each core has a test process, so OpenMP's further threads would only spin.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder -m "not exhaustive" $(ARGS)

test-all: test
	$(BIN)/pytest -n auto -m exhaustive $(ARGS)
	$(BIN)/python tests/lowest_versions.py $(ARGS)

bench: .venv/bench
	$(BIN)/python -m benchmarks "$(DATA)" $(if $(wildcard $(PEERS)/ready),--peer-python $(PEERS)/bin/python) $(ARGS)

# FFCV and SPDL need OpenCV, libjpeg-turbo and FFmpeg, so they get an environment of their own. Needs micromamba and g++.
bench-peers:
	micromamba create --yes --quiet --prefix "$(abspath $(PEERS))" --channel conda-forge python=3.11 pip \
		"py-opencv=4.*=headless*" libjpeg-turbo pkg-config ffmpeg pytorch-cpu numba psutil pillow
	PKG_CONFIG_PATH="$(abspath $(PEERS))/lib/pkgconfig" $(PEERS)/bin/pip install --quiet --no-cache-dir ffcv==1.0.2 spdl==0.8.0
	touch $(PEERS)/ready

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror kernels/*

format: .venv/dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i kernels/*

# Installs nothing, since GPU machines often have no network. docs/testing.md lists what it needs.
gpu-check:
	$(if $(wildcard .venv/dev),$(BIN)/python,$(PYTHON)) tests/gpu_check.py $(ARGS)

# Needs root, buildah and debootstrap, but no Docker engine. ARGS go to `buildah build`.
image-check:
	$(PYTHON) tests/image_check.py $(ARGS)

# Python 3.11's own pip cannot resolve PyTorch's pin of the CUDA toolkit beside ours.
.venv/pip:
	$(PYTHON) -m venv --upgrade-deps .venv
	touch $@

# With a driver at hand, the demo gets the CuPy that matches it.
.venv/base: pyproject.toml | .venv/pip
	$(BIN)/pip install --quiet -e ".$$(nvidia-smi 2>/dev/null | sed -En 's/.*CUDA Version: (1[23]).*/[cuda\1]/p')"
	touch $@

.venv/dev .venv/bench: pyproject.toml | .venv/pip
	$(BIN)/pip install --quiet --no-compile -e ".[$(@F)]"
	touch $@
