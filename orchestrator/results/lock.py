"""One driver to a folder, without the file locks that Lustre and NFS do not keep.

A driver on this machine is known by its process. One on another login node is known by its heartbeat.
"""

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from scalesweep.model.errors import InputError
from scalesweep.model.writing import StorageError

_FILE_NAME = ".driver"
_HEARTBEAT_SECONDS = 10.0
_SILENT_SECONDS = 90.0
_WRITING_SECONDS = 3.0


class FolderBusy(InputError):
    """Another driver has the folder."""


class DriverLock:
    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE_NAME
        me = {"format": 1, "host": socket.gethostname(), "pid": os.getpid(), "born": _birth(os.getpid())}
        self._text = json.dumps(me | {"nonce": uuid.uuid4().hex})
        self._released = threading.Event()
        self.lost = False  # we were silent for so long that another driver took over
        try:
            folder.mkdir(parents=True, exist_ok=True)
            while not self._create():
                self._clear_if_dead()
        except OSError as error:
            raise StorageError(folder, error) from error
        threading.Thread(target=self._beat, name="scalesweep-heartbeat", daemon=True).start()

    def release(self) -> None:
        self._released.set()
        with suppress(OSError):
            if self._path.read_text() == self._text:
                self._path.unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _create(self) -> bool:
        try:
            with self._path.open("x") as file:
                file.write(self._text)
        except FileExistsError:
            return False
        return True

    def _clear_if_dead(self) -> None:
        with suppress(FileNotFoundError):
            text = self._path.read_bytes()
            if driver := live_driver(self._path.parent):
                fix = "Follow it with `scalesweep status`, or end it with `scalesweep cancel`."
                raise FolderBusy(
                    f"another driver is running here ({driver})", file=self._path.parent, fix=fix
                )
            aside = self._path.rename(self._path.with_name(f"{_FILE_NAME}-{uuid.uuid4().hex}"))
            if aside.read_bytes() == text:
                aside.unlink()
            else:  # a rival cleared it first, and this lock is the rival's
                aside.rename(self._path)

    def _beat(self) -> None:
        while not self.lost and not self._released.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                self.lost = self._path.read_text() != self._text
                os.utime(self._path)


def live_driver(folder: Path) -> str:
    """Who drives the folder, or nothing."""
    try:
        with (folder / _FILE_NAME).open("rb") as file:
            text, silence = file.read(), time.time() - os.fstat(file.fileno()).st_mtime
    except OSError:
        return ""
    try:
        owner = json.loads(text)
        if owner["host"] == socket.gethostname():
            alive = abs(_birth(owner["pid"]) - owner["born"]) < 2  # a pid may have been reused
        else:
            alive = silence < _SILENT_SECONDS
        return f"pid {owner['pid']} on {owner['host']}" if alive else ""
    except (ValueError, LookupError, TypeError):
        return "it is just starting" if silence < _WRITING_SECONDS else ""


def _birth(pid: int) -> float:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return float(process.create_time())
    return 0.0
