"""Where a rank keeps its fields and runs its kernels: a CPU, or one GPU through CuPy."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from scalesweep.model.errors import ScalesweepError
from scalesweep.tasks.lbm.block import Triple
from scalesweep.tasks.lbm.library import Ints, Launch, Library

Array = Any  # NumPy's or CuPy's


class Cpu:
    queues_work = False  # a kernel has ended when its call returns
    stages_messages = False

    def __init__(self, library: Library, threads: int = 1) -> None:
        library.use_device(threads)
        self.library, self.launch = library, Launch()
        self._seconds = 0.0

    def zeros(self, size: int) -> Array:
        alignment = self.library.facts.alignment
        spare = np.zeros(size + alignment, self.library.facts.precision)
        return spare[-spare.ctypes.data % alignment // spare.itemsize :][:size]

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def host_mirror(self, array: Array) -> np.ndarray:
        """Host memory to `download` the array into and `upload` it from."""
        return array

    def download(self, array: Array, mirror: np.ndarray) -> None:
        pass

    def upload(self, array: Array, mirror: np.ndarray) -> None:
        pass

    def synchronize(self) -> None:
        pass

    @contextmanager
    def timing(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - start

    def take_seconds(self) -> float:
        """How long the kernels under `timing` ran since the last call."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds


class Gpu:
    queues_work = True

    def __init__(
        self, library: Library, local_rank: int = 0, block: Triple = (128, 1, 1), gpu_aware_mpi: bool = False
    ) -> None:
        self._cupy, self._cupyx = _import_cupy()
        cuda = self._cupy.cuda
        try:
            index = local_rank % cuda.runtime.getDeviceCount()  # the launcher may show a rank only its own
        except (cuda.runtime.CUDARuntimeError, ZeroDivisionError) as error:
            raise ScalesweepError(f"this rank sees no GPU ({error})") from error
        cuda.Device(index).use()
        library.use_device(index)
        self._kernels, self._uploads = cuda.Stream(non_blocking=True), cuda.Stream(non_blocking=True)
        self._events: list[tuple[Any, Any]] = []
        self.library, self.launch = library, Launch(self._kernels.ptr, Ints(*block))
        self.stages_messages = not gpu_aware_mpi

    def zeros(self, size: int) -> Array:
        with self._kernels:
            array = self._cupy.zeros(size, self.library.facts.precision)
        self.synchronize()  # or an upload could overtake the zeroing
        return array

    def address(self, array: Array) -> int:
        return array.data.ptr

    def host_mirror(self, array: Array) -> np.ndarray:
        return self._cupyx.empty_pinned(array.shape, array.dtype)

    def download(self, array: Array, mirror: np.ndarray) -> None:
        """Waits for the queued kernels."""
        array.get(stream=self._kernels, out=mirror)
        self.synchronize()

    def upload(self, array: Array, mirror: np.ndarray) -> None:
        """Runs beside the queued kernels, none of which may use the array."""
        array.set(mirror, stream=self._uploads)
        self._uploads.synchronize()

    def synchronize(self) -> None:
        self._kernels.synchronize()

    @contextmanager
    def timing(self) -> Iterator[None]:
        start = self._kernels.record()
        yield
        self._events.append((start, self._kernels.record()))

    def take_seconds(self) -> float:
        self.synchronize()
        events, self._events = self._events, []
        return sum(self._cupy.cuda.get_elapsed_time(start, end) for start, end in events) / 1000


Device = Cpu | Gpu


def _import_cupy() -> tuple[Any, Any]:
    try:
        import cupy
        import cupyx
    except ImportError as error:
        raise ScalesweepError(
            f"a GPU target needs CuPy ({error}). "
            "Install scalesweep[cuda12] or scalesweep[cuda13], or CuPy's build for ROCm."
        ) from error
    return cupy, cupyx
