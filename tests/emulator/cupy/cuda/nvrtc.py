"""g++ does NVRTC's work here."""

__all__ = ["getVersion"]


def getVersion():
    return 0, 0
