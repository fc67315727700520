# The kernels for NVIDIA's GPUs. Neither target is a part of CI. See docs/gpu.md.

# The folder of their environments, which later runs reuse.
NVIDIA ?= .venv-nvidia
GPU_WORKERS ?= 8

.PHONY: test-ptx test-gpu

# Without a GPU: XLA's CUDA plugin compiles a call of a kernel, and ptxas assembles all families.
test-ptx: $(DEV)/installed $(NVIDIA)/tools/installed
	PYTHONPATH=tests:$(NVIDIA)/tools JAX_PLATFORMS=cpu $(DEV)/bin/python -m gpu.plugin
	PYTHONPATH=tests:$(NVIDIA)/tools JAX_PLATFORMS=cpu $(DEV)/bin/python -m gpu.assemble $(CASES)

# With a GPU: the tests, which stop after four minutes, and the two benchmarks.
test-gpu: $(NVIDIA)/ours/installed $(NVIDIA)/upstream/installed
	$(NVIDIA)/ours/bin/python -c "import jax; print(jax.devices('cuda'))"
	XLA_PYTHON_CLIENT_PREALLOCATE=false timeout 240 \
		$(NVIDIA)/ours/bin/pytest --numprocesses $(GPU_WORKERS) -v -m "" tests/gpu; tests=$$?; \
	$(NVIDIA)/ours/bin/python -m benchmarks.gpu --peer-python $(NVIDIA)/upstream/bin/python \
		&& $(NVIDIA)/ours/bin/python -m benchmarks.gpu_targets && exit $$tests

PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
JAX_OF = $$($(1)/bin/python -c "import jax; print(jax.__version__)")

$(NVIDIA)/tools/installed: $(DEV)/installed
	$(DEV)/bin/python $(PIP_INSTALL) --upgrade --no-deps --target $(@D) \
		nvidia-cuda-nvcc-cu12 nvidia-cuda-runtime-cu12 \
		jax-cuda12-plugin==$(call JAX_OF,$(DEV)) jax-cuda12-pjrt==$(call JAX_OF,$(DEV))
	touch $@

$(NVIDIA)/ours/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --editable ".[mesh]" "jax[cuda12]" pytest pytest-xdist
	touch $@

# Upstream has our import name, so it needs an environment of its own. It gets the same JAX.
$(NVIDIA)/upstream/installed: $(NVIDIA)/ours/installed
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) soromox==0.5.0 "jax[cuda12]==$(call JAX_OF,$(NVIDIA)/ours)"
	touch $@
