PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test image conformance bench faults lint certs manifests

demo: $(READY) ## Dry runs and scheduling on a real control plane; KEEP=1 leaves it up
	$(BIN)/python -m tests.sandbox.demo $(if $(KEEP),--keep)

test: $(READY) ## Every test; ARGS goes to pytest
	$(BIN)/python -m pytest -n 3 --dist loadfile $(ARGS)

# A client with no engine behind it fails `info`.
ENGINE ?= $(shell for each in docker podman buildah; do $$each info >/dev/null 2>&1 && echo $$each && break; done)

image: ## The image, for this machine's architecture; IMAGE is its name, BASE another base image
	$(or $(ENGINE),$(error No image builder works here; install Docker, Podman or buildah)) build --tag $(or $(IMAGE),localhost/npugate) $(if $(BASE),--build-arg BASE=$(BASE)) .

conformance: $(READY) ## Against other projects' real programs, whose paths docs/conformance.md names
	$(BIN)/python -m tests.conformance $(ARGS)

faults: $(READY) ## The long fault run; BINDS=10000, GANGS=1000, SEED=random, PREEMPTION=on
	$(BIN)/python -m tests.faults $(if $(BINDS),--binds $(BINDS)) $(if $(GANGS),--gangs $(GANGS)) $(if $(SEED),--seed $(SEED)) $(if $(PREEMPTION),--preemption $(PREEMPTION))

bench: $(READY) ## Benchmarks; HAMI, KUEUE and VOLCANO are paths that add those peers, TRACE the trace, PARTS picks some, SMALL=1 only tries the rig
	$(BIN)/python -m benchmarks $(if $(HAMI),--hami="$(HAMI)") $(if $(KUEUE),--kueue="$(KUEUE)") $(if $(VOLCANO),--volcano="$(VOLCANO)") $(if $(TRACE),--trace="$(TRACE)") $(if $(SMALL),--small) $(PARTS)

lint: $(READY) ## ruff, mypy and the layer check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@! grep -rnE --include='*.py' 'reservations\.(put|drop)|(missing|workloads)\.decide\(|/eviction"' webhook --exclude=cache.py --exclude=reservations.py --exclude=eviction.py || { echo 'Reserve through scheduler.reservations, and evict through scheduler.eviction'; exit 1; }
	@! grep -rnE --include='*.py' '^\s*(from|import) .*\btest_' tests benchmarks || { echo 'Do not import a test module'; exit 1; }

certs: $(READY) ## A development CA and serving pair in certs/
	$(BIN)/npugate certs --out certs

manifests: $(READY) ## Write the plain manifests, and the names of rules and vendors in the chart's schema
	$(BIN)/python -m tests.deploy.chart

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "npugate needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@
