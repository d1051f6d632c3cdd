"""For ops that users wrote from the manual of version 0.1, which imports these from here."""

from gpuloader.plan.effects import Kind, effects

__all__ = ["Kind", "effects"]
