"""The CUDA back end: the only package that imports CuPy."""
