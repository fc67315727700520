# Tests on other platforms and with the oldest dependencies, from Linux on x86-64. They need
# qemu-user, Wine and micromamba, and are no part of CI. See docs/platforms.md.

# The folder of their environments, which later runs reuse.
OTHERS ?= .venv-platforms
TESTS ?= tests/native

.PHONY: test-arm64 test-windows test-without-avx2 test-oldest

HOME_OF_OTHERS := $(abspath $(OTHERS))
UV := $(OTHERS)/uv/bin/uv
ARM := $(OTHERS)/linux-aarch64
WINDOWS := $(OTHERS)/win-64
# Each run compiles its own kernels.
FRESH = rm -rf $(OTHERS)/cache-$@ && SOROMOX_CACHE_DIR=$(OTHERS)/cache-$@ PYTHONPATH=src
PYTEST := -m pytest -p no:cacheprovider -m "not slow and not docs"
# QEMU is over ten times slower, so it runs a selection. `SELECT=` runs all that it can.
SELECT ?= comes_to_rest or test_runtime or test_stack or test_not_a_number or trigonometry \
	or lanes or vmap-0 or jit-1 or usable_cores or sleeps or awkward
EMULATED := $(PYTEST) -m "not subprocess" -k "$(SELECT)" $(TESTS)

test-arm64: $(ARM)/installed
	$(FRESH) qemu-aarch64 -cpu cortex-a76 -L $(ARM)/aarch64-conda-linux-gnu/sysroot \
		$(ARM)/bin/python $(EMULATED)

# jaxlib itself needs AVX, which Sandy Bridge was the first to have.
test-without-avx2: $(OTHERS)/linux-64/installed
	$(FRESH) OPENBLAS_CORETYPE=Sandybridge qemu-x86_64 -cpu SandyBridge,-x2apic,-tsc-deadline \
		$(OTHERS)/linux-64/bin/python $(EMULATED)

# NumPy and jaxlib need Microsoft's C and C++ libraries in place of Wine's. Python under Wine wants
# pipes as its standard streams, and the server is stopped so that none is left open.
test-windows: export WINEPREFIX := $(HOME_OF_OTHERS)/wine
test-windows: export WINEDEBUG := -all
test-windows: export WINEDLLOVERRIDES := ucrtbase,vcruntime140,vcruntime140_1,msvcp140,concrt140=n,b;winedbg.exe=d
test-windows: SHELL := bash
test-windows: $(WINDOWS)/installed
	WINEDLLOVERRIDES= wine winecfg -v win10 && wineserver -w
	set -o pipefail; true | ($(FRESH) wine $(WINDOWS)/python.exe $(PYTEST) $(TESTS); \
		status=$$?; wineserver -k; exit $$status) 2>&1 | cat

# Between them, these tests use every dependency. `TESTS=tests` runs the whole suite instead.
test-oldest: TESTS = tests/native/test_rollouts.py tests/native/test_sharding.py \
	tests/native/test_stored.py tests/native/test_library_functions.py \
	tests/simulation/test_rollouts.py::test_step_response \
	tests/simulation/test_batches.py::test_any_size_and_any_pytree \
	tests/analysis/test_inverse.py::test_derivative_by_the_target \
	tests/rendering/test_matplotlib.py::test_a_gif_has_a_frame_per_sample_at_the_rate_asked \
	tests/rendering/test_viewer.py::test_a_sequence_plays_to_its_end_and_live_states_are_shown
test-oldest: $(OTHERS)/oldest/installed
	$(FRESH) $(OTHERS)/oldest/bin/python $(PYTEST) $(TESTS)

$(UV):
	$(PYTHON) -m venv $(OTHERS)/uv
	$(OTHERS)/uv/bin/python -m pip install --quiet --disable-pip-version-check uv

INSTALL := $(UV) pip install --quiet --compile-bytecode --requirements pyproject.toml
FOREIGN := $(INSTALL) --python $(OTHERS)/uv --python-version 3.11 --only-binary :all: pytest
CONDA := micromamba create --yes --quiet --channel conda-forge --no-pyc python=3.11

$(ARM)/installed: pyproject.toml | $(UV)
	rm -rf $(ARM)
	$(CONDA) --prefix $(abspath $(ARM)) --platform linux-aarch64 sysroot_linux-aarch64=2.28 libstdcxx
	$(FOREIGN) --python-platform aarch64-manylinux_2_28 --target $(ARM)/lib/python3.11/site-packages
	touch $@

$(WINDOWS)/installed: pyproject.toml | $(UV)
	rm -rf $(WINDOWS)
	$(CONDA) --prefix $(abspath $(WINDOWS)) --platform win-64
	$(FOREIGN) --python-platform x86_64-pc-windows-msvc --target $(WINDOWS)/Lib/site-packages
	touch $@

$(OTHERS)/linux-64/installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(OTHERS)/uv $(@D)
	$(INSTALL) --python $(@D) pytest
	touch $@

# Each dependency of the library and its extras at its lower bound, and then the tests' own tools.
$(OTHERS)/oldest/installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(OTHERS)/uv $(@D)
	$(INSTALL) --python $(@D) --extra viewer --resolution lowest-direct
	$(UV) pip install --quiet --python $(@D) pytest mpmath
	touch $@
