"""What a row is given, and how it tells what it found."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.job import Job


class NotRun(Exception):
    """This machine lacks something that the row needs."""


@dataclass(frozen=True)
class Run:
    folder: str  # of JPEGs in class folders
    rehearsal: bool
    deadline: float  # by time.monotonic
    notes: str  # a file, so that what was found outlasts a crash

    @property
    def job(self):
        """The ImageNet training recipe."""
        from gpuloader.loader.autotune import thread_budget  # here, so that a row can tell of a failure to import it

        return Job(self.folder, True, True, self.size(thread_budget(), 1), self.size(256, 2))

    @property
    def seconds_left(self):
        return self.deadline - time.monotonic()

    def size(self, on_gpu, in_rehearsal):
        return in_rehearsal if self.rehearsal else on_gpu

    def say(self, line, **figures):
        """The last line stands for the row in the final table."""
        self.write(line=f"{line} [no GPU's figures]" if figures and self.rehearsal else line, figures=figures)

    def goal(self, wording, met):
        return f"goal on an H100: {wording}" + self.size(", met" if met else ", MISSED", "")

    def write(self, **note):
        with Path(self.notes).open("a") as file:
            print(json.dumps(note), file=file)
