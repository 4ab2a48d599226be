PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# Tests often wait, so four keep two cores busy.
WORKERS ?= 4
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal
# Or every process of the tests would compile them, and the source, again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo quick test thorough histories rules-off undo-rounds odd-arguments faults soak month
.PHONY: extremes peers lint bench docs mcpb preload clean

# With the Python of the Colab emulator's VMs, so that `make quick` needs no network.
setup: $(READY)
	cd tests && ../$(BIN)/python -m support.peers vm_python

# Debian's Python can lack ensurepip, so uv is fetched by whichever pip exists.
$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Cellwright needs Python 3.11 or newer: make PYTHON=/path/to/python3.11")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv --clear .venv && $(BIN)/python -m pip install --quiet 'uv>=0.9,<1'; } \
	  || { $(PYTHON) -m venv --clear --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install --quiet 'uv>=0.9,<1'; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[ui]" --group dev
	@# A sandboxed kernel cannot write bytecode. uv would also compile every package's own tests.
	$(BIN)/python -m compileall -qq -j 0 -x '/site-packages/.*/tests/' .venv/lib || true
	touch $@

demo: $(READY)
	$(BIN)/cellwright demo

quick: $(READY)
	$(PYTEST) -m quick --every-tool $(ARGS)

test: $(READY)
	$(PYTEST) $(ARGS)

thorough: $(READY)
	$(PYTEST) --thorough $(ARGS)

# Other people's programs that tests run. A test installs what it lacks, while other workers wait.
peers: $(READY)
	cd tests && ../$(BIN)/python -m support.peers

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile deploy/kubernetes/kernel.Dockerfile
	$(BIN)/check-jsonschema --builtin-schema vendor.compose-spec compose.yaml deploy/*.yaml
	$(BIN)/check-jsonschema --builtin-schema vendor.github-workflows .github/workflows/*.yml

histories: $(READY)
	HISTORIES=5000 $(PYTEST) tests/core/dataflow/test_histories.py

rules-off: $(READY)
	$(BIN)/python tests/support/rules_off.py

undo-rounds: $(READY)
	UNDO_ROUNDS=300 $(PYTEST) --timeout 3600 tests/core/project/test_undo.py -k random_changes

odd-arguments: $(READY)
	EXAMPLES=100 $(PYTEST) tests/core/notebook/test_odd_arguments.py

faults: $(READY)
	cd tests && ../$(BIN)/python -m campaign --runtime local colab --faults 1872 128 \
	  --jobs $(WORKERS) $(ARGS)

soak: $(READY)
	$(BIN)/python bench/soak.py $(ARGS)

month: $(READY)
	$(BIN)/python bench/month.py $(ARGS)

extremes: $(READY)
	$(BIN)/python bench/extremes.py $(ARGS)

bench: $(READY)
	$(BIN)/python bench/run.py $(ARGS)

docs: $(READY)
	$(BIN)/python -m cellwright.mcp.reference > docs/reference/tools.md
	$(BIN)/python -m cellwright.mcp.catalog > src/cellwright/mcp/catalog.json

# The bundle for Claude Desktop. `pack` validates the manifest.
DIST ?= dist
MCPB ?= npx --yes @anthropic-ai/mcpb@2.1.2
mcpb: $(READY)
	rm -rf $(DIST)/mcpb
	$(BIN)/python integrations/claude-desktop/stage.py $(DIST)/mcpb
	$(MCPB) pack $(DIST)/mcpb $(DIST)/cellwright.mcpb

# The builds are committed, so that an install needs no compiler. They come out the same each time.
PRELOAD ?= src/cellwright/runtimes/preload
preload: $(READY)
	for machine in x86_64 aarch64; do \
	  $(BIN)/uv tool run --quiet --from ziglang==0.17.1 python -m ziglang cc \
	    -target $$machine-linux-gnu.2.17 -shared -fPIC -Os -s -Wall -Werror -fno-builtin \
	    -fasynchronous-unwind-tables -Wl,-Bsymbolic -Wl,-z,max-page-size=65536 \
	    -o $(PRELOAD)/$$machine.so src/cellwright/runtimes/preload/another_day.c -ldl \
	  && chmod 644 $(PRELOAD)/$$machine.so || exit 1; \
	done

clean:
	rm -rf .venv .bench dist cellwright-demo
