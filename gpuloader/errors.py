"""The errors that a run raises."""


class SampleError(Exception):
    """One sample could not be loaded. `index` is its row in the source."""

    _place: int | None = None  # in its batch

    def __init__(self, path: str, cause: str, index: int) -> None:
        super().__init__(path, cause, index)
        self.path = path
        self.cause = cause
        self.index = index

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class UnusableImageError(Exception):
    """Raised by code that knows a sample only by its place in the batch; becomes a SampleError."""

    def __init__(self, place: int, cause: str) -> None:
        super().__init__(place, cause)
        self.place = place
        self.cause = cause
