PYTHON ?= python3
BIN := .venv/bin
RLLIB := .venv/rllib
INSPECT := .venv/inspect
LMMS := .venv/lmms-eval
VLLM_VENV ?= .venv-vllm

.PHONY: demo test test-ray test-rllib test-inspect test-harness test-install test-slow test-vllm lint reference perf gpu

demo: .venv/.installed
	$(BIN)/reframe demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow and not vllm and not ray"

test-ray: .venv/.installed-dev
	tools/loopback $(BIN)/pytest -m "(ray or tracker) and not slow and not vllm"

# RLlib pins Gymnasium, so that release, and what else RLlib adds to Ray, go in a folder of their own.
test-rllib: $(RLLIB)/.installed
	PYTHONPATH=$(abspath $(RLLIB)) tools/loopback $(BIN)/pytest tests/test_rllib.py

# Inspect lowers fsspec and python-dateutil, so it too has a folder of its own.
test-inspect: $(INSPECT)/.installed
	PYTHONPATH=$(abspath $(INSPECT)) tools/loopback $(BIN)/pytest tests/env/integrations/test_inspect.py

# These two need the demo's student. A demo that has finished is not trained again.
test-harness: $(LMMS)/.installed demo
	tools/loopback $(BIN)/pytest tests/cli/serve/test_student.py

test-install: .venv/.installed-dev demo
	$(BIN)/pytest tests/test_install.py

test-slow: .venv/.installed-dev
	$(BIN)/pytest -m "slow and not ray"
	tools/loopback $(BIN)/pytest -m "slow and (ray or tracker)"

# `tools/vllm-cpu-venv .venv-vllm` makes the venv. The tests have no network, so their one real model is fetched first.
test-vllm: $(VLLM_VENV)/.installed-dev
	-$(VLLM_VENV)/bin/hf download --quiet HuggingFaceTB/SmolVLM-256M-Instruct \
		--include "*.json" --include "*.txt" --include model.safetensors
	tools/loopback $(VLLM_VENV)/bin/python -m pytest -m vllm tests/vllm

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/.installed-dev
	$(BIN)/python -m tools.reference

# RECEIPTS=PATH adds the case with a real model to step_vs_trl.
perf: .venv/.installed-dev
	$(BIN)/python perf/step_vs_trl.py --json --repeats 3 $(if $(RECEIPTS),--receipts "$(RECEIPTS)")
	for script in rollout decode serve scoring env growth video memory; do $(BIN)/python perf/$$script.py --json || exit; done

# Installs nothing and needs no network. It uses PYTHON if you give that, or else .venv, or else python3.
GPU = $(if $(filter file,$(origin PYTHON)),,PYTHON='$(PYTHON)') sh tools/gpu
gpu:
	$(GPU)

# One part alone: gpu-tests, gpu-step, gpu-rollout, gpu-trl, gpu-scoring or gpu-rest.
gpu-%:
	$(GPU) $*

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ .venv/.installed

$(RLLIB)/.installed: .venv/.installed-dev
	rm -rf $(RLLIB)
	$(BIN)/python -m pip install --quiet --no-deps --target $(RLLIB) gymnasium==1.2.2 dm-tree attrs wrapt lz4 ormsgpack scipy
	touch $@

$(INSPECT)/.installed: .venv/.installed-dev
	rm -rf $(INSPECT)
	$(BIN)/python -m pip install --quiet --no-compile --target $(INSPECT) "inspect-ai>=0.3.298"
	touch $@

# lmms-eval needs an older PyAV than ours, and imports a module that filelock 4 has dropped.
$(LMMS)/.installed: .venv/.installed-dev
	rm -rf $(LMMS)
	tools/layered-venv $(BIN)/python $(LMMS)
	$(LMMS)/bin/python -m pip install --quiet --no-compile lmms-eval==0.7.3 "filelock<4"
	touch $@

$(VLLM_VENV)/.installed-dev: pyproject.toml
	@test -x $(VLLM_VENV)/bin/python || { echo "There is no $(VLLM_VENV). Run: tools/vllm-cpu-venv $(VLLM_VENV)"; exit 2; }
	$(VLLM_VENV)/bin/python -m pip install --quiet -e ".[dev]"
	touch $@
