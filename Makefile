PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# uv is quicker than pip, and compiles nothing: most of what is installed is never imported.
UV := -m uv pip install --quiet --constraint constraints.txt
BUILT := src/anabranch/server/studio/static
JS := src/anabranch/nodes/n8n/js

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo docs test soak breaks lint studio screenshots playground vendor lint-studio bench chart costs bench-wide bench-documents bench-executors bench-n8n bench-server bench-streams bench-telemetry bench-webhooks bench-items bench-stores bench-agents chaos test-models test-install

setup: .venv/.dev

demo: .venv/.examples
	$(BIN)/anabranch run examples/images/flow.py --input '{"outage": 0.5}'

# Four workers even on two cores, since many tests wait for a process or a server.
test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder --ram

docs: .venv/.docs
	$(BIN)/python docs/build.py

test-models: .venv/.dev
	$(BIN)/python -m pytest --override-ini addopts= --capture no tests/models

test-install: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup tests/installed.py

soak: .venv/.dev
	cd tests && ../$(BIN)/python -m simulation --jobs 2 $(SOAK)

breaks: .venv/.dev
	cd tests && ../$(BIN)/python -m simulation.breaks

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The built files are committed, so that only those who change the Studio need Node.
studio: studio/node_modules/.package-lock.json
	cd studio && npm run --silent build

playground: .venv/.dev studio/node_modules/.package-lock.json
	cd studio && npm run --silent playground
	$(BIN)/python studio/playground/build.py

screenshots: .venv/.dev studio
	$(BIN)/python docs/screenshots.py

# The libraries that n8n's expressions offer, as their makers publish them.
vendor: studio/node_modules/.package-lock.json
	cd studio && npm run --silent vendor

lint-studio: .venv/.dev studio vendor
	cd studio && PATH="$(CURDIR)/$(BIN):$$PATH" npm run --silent check
	@test -z "$$(git status --porcelain -- $(BUILT) | tee /dev/stderr)" \
		|| { echo "The built Studio did not match its source. Commit $(BUILT)."; exit 1; }
	git diff --exit-code --stat -- $(JS)/vendor

studio/node_modules/.package-lock.json: studio/package-lock.json
	cd studio && npm ci

bench: .venv-bench/.peers
	.venv-bench/bin/python benchmarks/compare.py $(ONLY)

chart:
	$(PYTHON) benchmarks/chart.py

bench-agents bench-items bench-stores: bench-%: .venv-bench/.peers
	.venv-bench/bin/python benchmarks/$*.py $(ONLY)

chaos: .venv/.dev
	cd tests && ../$(BIN)/python -m chaos $(CHAOS)

costs: .venv/.dev
	$(BIN)/python benchmarks/costs.py $(ONLY)

bench-wide bench-documents bench-executors bench-n8n bench-server bench-streams bench-telemetry bench-webhooks: bench-%: .venv/.dev
	$(BIN)/python benchmarks/$*.py $(ONLY)

.venv/.examples .venv/.dev .venv/.docs: .venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) uv
	$(BIN)/python $(UV) --editable '.[$*]'
	$(BIN)/python -m compileall -q src
	@touch $@

# The peers have an environment of their own, so that nothing else can come to depend on them.
.venv-bench/.peers: pyproject.toml constraints.txt benchmarks/requirements.txt
	test -x .venv-bench/bin/python || $(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(PIP) --editable '.[postgres]' --requirement benchmarks/requirements.txt
	@touch $@
