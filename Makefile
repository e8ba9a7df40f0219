PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Each worker loads torch, and may start a browser and a kernel.
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile --max-worker-restart=0
SCHEMA_TYPES := $(BIN)/python js/schema.py | (cd js && npm run --silent types)

.PHONY: demo docs test test-quick test-js test-installs test-windows test-gpu gpu-kit lint bench gallery states pictures soak bundle environment

demo: .venv/demo.stamp
	$(BIN)/actiscope demo $(ARGS)

docs: .venv/docs.stamp
	$(BIN)/python docs/generate_api.py
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	@echo "Open site/docs/index.html"

# ARGS is for pytest, so the front end's tests run only without it.
JS_TESTS := $(if $(strip $(ARGS)),,test-js)

test: environment .venv/managers $(JS_TESTS)
	$(PYTEST) $(ARGS)

test-quick: environment $(JS_TESTS)
	$(PYTEST) -m 'not slow' $(ARGS)

test-js: js/node_modules
	cd js && npm run --silent test

test-installs: environment
	$(INSTALL) uv
	$(BIN)/python -m tests.cli.installs $(PYTHON)

test-windows: environment
	$(INSTALL) uv
	$(BIN)/python -m tests.windows.wine .venv/windows $(ARGS)

# Neither makes a .venv: PYTHON is one that already has torch for CUDA.
test-gpu:
	$(PYTHON) -m benchmarks.gpu.kit run $(ARGS)

gpu-kit:
	$(PYTHON) -m benchmarks.gpu.kit fetch

bench: environment
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

gallery: environment
	$(BIN)/python -m tests.browser.gallery gallery $(ARGS)

states: environment
	$(BIN)/python -m tests.browser.states gallery

pictures: environment
	$(BIN)/python -m tests.browser.manual docs/images $(ARGS)

soak: environment
	$(BIN)/python -m tests.faults.soak 100000 50 200
	$(BIN)/python -m tests.io.soak

lint: environment js/node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports
	$(SCHEMA_TYPES) | diff js/src/schema.ts - || \
	  { echo "js/src/schema.ts is out of date: run make bundle"; exit 1; }
	cd js && npm run --silent check
	fresh=$$(mktemp -d) && (cd js && npm run --silent build -- --outdir=$$fresh && \
	  npm run --silent licences > $$fresh/LICENCES.txt) && \
	  diff -rq $$fresh src/actiscope/ui/notebook/static || \
	  { echo "The bundle is out of date: run make bundle"; exit 1; }

bundle: environment js/node_modules
	$(SCHEMA_TYPES) > js/src/schema.ts
	cd js && npm run --silent format && npm run --silent build && \
	  npm run --silent licences > ../src/actiscope/ui/notebook/static/LICENCES.txt

environment: .venv/test.stamp

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing actiscope, PyTorch and JupyterLab into .venv; this takes a few minutes."
	$(INSTALL) --editable '.[demo]'
	touch $@

.venv/docs.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[docs]'
	touch $@

# The browser tests also run on ipykernel 6 and on the releases that Colab has, each from a folder.
COLAB := anywidget==0.9.21 ipykernel==6.17.1 ipython==7.34.0 ipywidgets==7.7.1 \
  jupyter_client==7.4.9 traitlets==5.7.1 backcall decorator entrypoints ipython_genutils \
  nest_asyncio pickleshare
.venv/test.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test]'
	$(INSTALL) --upgrade --no-deps --target .venv/ipykernel6 'ipykernel<7' nest_asyncio
	$(INSTALL) --upgrade --no-deps --target .venv/colab $(COLAB)
	touch $@

# VS Code's widget manager with the loader that it needs, and the controls that Colab's bundles.
.venv/managers: | $(BIN)/python
	mkdir -p $@.new && cd $@.new && npm pack --silent \
	  @vscode/jupyter-ipywidgets8@1.0.9 requirejs@2.3.7 @jupyter-widgets/controls@4.0.0-alpha.3
	mv $@.new $@

js/node_modules: js/package-lock.json
	cd js && npm ci --no-audit --no-fund
	touch $@
