PYTHON ?= python3
# Extra arguments for pip, such as an index that holds another build of torch.
PIP_ARGS ?=

export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro test lint

repro: .venv/installed
	.venv/bin/dvc repro

test: lint
	.venv/bin/pytest -n 2 --dist loadfile

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python -m pip install -c constraints.txt $(PIP_ARGS) -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python -m pip install -c constraints.txt $(PIP_ARGS) -e '.[dev]'
	touch $@ .venv/installed
