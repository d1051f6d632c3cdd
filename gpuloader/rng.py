"""For ops that users wrote from the manual of version 0.1, which imports this from here."""

from gpuloader.core.rng import uniforms

__all__ = ["uniforms"]
