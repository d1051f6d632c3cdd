from cupy._streams import CUDADriverError, get_context, set_context

__all__ = ["CUDADriverError", "ctxGetCurrent", "ctxSetCurrent"]


def ctxGetCurrent():
    return get_context()


def ctxSetCurrent(ctx):
    set_context(ctx)
