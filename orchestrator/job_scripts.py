"""Stand-alone sbatch scripts, for submitting by hand. `collect` reads what they leave."""

import shlex
from collections import defaultdict
from dataclasses import replace
from os import PathLike
from pathlib import Path

from scalesweep.cluster.directives import job_directives, literal_pattern, render
from scalesweep.model.errors import InputError
from scalesweep.model.plan import PlanData
from scalesweep.model.record import Record
from scalesweep.model.work import OUT_DIR, InputFile
from scalesweep.model.writing import StorageError, write_text
from scalesweep.results.fingerprint import Fingerprints
from scalesweep.results.folder import Folder, blank_record, file_name
from scalesweep.results.items import Item, Items
from scalesweep.results.lock import DriverLock
from scalesweep.results.resume import Resumption, resume
from scalesweep.tasks.prepare import prepare
from scalesweep.tasks.script import Script

SUBMIT_ALL = "submit-all"
_LARGEST_INDEX = 1000  # SLURM's default MaxArraySize


def write_scripts(
    plan: PlanData, scripts: str | PathLike[str], out: str | PathLike[str] | None
) -> list[Path]:
    """One script for each build and each case that is not done. Results go to `out`, or beside them."""
    if plan.adaptivity is not None:
        raise InputError("an adaptive campaign cannot be submitted by hand", fix="Use `scalesweep run`.")
    # Each script is a job. With no site it names no account or partition, which many clusters accept.
    tiers = [tier.model_copy(update={"placement": "batch"}) for tier in plan.site.tiers]
    as_jobs = {"scheduler": "slurm", "placement": "batch", "hosts": [], "tiers": tiers}
    plan = replace(plan, site=plan.site.model_copy(update=as_jobs))
    items, folder = Items(plan), Folder(scripts if out is None else out)
    with DriverLock(folder.path):
        found = resume(items, folder)
        folder.save_state()
        folder.save_plan(plan, None)
        writer = _Writer(items, folder, found, Path(scripts).expanduser().resolve())
        runs = [item for item in found.todo if not folder.order(item, writer.last(item), "").journal.exists()]
        builds = [
            b for b in items.builds_for(runs) if writer.last(b).status != "ok" or b.id in found.stale_builds
        ]
        return writer.write_all([*([build] for build in builds), *_arrays(plan, runs)])


def _arrays(plan: PlanData, runs: list[Item]) -> list[list[Item]]:
    """The repeats of a case share a script, unless their commands differ."""
    case_of = {run.id: run.case for run in plan.runs}
    groups: defaultdict[tuple[int, int, int], list[Item]] = defaultdict(list)
    for run in runs:
        groups[case_of[run.id], id(run.work), run.repeat if run.repeat > _LARGEST_INDEX else 0].append(run)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


class _Writer:
    def __init__(self, items: Items, folder: Folder, found: Resumption, scripts: Path) -> None:
        self._items, self._folder, self._found, self._scripts = items, folder, found, scripts
        self._fingerprints = Fingerprints(items, folder)
        self._of_builds = {id: self._fingerprints.take(build) for id, build in items.builds.items()}

    def last(self, item: Item) -> Record:
        return self._found.records.get(item.id) or blank_record(item)

    def write_all(self, groups: list[list[Item]]) -> list[Path]:
        lines = ["#!/bin/bash", "# Submits each script here, after the builds that it needs.", "set -e"]
        lines.append('cd "$(dirname "$0")"')
        builds = {group[0].id for group in groups if group[0].build}
        paths = []
        for group in groups:
            paths.append(self._write(group))
            needs = "".join(f":${{build_{id}%%;*}}" for id in group[0].work.builds if id in builds)
            after = f'--kill-on-invalid-dep=yes --dependency="afterok{needs}" ' if needs else ""
            call = f"sbatch --parsable {after}{shlex.quote(f'./{paths[-1].name}')}"
            lines.append(f"build_{group[0].id}=$({call} | tail -n 1)" if group[0].build else call)
        write_text(self._scripts / SUBMIT_ALL, "\n".join(lines) + "\n")
        (self._scripts / SUBMIT_ALL).chmod(0o755)
        return paths

    def _write(self, group: list[Item]) -> Path:
        group = [replace(item, route="batch") for item in group]
        first = group[0]
        intents = self._open_attempts(group)
        order = self._folder.order(first, intents[0], self._items.plan.campaign_dir)
        logs = self._folder.path / "logs"  # of SLURM itself: a program's output goes to its run's folder
        logs.mkdir(exist_ok=True)
        directives = job_directives(
            first.work, first.site, name=order.name, output="", seconds=first.work.time_limit
        )
        directives["output"] = literal_pattern(str(logs)) + "/%j.out"
        label = self._items.label(first).removesuffix(f"repeat={first.repeat}").strip()
        preface, run_dir = ["", f"# {self._items.plan.name}: {' '.join(label.split())}"], ""
        if not first.build and first.repeat <= _LARGEST_INDEX:
            repeats = [item.repeat for item in group]
            whole = len(repeats) > 1 and repeats == list(range(repeats[0], repeats[-1] + 1))
            directives["array"] = f"{repeats[0]}-{repeats[-1]}" if whole else ",".join(map(str, repeats))
            preface.append(f"run_ids=({' '.join(f'[{item.repeat}]={item.id}' for item in group)})")
            run_dir = shlex.quote(str(order.folder.parent)) + '/"${run_ids[${SLURM_ARRAY_TASK_ID:?}]}"'
        script = Script(order)
        staging = [_staging(file, script) for file in first.work.inputs if OUT_DIR in file.source]
        path = self._scripts / f"{file_name(label or self._items.plan.name)}-{first.id}.sbatch".lstrip("-")
        write_text(path, script.text([*render(directives), *preface], run_dir, staging))
        return path

    def _open_attempts(self, group: list[Item]) -> list[Record]:
        """An array has one name and one attempt number. An earlier export's stays, as it may be queued."""
        lasts = [self.last(item) for item in group]
        if (
            len({(last.job_name, last.status) for last in lasts}) == 1
            and lasts[0].job_name
            and lasts[0].status == "pending"
        ):
            return lasts
        intents = [self._folder.next_attempt(item, last) for item, last in zip(group, lasts, strict=True)]
        leader = max(intents, key=lambda intent: intent.attempt)
        own = self._fingerprints.take(group[0])
        fingerprint = self._fingerprints.with_builds(group[0], own, self._of_builds)
        intents = [
            replace(i, attempt=leader.attempt, job_name=leader.job_name, fingerprint=fingerprint)
            for i in intents
        ]
        for item, intent in zip(group, intents, strict=True):
            early = replace(item.work, inputs=tuple(f for f in item.work.inputs if OUT_DIR not in f.source))
            order = self._folder.order(replace(item, work=early), intent, self._items.plan.campaign_dir)
            try:
                prepare(order)
                order.submitted_mark.touch()  # so that `run` looks for the job before it submits another
            except OSError as error:
                raise StorageError(order.folder, error) from error
            self._folder.save_record(item, intent)
        return intents


def _staging(file: InputFile, script: Script) -> str:
    """An input that a build makes can be fetched only by the job. What is there already overlays it."""
    source, name = script.quote(file.source), script.quote(f"./{file.name}")
    copy = "cp -RLn" if file.kind == "copy" else "cp -Rsn"
    return f'mkdir -p "$(dirname {name})" && {{ {copy} -T {source} {name} || test -e {source}; }}'
