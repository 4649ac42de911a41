# The system's Python, if it will do: one that pyenv has compiled is a third slower.
PYTHON ?= $(shell /usr/bin/python3 -c 'import ensurepip, tomllib' 2>/dev/null && echo /usr/bin/python3 || echo python3)
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test fuzz lint faults model bench compare image dist bytecode format lock

demo: $(READY)
	$(BIN)/keyhaul demo

# Twice the cores of a small machine, since many tests wait for a Lease or a timeout.
WORKERS ?= 4
test: lint bytecode
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

# SCALE times as many inputs as `make test` tries. A failure names its SEED.
SCALE ?= 20
SEED ?= $(shell date +%s)
fuzz: bytecode
	FUZZ_SCALE=$(SCALE) FUZZ_SEED=$(SEED) $(BIN)/pytest -n 2 -rP tests/robustness -k test_fuzz $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

TRIALS ?= 200
faults: bytecode
	FAULT_TRIALS=$(TRIALS) FAULT_SEED=$(SEED) $(BIN)/pytest -n 2 tests/faults $(ARGS)

# Histories until a fault has struck in STEPS steps. A failure prints the command that replays it.
STEPS ?= 1000
model: SEED = 1
model: bytecode
	$(BIN)/python -m tests.model --steps $(STEPS) --seed $(SEED) $(ARGS)

bench: bytecode
	$(BIN)/python -m bench $(if $(RIVALS),--rivals "$(RIVALS)") $(ARGS)

compare: bytecode
	$(BIN)/python -m compare --rivals "$(or $(RIVALS),$(error Give RIVALS=DIR))" $(ARGS)

# With the first engine that works, unless ENGINE names one. BUILD_ARGS go to its `build`.
IMAGE ?= keyhaul:dev
ENGINE ?= $(shell for each in docker podman buildah; do $$each info > /dev/null 2>&1 && echo $$each && break; done)
image: bytecode
	$(or $(ENGINE),$(error Neither docker, podman nor buildah works here)) build --tag "$(IMAGE)" \
		$(if $(BASE),--build-arg "BASE=$(BASE)") $(BUILD_ARGS) .
	IMAGE="$(IMAGE)" ENGINE="$(ENGINE)" $(BIN)/pytest tests/image/in_container.py $(ARGS)

# The wheel and the chart. IMAGE_REPOSITORY becomes the chart's default image.
dist: $(READY)
	$(BIN)/hatchling build --target wheel --directory dist
	$(BIN)/python deploy/package_chart.py dist "$(IMAGE_REPOSITORY)"

# As pip does for an installed copy. Some environments keep Python from caching it by itself.
bytecode: $(READY)
	$(BIN)/python -m compileall -q -j 0 src tests/support

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Needs uv. This form of lock file records no download addresses.
# The image gets the versions that the tests ran with.
LOCK := uv pip compile --quiet --universal --generate-hashes --no-header --python-version 3.11
lock:
	$(LOCK) --all-extras --group dev pyproject.toml -o requirements/dev.txt
	$(LOCK) --no-annotate -c requirements/dev.txt --all-extras pyproject.toml -o requirements/image.txt
	echo hatchling | $(LOCK) --no-annotate -c requirements/dev.txt - -o requirements/build.txt

$(READY): requirements/dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "keyhaul needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --require-hashes --no-deps -r requirements/dev.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
