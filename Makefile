BIN := .venv/bin
PYTHON ?= python$(file <.python-version)

.PHONY: image test test-unit test-integration test-python3.10 test-podman test-full bench lint locks golden docs machine

image: machine  ## set this machine up, then build and test llm-train
	$(BIN)/imagebuilder setup
	$(BIN)/imagebuilder build --stack llm-train

test: lint machine  ## unit tests, and beside them integration tests on one small real image
	$(MAKE) --jobs=2 --keep-going --output-sync test-integration test-unit

test-unit: test-python3.10  ## what needs no engine
	$(BIN)/pytest tests/unit

test-integration: machine
	$(BIN)/pytest --ignore=tests/unit --durations=10

test-python3.10: .venv/installed  ## the unit tests of what runs inside images, on their oldest Python
	$(BIN)/python scripts/test_in_image_python.py

test-podman: machine  ## the same integration tests with Podman as the engine
	IMAGEBUILDER_ENGINE=podman $(BIN)/pytest tests/integration --durations=10

test-full: machine  ## full-size builds on every kind of base, and the slower fault tests
	$(BIN)/pytest -m full --durations=10

bench: machine  ## the comparison in docs/performance.md; as root, on an idle machine, for many hours; FLAGS=--help
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev,bench]'
	$(BIN)/python -m benchmarks.builds $(FLAGS)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/lint_shell.py
	$(BIN)/imagebuilder lock --locked --out locks >/dev/null

locks: .venv/installed  ## rewrite the built-in locks; FLAGS=--upgrade raises the pins
	$(BIN)/imagebuilder lock --out locks $(FLAGS)

golden: .venv/installed  ## renew the golden Dockerfiles
	RENEW_GOLDEN_FILES=1 $(BIN)/pytest --quiet tests/unit/render/test_golden.py

docs: .venv/installed  ## renew the command reference
	$(BIN)/python scripts/write_command_reference.py

machine: .venv/installed
	scripts/ensure-engine

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@
