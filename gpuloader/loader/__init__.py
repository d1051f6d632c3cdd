"""A run of a pipeline: epochs, prefetching, retries and saved state."""

from gpuloader.loader.loader import Loader

__all__ = ["Loader"]
