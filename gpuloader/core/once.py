"""Warnings about a pipeline that runs, but probably not as it was meant to."""

import logging


class Once:
    """Logs one warning on each topic, however many samples and threads come across it."""

    def __init__(self) -> None:
        self._told: dict[str, object] = {}

    def first(self, topic: str) -> bool:
        return self._told.setdefault(topic, mine := object()) is mine

    def warn(self, topic: str, message: str) -> None:
        if self.first(topic):
            logging.getLogger("gpuloader").warning("gpuloader: %s", message)
