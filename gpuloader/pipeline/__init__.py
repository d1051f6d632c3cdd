"""The public definition of what to load, and how each stage changes it."""

from gpuloader.pipeline.pipeline import Pipeline

__all__ = ["Pipeline"]
