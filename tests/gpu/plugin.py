"""XLA's real CUDA plugin accepts a kernel's handler, and compiles a call of it for an H100.

`make test-ptx` runs this. It needs no GPU, but the wheels of the plugin on the path.
"""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import xla_bridge

from gpu import stand_in
from soromox.native import _backend, fuse
from soromox.native.cpu import _runtime

H100 = """
    platform_name: "CUDA"
    device_description_str: "NVIDIA H100 80GB HBM3"
    gpu_device_info {
        cuda_compute_capability { major: 9 }
        core_count: 132  threads_per_core_limit: 2048  threads_per_block_limit: 1024
        threads_per_warp: 32  device_memory_size: 80000000000
    }
"""


def compile_for_an_h100(f, x):
    # The stand-in loads the kernel, since there is no driver.
    jax.block_until_ready(stand_in.on_gpu(f, x)(x))
    topology = xla_bridge._topology_factories["cuda"]("H100", target_config=H100, topology="1x1x1")
    sharding = jax.sharding.SingleDeviceSharding(topology._make_compile_only_devices()[0])
    with mock.patch.object(_backend, "_requested_backend", lambda: "cuda"):
        return jax.jit(f).lower(jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)).compile()


def main():
    x = np.ones((300, 100), np.float32)
    # The plugin does look for the handler: it refuses one that only the stand-in has been given.
    with pytest.raises(jax.errors.JaxRuntimeError, match="soromox_cuda_"):
        compile_for_an_h100(jax.vmap(fuse(jnp.tanh)), x)

    for_plugin, for_stand_in = _runtime.register_handler, stand_in._register_with_a_stream
    for_both = lambda *target: (for_plugin(*target), for_stand_in(*target))
    with mock.patch.object(stand_in, "_register_with_a_stream", for_both):
        compiled = compile_for_an_h100(jax.vmap(fuse(jnp.exp)), x)
    assert 'custom_call_target="soromox_cuda_' in compiled.as_text()
    print("XLA's CUDA plugin has compiled a call of a kernel for an H100.")


if __name__ == "__main__":
    main()
