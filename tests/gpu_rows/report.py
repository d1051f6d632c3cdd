"""Prints and saves each row as it ends, and at the end a table of all."""

import json

from gpu_rows.table import SETUP

_REHEARSAL = "A rehearsal in the emulator: no figure here is a GPU's."


class Report:
    def __init__(self, path, rehearsal):
        self._path, self._rehearsal, self._results = path, rehearsal, []
        path.parent.mkdir(parents=True, exist_ok=True)
        self._save("unfinished")
        if rehearsal:
            print(_REHEARSAL, flush=True)

    def add(self, result):
        self._results.append(result)
        self._save("unfinished")
        lines = [*(f"| {line}" for line in result.log), *result.lines]
        print(f"\n{result.name}: {result.verdict}, {result.seconds:.0f} s", *lines, sep="\n  ", flush=True)

    def finish(self):
        """Returns the exit status."""
        failed = any(result.failed for result in self._results)
        checked = any(result.verdict == "ok" for result in self._results if result.name != SETUP.name)
        self._save(verdict := "FAILED" if failed else "ok" if checked else "nothing was checked")
        print(f"\n{_REHEARSAL}" if self._rehearsal else "")
        for result in self._results:
            print(f"{result.name:<14} {result.verdict:<13} {result.seconds:4.0f} s  {''.join(result.lines[-1:])}")
        print(f"\nVerdict: {verdict}, in {sum(result.seconds for result in self._results):.0f} s.")
        for kind in "not run", "not rehearsed":
            if names := [result.name for result in self._results if result.verdict == kind]:
                print(f"{kind.capitalize()}: {', '.join(names)}.")
        print(f"The results are in {self._path}.")
        return int(failed)

    def _save(self, verdict):
        rows = [result._asdict() for result in self._results]
        content = {"verdict": verdict, "rehearsal": self._rehearsal, "rows": rows}
        self._path.write_text(json.dumps(content, indent=1) + "\n")
