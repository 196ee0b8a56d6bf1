"""A campaign: what to measure. One validated model stands behind TOML and Python."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from scalesweep.model.base import Settings

Commands = str | list[str]
Count = int | str | list[int] | dict[str, Any]


class Scaling(Settings):
    kind: Literal["strong", "weak"] = "strong"
    domain: list[int] | None = None
    dims: int | None = None
    uneven: bool = False
    nodes: Count | None = None
    gpus: Count | None = None
    ranks: Count | None = None
    threads: Count | None = None
    decompositions: str | dict[str, int] | list[Any] = "best"


class Repeats(Settings):
    min: int = 6
    max: int = 30
    precision: float = 0.02


class Skip(Settings):
    when: str
    reason: str


class Input(Settings):
    template: str | None = None
    text: str | None = None
    set: dict[str, Any] = {}
    link: str | None = None
    copy_from: str | None = Field(None, alias="copy")


class Build(Settings):
    command: Commands
    sources: list[str] = []
    inputs: dict[str, Input] = {}
    env: dict[str, Any] = {}
    time_limit: str | float | None = None
    nodes: int | str | None = None
    gpus: int | str | None = None
    ranks: int | str | None = None
    threads: int | str | None = None


class Run(Settings):
    command: str | None = None
    before: Commands = []
    after: Commands = []
    stdin: str | None = None
    time_limit: str | float = "00:30:00"
    env: dict[str, Any] = {}
    exclusive: bool = True
    parser: Any = None
    parser_file: str | list[str] = []
    discard: list[str] = []
    untracked: list[str] = []
    own_mpi: bool = False


class Metric(Settings):
    regex: str | None = None
    json_path: str | None = Field(None, alias="json")
    file: str = "stdout"
    skip: int = 0
    reduce: Literal["last", "first", "min", "max", "sum", "mean", "median"] = "last"
    unit: str = ""
    better: Literal["lower", "higher"] | None = None


class Check(Settings):
    require: str | None = None
    forbid: str | None = None
    expect: str | None = None
    file: str = "stdout"
    reason: str = ""


class Campaign(Settings):
    format: int = 1
    name: str
    suite: str | None = None
    repeats: int | Repeats = 6
    where: str | None = None
    skip: list[Skip] = []
    setup: list[str] = []
    stop_below_efficiency: float | None = None
    form: Literal["dense", "flat"] = "dense"
    scaling: Scaling | None = None
    sweep: dict[str, Any] = {}
    build: dict[str, Build] = {}
    inputs: dict[str, Input] = {}
    run: Run = Run()
    metrics: dict[str, Metric] = {}
    checks: list[Check] = []
    directory: Path = Field(default_factory=Path.cwd)
