"""The bash script of an attempt: the same text runs here, as a job, or around a step."""

import re
import shlex
import socket
from collections.abc import Mapping, Sequence

from scalesweep.cluster import launchers
from scalesweep.cluster.directives import gpu_directives
from scalesweep.cluster.launchers import Program
from scalesweep.model.work import HEAD_NODE, LAUNCHER, OWN_DIR, Command
from scalesweep.tasks.order import JOURNAL_PREFIX, Order

KILL_AFTER_SECONDS = 5
_NOW = "${EPOCHREALTIME:-$(date +%s.%N)}"  # bash 5 knows the time without a fork
_VARIABLES = {OWN_DIR: '"$ss_run_dir"', HEAD_NODE: '"$ss_head_node"'}
_LATE_PLACE = re.compile(f"([{OWN_DIR}{HEAD_NODE}])")
# An srun that starts in an outage exits 1 like a failed program. This mark tells them apart.
_MARK_STEP = 'test "$SLURM_PROCID" != 0 || echo "step=$(date +%s.%N)" >>"$0"; exec "$@"'
_GPU_MODEL = (
    "$({ nvidia-smi --query-gpu=name --format=csv,noheader || cat /sys/class/drm/card*/device/product_name; }"
    " 2>/dev/null | head -n 1)"
)


class Script:
    """`nodes` are the names of the nodes of a step."""

    def __init__(self, order: Order, nodes: Sequence[str] = ()) -> None:
        self._order, self._work, self._nodes = order, order.work, nodes
        self._places = str.maketrans({k: v for k, v in order.places.items() if k not in _VARIABLES})

    def text(self, header: Sequence[str] = (), run_dir: str = "", staging: Sequence[str] = ()) -> str:
        """`run_dir` is a shell word, for a script that serves several runs. `staging` is more shell lines."""
        parts = [
            ["#!/bin/bash", *header],
            self._claim(run_dir or shlex.quote(str(self._order.folder))),
            self._setup(),
            [f"{line} || ss_finish before $?" for line in staging],
            self._commands(),
        ]
        return "\n\n".join("\n".join(part) for part in parts if part) + "\n"

    def command(self) -> tuple[str, ...]:
        """The timed command, as a record shows it."""
        words = self._expand(self._work.command, timed=True, marked=False)
        return tuple(self._order.place(word).replace(HEAD_NODE, "HEAD_NODE") for word in words)

    def quote(self, text: str) -> str:
        """One shell word. All of it is quoted text, but for the places that only the script knows."""
        pieces = filter(None, _LATE_PLACE.split(text))
        return "".join(_VARIABLES.get(p) or shlex.quote(p.translate(self._places)) for p in pieces) or "''"

    def _claim(self, run_dir: str) -> list[str]:
        order = self._order
        host = "$(uname -n)" if order.route == "batch" else shlex.quote(socket.gethostname())
        first = next(iter(self._nodes or self._work.hosts or order.site.hosts), "").partition(":")[0]
        nodes = "$SLURM_JOB_NODELIST" if order.route == "batch" else ",".join(self._nodes)
        job = "$SLURM_JOB_ID" if order.site.scheduler == "slurm" else ""
        return [
            f"ss_run_dir={run_dir}",
            f"ss_this_host={host}",
            f"ss_head_node={shlex.quote(first) if first else '$ss_this_host'}",
            f'ss_journal="$ss_run_dir/{JOURNAL_PREFIX}{order.attempt}"',
            'ss_note() { printf "%s\\n" "$@" >>"$ss_journal"; }',
            "# Not a trap, which would record 0 when SLURM ends the job.",
            f'ss_finish() {{ ss_note "stage=$1" "ended={_NOW}" "code=$2"; exit "$2"; }}',
            "",
            "# Only one start can create the journal, so the program never runs twice.",
            'cd "$ss_run_dir" || exit',
            "set -o noclobber",
            f'printf "%s\\n" "host=$ss_this_host" "pid=$$" "job={job}" "nodes={nodes}" "claimed={_NOW}" \\',
            '    2>/dev/null >"$ss_journal" || exit 0',
            "set +o noclobber",
            "exec </dev/null >>stdout 2>>stderr",
        ]

    def _setup(self) -> list[str]:
        lines = [f"{{\n{line}\n}} >&2 || ss_finish setup $?" for line in self._order.setup if _has_code(line)]
        if lines:
            lines.append('set +eu; cd "$ss_run_dir" || ss_finish setup $?')
        lines += [f"export {self.quote(f'{name}={value}')}" for name, value in self._environment().items()]
        gpu = f' "gpu={_GPU_MODEL}"' if self._work.shape.gpus else ""
        return [*lines, f'ss_note "modules=$LOADEDMODULES"{gpu}']

    def _environment(self) -> Mapping[str, str]:
        variables = {"OMP_NUM_THREADS": str(self._work.shape.threads)}
        if self._order.route == "process" and self._order.seat.gpus:
            # Not HIP_VISIBLE_DEVICES too: it would index into what ROCR leaves.
            gpus = ",".join(map(str, self._order.seat.gpus))
            variables |= {"CUDA_VISIBLE_DEVICES": gpus}
        return variables | launchers.environment(self._work, self._order.site, None) | self._work.env

    def _commands(self) -> list[str]:
        stdin = f" <{self.quote(self._work.stdin)}" if self._work.stdin else ""
        return [
            *(f"{self._line(command)} || ss_finish before $?" for command in self._work.before),
            f'ss_note "started={_NOW}"',
            self._line(self._work.command, timed=True) + stdin,
            "ss_code=$?",
            f'ss_note "stopped={_NOW}"',
            '[ "$ss_code" = 0 ] || ss_finish command "$ss_code"',
            *(f"{self._line(command)} || ss_finish after $?" for command in self._work.after),
            "ss_finish command 0",
        ]

    def _line(self, command: Command, timed: bool = False) -> str:
        limit = ["timeout", "-k", str(KILL_AFTER_SECONDS), f"{self._work.time_limit:.10g}"]
        return " ".join(map(self.quote, [*limit, *self._expand(command, timed, marked=timed)]))

    def _expand(self, command: Command, timed: bool, marked: bool) -> list[str]:
        order, site = self._order, self._order.site
        step = self._step_options() if order.route == "packed" else []
        mark = ["sh", "-c", _MARK_STEP, f"{OWN_DIR}/{order.journal.name}"] if marked else []
        if LAUNCHER not in command:
            if not (step and timed):
                return list(command)
            alone = ["--mpi=none", "--nodes=1", "--ntasks=1", f"--cpus-per-task={self._work.shape.cores}"]
            return ["srun", *alone, *step, *mark, *command]
        if order.route != "process" and (site.launcher or "srun").endswith("srun"):
            site = site.model_copy(update={"wrapper": [*mark, *site.wrapper]})
        return launchers.expand(command, self._work, site, program_of(order, command), step)

    def _step_options(self) -> list[str]:
        """Without each of these, steps run one to a node or share a GPU."""
        order, shape = self._order, self._work.shape
        gpus = gpu_directives(shape, order.site) or ({"gres": "none"} if order.site.gpus_per_node else {})
        options = {"job-name": order.name, "nodelist": ",".join(self._nodes), "mem": "0", **gpus}
        return ["--exact", *(f"--{name}={value}" for name, value in options.items())]


def program_of(order: Order, command: Command) -> Program:
    return launchers.find_program(order.place(launchers.program_word(command)), order.setup, order.folder)


def _has_code(lines: str) -> bool:
    return any(line.strip() and not line.lstrip().startswith("#") for line in lines.splitlines())
