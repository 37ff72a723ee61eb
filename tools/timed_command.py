"""Times a command from start to exit, and each line that it prints."""

import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Timed:
    seconds: float
    lines: list[tuple[float, str]]  # each with the seconds from the start

    @property
    def log(self) -> str:
        return "".join(line for _, line in self.lines)

    def found(self, pattern: str) -> str:
        match = re.search(pattern, self.log)
        return match[0] if match else ""


def time_command(command: list[str], until: str = "", with_results: bool = False) -> Timed:
    """It is stopped at the first line that holds `until`, if that is given. The lines are those of its log,
    and `with_results` those of its standard output too."""
    lines, start = [], time.perf_counter()
    with tempfile.TemporaryFile() as unread:
        results, log = (
            (subprocess.PIPE, subprocess.STDOUT) if with_results else (unread.fileno(), subprocess.PIPE)
        )
        with subprocess.Popen(command, stdout=results, stderr=log, text=True) as process:
            for line in process.stdout or process.stderr or ():
                lines.append((time.perf_counter() - start, line))
                if until and until in line:
                    process.kill()
                    return Timed(lines[-1][0], lines)
    timed = Timed(time.perf_counter() - start, lines)
    if process.returncode != 0 or until:
        sys.exit(f"{' '.join(command)} failed:\n{timed.log}")
    return timed
