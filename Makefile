# Needs only make and some python3: uv lives in a private venv and finds or downloads Python 3.13.
UV := .tools/uv/bin/uv
BIN := .venv/bin
export UV_SYSTEM_CERTS := true

.PHONY: install demo test lint bench soak fuzz lock
install: .venv/.installed

$(UV):
	python3 -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check 'uv==0.14.0'

.venv/.installed: requirements.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --no-deps --require-hashes -r requirements.txt
	$(UV) pip install --quiet --python .venv --no-deps --editable .
	touch $@

.venv/.dev: requirements-dev.txt .venv/.installed
	$(UV) pip install --quiet --python .venv --compile-bytecode --no-deps --require-hashes -r requirements-dev.txt
	touch $@

demo: install
	@$(BIN)/cardgate demo

test: .venv/.dev
	$(BIN)/pytest -q -n 3 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m tests.bench.proxy $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.bench.soak $(ARGS)

fuzz: .venv/.dev
	$(UV) pip install --quiet --python .venv --target .tools/fuzz 'atheris==3.1.0'
	PYTHONPATH=.tools/fuzz $(BIN)/python -m tests.fuzz.run $(or $(ARGS),600)

COMPILE := $(UV) pip compile --quiet --universal --python-version 3.12 --generate-hashes --no-header --no-annotate
lock: | $(UV)
	$(COMPILE) pyproject.toml -o requirements.txt
	$(COMPILE) pyproject.toml --group dev -c requirements.txt -o requirements-dev.txt
