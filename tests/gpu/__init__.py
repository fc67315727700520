"""The GPU's kernels. Without a GPU, these tests run them on a stand-in for NVIDIA's driver."""
