"""The processes that belong to one cluster. Nothing is ever found by its name alone."""

import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil


def wait_until(condition, seconds=60):
    """The first true value of `condition()`, or its last value once the time is up."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value


class Daemon:
    """A process that any later Python process can find again, through a file."""

    def __init__(self, root, name):
        self.root, self.name = root, name
        self._identity = root / f"run/{name}.identity"

    def process(self):
        with suppress(OSError, psutil.Error):
            pid, birth = self._identity.read_text().split()
            if _birth(pid) == birth and _is_alive(process := psutil.Process(int(pid))):
                return process
        return None

    def start(self, argv, environment):
        if self.process():
            return
        with open(self.root / f"log/{self.name}.out", "ab") as log:
            child = psutil.Popen(
                argv,
                cwd=self.root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._identity.write_text(f"{child.pid} {_birth(child.pid)}")

    def send(self, number):
        if process := self.process():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def stop(self):
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        if not wait_until(lambda: not self.process(), 15):
            self.kill()

    def kill(self):
        self.send(signal.SIGKILL)
        wait_until(lambda: not self.process(), 15)


def kill_jobs_on(root, nodes):
    """End at one stroke all that runs on these nodes, as a power cut would."""
    victims = {process for process in psutil.process_iter() if _runs_on(process, root, nodes)}
    for process in list(victims):
        with suppress(psutil.Error):
            victims.update(process.children(recursive=True))
    victims.discard(psutil.Process())
    for number in (signal.SIGSTOP, signal.SIGKILL):  # all stop first, so none sees another die
        for process in victims:
            with suppress(psutil.Error):
                process.send_signal(number)
    wait_until(lambda: not any(map(_is_alive, victims)), 15)


def _runs_on(process, root, nodes):
    with suppress(OSError, psutil.Error):
        if process.name() == "slurmstepd":
            logs = {root / f"log/{node}.log" for node in nodes}
            return any(link.resolve() in logs for link in Path(f"/proc/{process.pid}/fd").iterdir())
        variables = process.environ()
        ours = variables.get("SLURM_CONF") == str(root / "etc/slurm.conf")
        return ours and variables.get("SLURMD_NODENAME") in nodes
    return False


def _is_alive(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _birth(pid):
    """Clock ticks from boot to the process's start. Unlike psutil's date, they never shift."""
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[19]
