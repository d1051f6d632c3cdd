from cupy._streams import get_context, set_context

__all__ = ["ctxGetCurrent", "ctxSetCurrent"]


def ctxGetCurrent():
    return get_context()


def ctxSetCurrent(ctx):
    set_context(ctx)
