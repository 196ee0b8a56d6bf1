"""A test double for the part of CuPy that we use, for kernels built through shim.h.

Streams are as lazy as CUDA allows: nothing runs until it is waited for, and memory holds NaN until
it is written. So a missing synchronisation gives wrong results here too.
"""

import ctypes
import os
import time
from types import SimpleNamespace

import numpy as np

Work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
Enqueue = ctypes.CFUNCTYPE(None, Work, ctypes.c_void_p)

_current_streams = []
used_devices = []


class Stream:
    def __init__(self, non_blocking=False):
        self.queue = []
        self._enqueue = Enqueue(lambda run, work: self.queue.append(lambda: run(work)))
        self.ptr = ctypes.cast(self._enqueue, ctypes.c_void_p).value

    def __enter__(self):
        _current_streams.append(self)

    def __exit__(self, *_):
        _current_streams.pop()

    def synchronize(self):
        while self.queue:
            self.queue.pop(0)()

    def record(self):
        event = SimpleNamespace()
        self.queue.append(lambda: setattr(event, "time", time.perf_counter()))
        return event


class ndarray:
    def __init__(self, size, dtype):
        spare = np.full(size + 512, np.nan, dtype)
        self._memory = spare[-spare.ctypes.data % 512 // spare.itemsize :][:size]
        self.shape, self.dtype, self.itemsize = self._memory.shape, spare.dtype, spare.itemsize
        self.data = SimpleNamespace(ptr=self._memory.ctypes.data)

    def get(self, stream, out):
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        stream.queue.append(lambda: np.copyto(out, self._memory))

    def set(self, arr, stream):
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype)
        stream.queue.append(lambda: np.copyto(self._memory, arr))


def zeros(shape, dtype):
    array = ndarray(shape, dtype)
    _current_streams[-1].queue.append(lambda: array._memory.fill(0))
    return array


class CUDARuntimeError(RuntimeError):
    pass


def _device_count():
    if count := int(os.environ.get("SHIM_GPUS", 2)):
        return count
    raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")


cuda = SimpleNamespace(
    Device=lambda index: SimpleNamespace(use=lambda: used_devices.append(index)),
    Stream=Stream,
    get_elapsed_time=lambda start, end: 1000 * (end.time - start.time),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDeviceCount=_device_count,
        getDeviceProperties=lambda index: {"name": b"CPU shim (not a GPU)"},
    ),
)
