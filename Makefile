# Every target sets up its own virtual environment on first use. Only Python 3.11+ and make are needed.
PYTHON ?= python3
WORKERS ?= 2
DEMO := .venv-demo
DEV := .venv

.PHONY: demo test test-thorough test-slow test-docs sweep lint site benchmark benchmark-contact clean

demo: $(DEMO)/installed
	$(DEMO)/bin/python examples/demo.py

test: $(DEV)/installed
	$(DEV)/bin/pytest --numprocesses $(WORKERS) --dist loadfile

test-thorough: $(DEV)/installed
	$(DEV)/bin/pytest --numprocesses $(WORKERS) --dist loadfile -m "thorough and not slow"

test-slow: $(DEV)/installed
	$(DEV)/bin/pytest --numprocesses $(WORKERS) -m slow

# The Python blocks of the README and of docs/, and every example.
test-docs: $(DEV)/installed
	$(DEV)/bin/pytest --numprocesses $(WORKERS) -m docs tests/test_docs.py

# Random scenes against converged runs and finite differences. See docs/validation.md.
sweep: $(DEV)/installed
	PYTHONPATH=tests $(DEV)/bin/python -m sweep.report --first-seed 7000 --draws 8 --workers $(WORKERS)

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

site: $(DEV)/installed
	$(DEV)/bin/mkdocs build --strict

benchmark: $(DEV)/installed
	$(DEV)/bin/python -m benchmarks
	$(DEV)/bin/python -m benchmarks.export

# Contact against its targets. ARGS chooses rows and sides, as in ARGS="-k hand --only ours".
benchmark-contact: $(DEV)/installed
	$(DEV)/bin/python -m pip install --quiet --disable-pip-version-check cosseratbench==0.3.0
	$(DEV)/bin/python -m benchmarks.contact $(ARGS)

clean:
	rm -rf $(DEMO) $(DEV) .venv-peers .venv-suite $(OTHERS) $(NVIDIA) output site

include tests/platforms.mk tests/gpu.mk

$(DEMO)/installed: EXTRA := plot
$(DEV)/installed: EXTRA := dev
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]"
	touch $@
