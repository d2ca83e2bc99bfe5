PYTHON ?= python3
BIN := .venv/bin
OLDEST_RAY := $(shell sed -n 's/^ *"ray>=\([0-9.]*\),.*/\1/p' pyproject.toml)

.PHONY: build run test quick docs test-cluster test-oldest-ray test-slurm lint bench compare

# Compiles the modules that have changed.
build: .venv/.run
	@$(BIN)/python hatch_build.py

run: build
	$(BIN)/peergrid run demo

# Many tests wait for other processes, so three workers keep two cores busy.
test: .venv/.dev build
	$(BIN)/pytest -q -n 3 --dist loadgroup

quick: .venv/.dev build
	$(BIN)/pytest -q -n 2 --dist loadgroup -m 'not slow'

# As root. It gets a network with no way out, and processes that all end with it.
test-cluster: .venv/.cluster build
	unshare --net --pid --fork --mount-proc --kill-child $(BIN)/pytest -s tests/cluster $(ONLY)

# As root. That Ray is put ahead of the venv's own, and gets a network that has only loopback.
test-oldest-ray: .venv/.dev .venv/ray-$(OLDEST_RAY) build
	PYTHONPATH=$(CURDIR)/.venv/ray-$(OLDEST_RAY) unshare --net --pid --fork --mount-proc --kill-child \
		bash -c 'ip link set lo up && $(BIN)/pytest -q -m ray "$$@"; exit' test-oldest-ray $(ONLY)

# As root, with Debian's slurmctld, slurmd, slurm-client, munge and openssh-server. It is shut in
# likewise, under a shell, which reaps what the daemons leave. RECORD=1 saves what Slurm prints.
test-slurm: .venv/.dev build
	unshare --net --pid --fork --mount-proc --kill-child \
		bash -c '$(BIN)/pytest -s tests/slurm "$$@"; exit' test-slurm $(ONLY)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the references of scenario keys, commands and the Python interface from the code.
docs: .venv/.dev build
	$(BIN)/python docs/generate.py

bench: .venv/.bench build
	$(BIN)/python tests/benchmarks/bench.py $(ONLY)

compare: build
	$(BIN)/python tests/compatibility/compare.py $(ONLY)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "peergrid needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/ray-%: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --target $@ ray==$*

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[build]'
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.run

.venv/.cluster: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[cluster]'
	@touch $@ .venv/.run

.venv/.bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[bench]'
	@touch $@ .venv/.run
