"""Calls a built library of kernels. It needs neither lbmpy nor SymPy."""

import ctypes
import json
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from scalesweep.model.errors import InputError, ScalesweepError
from scalesweep.tasks.lbm.block import Box, Triple
from scalesweep.tasks.lbm.variant import FORMAT_VERSION, Facts

Ints = c_int * 3


class Grid(ctypes.Structure):
    _fields_ = (
        ("cells", Ints),
        ("wraps", Ints),
        *((name, c_int64) for name in ("stride_y", "stride_z", "stride_q", "origin", "size")),
    )


class Launch(ctypes.Structure):
    _fields_ = (("stream", c_void_p), ("block", Ints))


class _BoxArgument:
    @staticmethod
    @cache
    def from_param(box: Box) -> ctypes.Array[c_int]:
        return (c_int * 6)(*box.begin, *box.end)


class _SideArgument:
    @staticmethod
    @cache
    def from_param(side: Triple) -> ctypes.Array[c_int]:
        return Ints(*side)


class Library:
    """The functions of `cpp/header.h.j2`. Boxes and sides are our own types; arrays are addresses."""

    def __init__(self, path: Path) -> None:
        try:
            self._dll = ctypes.CDLL(str(path.absolute()))
            facts = json.loads(self._function("describe", c_char_p)())
        except (OSError, AttributeError) as error:
            raise InputError(f"cannot load the kernels: {error}") from error
        if facts["format"] != FORMAT_VERSION:
            raise InputError("another version of scalesweep built this", file=path, fix="Build it again.")
        self.facts = Facts(**facts)

        grid, launch, array = POINTER(Grid), POINTER(Launch), c_void_p
        on_box, on_side = (grid, _BoxArgument, c_int), (grid, _SideArgument, c_int)
        self.message_size = self._function("message_size", c_int64, grid, _SideArgument)
        self.sweep = self._kernel("sweep", *on_box, array, array, c_double, launch)
        self.stream_only = self._kernel("stream_only", *on_box, array, array, launch)
        self.set_macroscopic = self._kernel("set_macroscopic", *on_box, array, array, launch)
        self.get_macroscopic = self._kernel("get_macroscopic", *on_box, array, array, launch)
        self.no_slip = self._kernel("no_slip", *on_side, array, launch)
        self.moving_wall = self._kernel("moving_wall", *on_side, array, POINTER(c_double), launch)
        self.pack = self._kernel("pack", *on_side, array, array, launch)
        self.unpack = self._kernel("unpack", *on_side, array, array, launch)
        self.move_values = self._kernel("move_values", array, array, c_int64, c_int, c_double, launch)
        self.use_device = self._kernel("use_cpu" if self.facts.target == "cpu" else "use_gpu", c_int)

    def lay_out(self, cells: Triple, wraps: tuple[bool, ...]) -> Grid:
        grid = Grid(Ints(*cells), Ints(*wraps))
        self._function("lay_out", None, POINTER(Grid))(grid)
        return grid

    def _function(self, name: str, result: Any, *arguments: Any) -> Any:
        function = self._dll[name]
        function.restype, function.argtypes = result, arguments
        return function

    def _kernel(self, name: str, *arguments: Any) -> Callable[..., None]:
        def check(error: bytes | None, *_: object) -> None:
            if error is not None:
                hint = "" if self.facts.target == "cpu" else ". Check gpu_arch, or try a smaller gpu_block"
                raise ScalesweepError(f"{name} failed: {error.decode()}{hint}")

        function = self._function(name, c_char_p, *arguments)
        function.errcheck = check
        return function
