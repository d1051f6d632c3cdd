"""The errors that a run raises, and how messages show users' text."""

import re

# Control characters, line and direction marks, and the stand-ins for a file name's bytes that are no UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line that cannot steer a terminal."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class SampleError(Exception):
    """One sample could not be loaded, for example because its file is missing, damaged or too small for its crop.

    It is raised by the `next()` that would have delivered the sample. With `on_error="replace"` or "skip", the loader
    lists it in `errors` instead. The arguments are also its attributes.

    Args:
        path: The sample's file or URL, with the record if it is in a shard. Without a file, a description of it.
        cause: What is wrong with it.
        index: Its row in the source, counting from 0.

    Example:
        >>> try:
        ...     list(gl.Loader(gl.image_files(["missing.jpg"]).map(gl.decode())))
        ... except gl.SampleError as error:
        ...     print(error.index, error.cause)
        0 No such file or directory
    """

    _place: int | None = None  # in its batch

    def __init__(self, path: str, cause: str, index: int) -> None:
        super().__init__(path, cause, index)
        self.path = path
        self.cause = cause
        self.index = index

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.cause}")


class UnusableImageError(Exception):
    """Raised by code that knows a sample only by its place in the batch; becomes a SampleError."""

    def __init__(self, place: int, cause: str, replaceable: bool = True) -> None:
        super().__init__(place, cause)
        self.place, self.cause = place, cause
        self.replaceable = replaceable  # false if the fault is more likely the pipeline's than the sample's
