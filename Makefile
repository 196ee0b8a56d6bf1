# `make demo` and `make test` set up .venv by themselves: with uv if it is there, else with venv and pip.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test drills lint docs install

demo: install
	$(BIN)/scalesweep run examples/lbm.toml

# The SLURM tests mostly wait, so there are more test processes than a laptop has cores.
test: install
	$(BIN)/pytest -n 4 --dist worksteal $(TESTS)

drills: install
	$(BIN)/pytest -n 4 --dist worksteal -m slow --timeout 900 $(TESTS)

# mypy cannot follow the package's folder mapping, so it gets a view made of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/view && mkdir -p build/view/scalesweep
	for part in orchestrator/* analysis cluster examples model tasks; do \
	    ln -s "../../../$$part" build/view/scalesweep/; done
	rm -f build/view/scalesweep/__pycache__
	MYPYPATH=build/view $(BIN)/mypy -p scalesweep

docs: install
	$(BIN)/mkdocs build --strict

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	if uv --version >/dev/null 2>&1; then \
	    uv venv --quiet --allow-existing --no-project $(VENV) --python '>=3.11' && \
	    uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'; \
	else \
	    $(PYTHON) -m venv $(VENV) && $(BIN)/python -m pip install --quiet --editable '.[dev]'; \
	fi
	touch $@
