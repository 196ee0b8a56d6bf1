"""The checker that the CTest file starts: `python -m ... MODE ROCM RESULT_FILE RVS ARGUMENT...`."""

import json
import re
import subprocess
import sys
from pathlib import Path

from scalesweep.model.errors import ParseError
from scalesweep.tasks.parsers import parse_file
from scalesweep.tasks.suites.rvs_modes import ERROR_LINE, Release

APPENDED_RUNS = 5


def check(mode: str, release: Release, file: Path, command: list[str]) -> None:
    """Run rvs, and raise ParseError unless it left complete results where it was told to."""
    file.unlink(missing_ok=True)
    if mode == "append":
        _check_appending(release, file, command)
        return
    console = _run([*command, *release.flags(mode, str(file))])
    if mode == "plain":
        file.write_text(console)
    if mode == "json":
        json.loads(file.read_text())
    parse_file("rvs-pqt", file)


def _check_appending(release: Release, file: Path, command: list[str]) -> None:
    mode = "json" if release.logs_json else "log"
    counts = []
    for appended in range(APPENDED_RUNS):
        _run([*command, *release.flags(mode, str(file)), *(["-a"] if appended else [])])
        counts.append(file.read_text().count("RESULT"))
    if not counts[0] or counts[-1] != APPENDED_RUNS * counts[0]:
        raise ParseError(f"{file.name} holds {counts} results after each run, so some were not appended")
    if mode == "json":
        json.loads(file.read_text())
    parse_file("rvs-pqt", file)


def _run(command: list[str]) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    print(done.stdout, end="")
    if done.returncode:
        raise ParseError(f"rvs exited with status {done.returncode}")
    if re.search(ERROR_LINE, done.stdout):
        raise ParseError("rvs reported an error")
    return done.stdout


def main(mode: str, rocm: str, file: str, *command: str) -> None:
    try:
        check(mode, Release.read(rocm), Path(file), list(command))
    except json.JSONDecodeError as error:
        sys.exit(f"{file} is not JSON: {error}")
    except (ParseError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
