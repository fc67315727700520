"""From a graph to LLVM's IR and to object code, for the CPU and the GPU alike."""

__all__: list[str] = []
