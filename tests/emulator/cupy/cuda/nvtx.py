from cupy import emulation

__all__ = ["RangePop", "RangePush"]


def RangePush(message):
    emulation.log.append(("range", message))


def RangePop():
    emulation.log.append(("range", None))
