"""The CPU back end: the same plan, carried out by Numba kernels on threads."""
