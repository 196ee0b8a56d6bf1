"""Random `kill -9`s of the driver and its workers on a real, disposable SLURM cluster.

    python benchmarks/slurm_soak.py [--kills 100] [--seed 0] [--placements batch packed] [--keep DIR]

The program appends to a ledger of its own when it starts. A run is lost unless it ends `ok` with its own
value, and doubled if it started again although its allocation was not killed. The seed fixes the order of
the victims and the pauses; what each kill interrupts is up to the machine.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil
from measuring import SCALESWEEP, Table, compile_bytecode, read_records, use_test_support, write_campaign

RUNS_PER_STUDY = 60
# A worker whose driver died holds its nodes for `death_timeout`, which is a minute by default.
SITE = {"max_jobs": 3, "retries": 10, "workers": {"queue": "service", "death_timeout": 10}}
PATIENCE_SECONDS = 180.0  # with no run starting or ending, the study hangs
MARK = "SOAK_STUDY"  # inherited by the study's processes and by no others
PROGRAM = """\
echo "start $2 $SLURM_JOB_ID" >>"$1"
sleep "$(($2 % 2)).$(($2 % 7))"
echo "end $2 $SLURM_JOB_ID" >>"$1"
echo "time=$2"
"""
# Of every ten kills. An allocation dies when the script of the worker's job does.
VICTIMS = {"allocation": 1, "driver": 4, "worker": 5}


class Study:
    """One campaign, and a driver that is started again whenever it is killed."""

    def __init__(self, folder: Path, site: Path) -> None:
        self.folder, self.out, self.ledger = folder, folder / "results", folder / "ledger"
        self.killed_jobs: set[str] = set()
        self._token = uuid.uuid4().hex
        command = "sh {{ campaign_dir }}/program.sh {{ campaign_dir }}/ledger {{ i }}"
        campaign = write_campaign(folder, RUNS_PER_STUDY, command, untracked=["ledger"])
        (folder / "program.sh").write_text(PROGRAM)
        self.ledger.touch()
        self._argv = [*SCALESWEEP, "run", str(campaign), f"--site={site}", f"--out={self.out}"]
        self._start_driver()

    @property
    def is_over(self) -> bool:
        return self.driver.poll() is not None

    def wait_for(self, condition: Callable[[], Any]) -> Any:
        """What `condition` gives, or None if the study ends first."""
        size, deadline = -1, 0.0
        while not self.is_over:
            if found := condition():
                return found
            if size != (size := self.ledger.stat().st_size):
                deadline = time.monotonic() + PATIENCE_SECONDS
            if time.monotonic() > deadline:
                raise TimeoutError(f"the study in {self.folder} hangs")
            time.sleep(0.2)
        return None

    def wait_for_progress(self) -> None:
        starts = self.ledger.read_text().count("start")
        self.wait_for(lambda: self.ledger.read_text().count("start") > starts)

    def kill(self, victim: str) -> bool:
        """False if there was none to kill."""
        if victim == "driver":
            self.driver.kill()
            if self.driver.wait() >= 0:
                return False
            self._start_driver()
            return True
        if process := self.wait_for(lambda: max(self._processes(victim), key=_birth, default=None)):
            with suppress(psutil.NoSuchProcess):
                if victim == "allocation":
                    self.killed_jobs.add(process.environ()["SLURM_JOB_ID"])
                process.kill()
                return True
        return False

    def note(self, text: str) -> None:
        with (self.folder / "driver.log").open("a") as log:
            print(f"soak: {time.time():.2f} {text}", file=log)

    def verdict(self) -> Counter[str]:
        jobs_of = defaultdict(list)
        for event, i, job in map(str.split, self.ledger.read_text().splitlines()):
            if event == "start":
                jobs_of[int(i)].append(job)
        good = {
            record["params"]["i"]
            for record in read_records(self.out)
            if record["status"] == "ok" and record["measurements"]["values"]["time"] == record["params"]["i"]
        }
        repeated = [job for jobs in jobs_of.values() for job in jobs[:-1]]
        return Counter(
            runs=RUNS_PER_STUDY,
            lost=RUNS_PER_STUDY - len(good & jobs_of.keys()),
            doubled=sum(job not in self.killed_jobs for job in repeated),
            restarted=sum(job in self.killed_jobs for job in repeated),
            failed_drivers=self.driver.returncode != 0,
        )

    def _start_driver(self) -> None:
        with (self.folder / "driver.log").open("a") as log:
            environment = os.environ | {MARK: self._token, "XDG_CACHE_HOME": str(self.folder / "cache")}
            self.driver = subprocess.Popen(self._argv, env=environment, stdout=log, stderr=log)

    def _processes(self, victim: str) -> Iterator[psutil.Process]:
        sign = {"worker": "dask_worker", "allocation": "slurm_script"}[victim]
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if sign in " ".join(process.cmdline()):
                    variables = process.environ()
                    in_worker_job = variables.get("SLURM_JOB_NAME", "").startswith("scalesweep-worker")
                    if variables.get(MARK) == self._token and in_worker_job:
                        yield process


def _birth(process: psutil.Process) -> float:
    return float(process.create_time())


def soak(folder: Path, site: Path, kills: int, chance: random.Random) -> Counter[str]:
    """Studies follow each other until the kills are used up."""
    victims = list(islice(cycle(Counter(VICTIMS).elements()), kills))
    chance.shuffle(victims)
    total: Counter[str] = Counter()
    while victims:
        study = Study(folder / f"study-{total['runs'] // RUNS_PER_STUDY + 1}", site)
        try:
            while victims and not study.is_over:
                if chance.random() < 0.6:  # the other kills hit a start-up or a recovery
                    study.wait_for_progress()
                time.sleep(chance.uniform(0, 1.5))
                if study.kill(victims[-1]):
                    study.note(f"killed the {victims[-1]}")
                    total[victims.pop()] += 1
            study.wait_for(lambda: False)
        finally:
            study.driver.kill()
        total.update(study.verdict())
        if study.driver.returncode:
            print((study.folder / "driver.log").read_text()[-2000:], file=sys.stderr)
            break
    return total


def report(table: Table, placement: str, total: Counter[str]) -> None:
    for victim in VICTIMS:
        table.row(f"{placement}: kills of the {victim}", total[victim])
    table.row(f"{placement}: runs", total["runs"])
    table.row(f"{placement}: started again, as their allocation was killed", total["restarted"])
    table.row(f"{placement}: lost", total["lost"], most=0)
    table.row(f"{placement}: doubled", total["doubled"], most=0)
    table.row(f"{placement}: drivers that ended with an error", total["failed_drivers"], most=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=100, help="in all, shared by the placements")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--placements", nargs="+", choices=["batch", "packed"], default=["batch", "packed"])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder for ledgers, logs and results")
    arguments = parser.parse_args()
    compile_bytecode()
    use_test_support()
    from support.slurm import temporary_slurm, wait_until

    table = Table()
    with ExitStack() as stack:
        root = arguments.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        slurm = stack.enter_context(temporary_slurm(accounting=False))
        for index, placement in enumerate(arguments.placements):
            (folder := root.absolute() / placement).mkdir(parents=True)
            site = slurm.site_file(folder, placement=placement, **SITE)
            kills = len(range(index, arguments.kills, len(arguments.placements)))
            start = time.monotonic()
            report(table, placement, soak(folder, site, kills, random.Random(f"{arguments.seed}{placement}")))
            table.row(f"{placement}: time", time.monotonic() - start, "s")
            wait_until(lambda: not slurm.squeue(), 90)
            table.row(f"{placement}: jobs left in the queue", len(slurm.squeue()), most=0)
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
