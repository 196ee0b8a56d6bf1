"""The ways to run `rvs`, whose names and flags changed between ROCm releases."""

import re
from dataclasses import dataclass

from scalesweep.model.errors import InputError

CONFIG_FILE = "pqt.conf"
MODES = ("plain", "log", "json", "append")
ERROR_LINE = r"(?m)^\[ERROR ?\]|RVS-ERROR|\|\s*FAIL\s*\|"  # rvs can print these and still exit 0
NO_JSON = "from ROCm 4.5 to 6.3, rvs cannot be told where to write its JSON"


@dataclass(frozen=True, order=True)
class Release:
    """A release of ROCm."""

    major: int
    minor: int

    @classmethod
    def read(cls, given: object) -> "Release":
        if not (match := re.fullmatch(r"([0-9]{1,2})(?:\.([0-9]{1,2})(?:[.-][0-9]+)*)?", str(given).strip())):
            raise InputError(f"{given!r} is not a ROCm version", fix='Write it like "6.4".')
        return cls(int(match[1]), int(match[2] or 0))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def module(self) -> str:
        return "pbqt" if self >= Release(5, 3) else "pqt"

    @property
    def logs_json(self) -> bool:
        """Whether `-j` turns the log itself into JSON. Only then can JSON be appended to."""
        return self < Release(4, 5)

    @property
    def has_json(self) -> bool:
        return self.logs_json or self >= Release(6, 4)

    def flags(self, mode: str, file: str) -> list[str]:
        """The flags that send the results to `file`."""
        json = ["-l", file, "-j"] if self.logs_json else ["-j", file]
        return {"plain": [], "log": ["-l", file], "json": json, "append": ["-l", file, "-a"]}[mode]
