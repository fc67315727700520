import gc

import jax

jax.config.update("jax_enable_x64", True)
# Tracing makes millions of objects, and the collector would scan them again and again.
gc.set_threshold(200_000, 20, 100)
