PYTHON ?= python3
BIN := .venv/bin
GRIDBENCH_PEERS ?= .peers
# MLServer needs a Python below 3.13.
PEERS_PYTHON ?= $(PYTHON)

.PHONY: install run test lint bench peers docs dashboards up down

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing gridbench into .venv; the first time takes a few minutes."
	@# PyPI's torch for Linux brings gigabytes of CUDA. Unless pip has an index of its own, the CPU build is tried first.
	$(BIN)/python -m pip config list | grep -qE 'index|find-links' || $(BIN)/python -m pip install --quiet --retries 0 --no-deps \
		--constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch || true
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# Where Python is told to keep no bytecode, every command would otherwise spend a second compiling.
	$(BIN)/python -m compileall -q gridbench
	touch $@

run: install
	$(BIN)/gridbench demo

test: install
	$(BIN)/pytest -n 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: export OMP_NUM_THREADS = 1
bench: install
	$(BIN)/python benchmarks/against_release.py
	$(BIN)/python benchmarks/throughput.py compare
	$(BIN)/python benchmarks/throughput.py hold
	$(BIN)/python benchmarks/points.py
	$(BIN)/python benchmarks/hosting.py
	$(BIN)/python benchmarks/long_runs.py
	$(BIN)/python benchmarks/history.py
	$(BIN)/python benchmarks/drills.py
	$(BIN)/python benchmarks/stopping.py
	$(BIN)/python benchmarks/bad_files.py
	$(BIN)/python benchmarks/chaos.py
	$(BIN)/python benchmarks/grids.py
	$(BIN)/python benchmarks/currents.py
	$(BIN)/python benchmarks/estimator.py
	$(BIN)/python benchmarks/devices.py
	$(BIN)/python benchmarks/trust.py
	$(BIN)/python benchmarks/loadings.py
	$(BIN)/python benchmarks/hardening.py
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/audits/run.py
	$(BIN)/python benchmarks/audits/run.py speed

# Tests against the programs of others. Node-RED needs Node.js and npm.
peers: install $(GRIDBENCH_PEERS)/mlserver/installed $(GRIDBENCH_PEERS)/node-red/installed
	GRIDBENCH_PEERS=$(GRIDBENCH_PEERS) $(BIN)/pytest tests/peers

$(GRIDBENCH_PEERS)/mlserver/installed:
	$(PEERS_PYTHON) -m venv $(@D)
	@# The pip that comes with Python 3.11 cannot resolve its dependencies.
	$(@D)/bin/python -m pip install --quiet --upgrade pip
	$(@D)/bin/python -m pip install --quiet mlserver==1.7.0
	touch $@

$(GRIDBENCH_PEERS)/node-red/installed:
	mkdir -p $(@D)
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund node-red@4.1.18 modbus-serial@8
	touch $@

docs: install
	$(BIN)/python -m gridbench.cli.reference.pages .

dashboards: install
	$(BIN)/python -m gridbench.dashboards.grafana.files .

.env:
	umask 077 && $(PYTHON) deploy/make_secrets.py > $@.new && mv $@.new $@

up: .env
	docker compose up --build --detach --wait
	@echo "Grafana: http://127.0.0.1:3000  (user admin, password GRAFANA_PASSWORD in .env)"
	@echo "Console: http://127.0.0.1:8050  (its controls ask for CONSOLE_TOKEN in .env)"

down:
	docker compose down
