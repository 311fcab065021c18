"""The numba kernels that hold a network and its outcomes, and move them."""
