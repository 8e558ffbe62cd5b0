# make detect train eval DATASET=hicodet ROOT=/data/hico RECIPE=idn SET="train.seed=1" WORKERS=8
#
# Variables are taken from the command line only: names such as ROOT are often set in a shell.
DATASET = demo
ROOT =
RECIPE =
SET =
CACHE = cache
WORKERS =
ARGS =
STUDY = regrouping
OUT = report.html
VENV = .venv
PYTHON = python3
CONDA = micromamba
# Of detectron2: `cuda` or `cpu`. Set it on a login node that has no GPU itself.
BUILD = $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo cuda || echo cpu)

BIN = $(VENV)/bin
READY = $(VENV)/.ready
USABLE = import sys; sys.version_info >= (3, 11) or sys.exit(1)
quote = '$(subst ','\'',$(1))'
option = $(if $(2),$(1) $(call quote,$(2)))
OPTIONS = $(strip --dataset $(call quote,$(DATASET)) $(call option,--root,$(ROOT)) \
	$(call option,--recipe,$(RECIPE)) $(foreach change,$(SET),--set $(call quote,$(change))) \
	--cache $(call quote,$(CACHE)) $(call option,--workers,$(WORKERS)) $(ARGS))
STAGES = detect parts extract train score regroup

.PHONY: help setup setup-detectron2 $(STAGES) eval ablate report status lint test test-slow \
	test-gpu test-detectron2 bench model
.NOTPARALLEL:

help:
	@echo "make setup | $(STAGES) eval | ablate | report | status | test | test-slow | test-gpu | bench"
	@echo "     DATASET= ROOT= RECIPE= SET=\"a=b c=d\" CACHE= WORKERS= ARGS= STUDY= OUT="

setup: $(READY)

.venv/.ready: setup.cfg
	@.venv/bin/python -c '$(USABLE); import pip' 2>/dev/null || { \
		$(PYTHON) -c '$(USABLE)' 2>/dev/null || { \
			echo "hoipipe needs Python 3.11 or later, which $(PYTHON) is not." \
				"Name one, as in: make setup PYTHON=python3.12" >&2; exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }
	.venv/bin/python -m pip install --quiet --editable '.[dev]' >&2
	@touch $@

setup-detectron2: .venv-detectron2/.ready

# detectron2 is on conda-forge, not PyPI. Conda installs a CUDA build only if it believes in a driver.
.venv-detectron2/.ready: setup.cfg
	$(if $(filter cuda,$(BUILD)),nvidia-smi >/dev/null 2>&1 || export CONDA_OVERRIDE_CUDA=12.9;) \
	$(CONDA) create --yes --quiet --prefix "$(CURDIR)/.venv-detectron2" --override-channels \
		--channel conda-forge python=3.12 pip 'detectron2=*=$(BUILD)*' 'pytorch=*=$(BUILD)*' >&2
	.venv-detectron2/bin/python -m pip install --quiet --editable . pytest hypothesis >&2
	@touch $@

# Before a later stage, `detect` and `parts` go on to `extract`. So every network is tried, and the disk
# is checked, before the first one runs.
LATER = $(filter extract train score regroup eval,$(MAKECMDGOALS))
command = $(if $(and $(LATER),$(filter detect parts,$(1))),extract,$(1))

$(STAGES) status: $(READY)
	@$(BIN)/hoipipe $(call command,$@) $(OPTIONS)

eval: $(READY)
	@$(BIN)/hoipipe evaluate $(OPTIONS)

ablate: $(READY)
	@$(BIN)/hoipipe ablate $(call quote,$(STUDY)) $(OPTIONS)

report: $(READY)
	@$(BIN)/hoipipe report --out $(call quote,$(OUT)) $(OPTIONS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: $(READY)
	$(BIN)/python -m pytest $(ARGS)

test-slow: $(READY)
	$(BIN)/python -m pytest -m slow $(ARGS)

test-gpu: $(READY)
	$(BIN)/python -m pytest -m gpu $(ARGS)
	$(BIN)/python -m benchmarks.gpu

test-detectron2: .venv-detectron2/.ready
	.venv-detectron2/bin/python -m pytest -m detectron2 tests/models/networks/test_detectron2.py $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

model: $(READY)
	PATH="$(abspath $(BIN)):$$PATH" scripts/build-model.sh $(call quote,$(ROOT)) $(call quote,$(CACHE))
