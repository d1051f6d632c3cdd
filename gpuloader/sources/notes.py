"""What a source made of the user's files, for `gpuloader check` to print."""

import logging
from dataclasses import dataclass, field

from gpuloader.errors import printable


@dataclass
class Notes:
    understood: list[str] = field(default_factory=list)  # such as where the labels come from
    left_out: dict[str, list[str]] = field(default_factory=dict)  # the rows or files, for each reason
    warnings: list[str] = field(default_factory=list)

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out.setdefault(reason, []).append(name)

    def warn(self, message: str) -> None:
        """For a reading that may be wrong. The message names the argument that settles it."""
        self.warnings.append(message)

    def log(self, description: str) -> None:
        for message in self.warnings:
            logging.getLogger("gpuloader").warning("gpuloader: %s", printable(f"{description}: {message}"))
