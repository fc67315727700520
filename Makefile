# Every target sets up its own virtual environment on first use. Only Python 3.11+ and make are needed.
PYTHON ?= python3
WORKERS ?= 2
DEMO := .venv-demo
DEV := .venv
BENCH := .venv-benchmark

.PHONY: demo test test-thorough test-slow test-docs sweep lint site benchmark benchmark-targets benchmark-contact \
	benchmark-tubes benchmark-reach newest-jax clean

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

# ARGS chooses rows and sides, as in ARGS="-k pcs2 --only ours". See docs/performance.md.
benchmark: newest-jax
	$(BENCH)/bin/python -m benchmarks $(ARGS)
	$(BENCH)/bin/python -m benchmarks.export

benchmark-targets: newest-jax
	$(BENCH)/bin/python -m benchmarks --targets $(ARGS)

benchmark-contact: newest-jax
	$(BENCH)/bin/python -m pip install --quiet --disable-pip-version-check cosseratbench==0.3.0
	$(BENCH)/bin/python -m benchmarks.contact $(ARGS)

benchmark-tubes: newest-jax
	$(BENCH)/bin/python -m benchmarks.tubes $(ARGS)

benchmark-reach: newest-jax
	$(BENCH)/bin/python -m benchmarks.reach $(ARGS)

# The benchmarks run on the JAX that a new user gets. An older Python would silently get an old one.
newest-jax:
	@test -f $(BENCH)/installed || $(PYTHON) -c 'import sys; sys.version_info >= (3, 12) or sys.exit( \
		"The benchmarks use the newest JAX, which needs Python 3.12 or newer, but $(PYTHON) is " \
		+ sys.version.split()[0] + ". Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12")'
	@$(MAKE) --no-print-directory --silent $(BENCH)/installed
	$(BENCH)/bin/python -m pip install --quiet --disable-pip-version-check --upgrade jax

clean:
	rm -rf $(DEMO) $(DEV) $(BENCH) .venv-peers .venv-suite $(OTHERS) $(NVIDIA) output site

include tests/platforms.mk tests/gpu.mk

$(DEMO)/installed: EXTRA := plot
$(DEV)/installed $(BENCH)/installed: EXTRA := dev
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]"
	touch $@
