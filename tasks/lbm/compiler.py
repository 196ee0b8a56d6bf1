"""The compiler of each target, and what identifies the code that it makes."""

import os
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from scalesweep.model.errors import InputError, ScalesweepError

# The variables are those that CMake reads.
PROGRAMS = {"cpu": ("CXX", "c++"), "cuda": ("CUDACXX", "nvcc"), "hip": ("HIPCXX", "hipcc")}
DEFAULT_ARCHS = {"cpu": "native", "cuda": "all-major", "hip": "gfx90a"}
OPENMP_PROBE = "#include <omp.h>\nint main() { return omp_get_max_threads(); }\n"


@dataclass(frozen=True)
class Compiler:
    program: tuple[str, ...]
    flags: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)

    def run(self, *arguments: str, folder: Path | None = None) -> str:
        command = [*self.program, *self.flags, *arguments]
        done = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode != 0:
            raise ScalesweepError(f"{shlex.join(command)} failed:\n{done.stderr.strip()[-4000:]}")
        return done.stdout


def find_compiler(target: str, arch: str = "default") -> Compiler:
    """The compiler of shared libraries for a CPU or GPU, which need not be in this machine."""
    program, arch = _program(target), DEFAULT_ARCHS[target] if arch == "default" else arch
    common = ("-std=c++17", "-O3", "-shared")
    if target == "cuda":
        return Compiler(program, (*common, "-Xcompiler", "-fPIC", f"-arch={arch}"))
    if target == "hip":
        # Where nvcc is installed too, hipcc would hand over to it.
        return Compiler(program, (*common, "-fPIC", f"--offload-arch={arch}"), {"HIP_PLATFORM": "amd"})
    tuning = ("-fno-math-errno", "-ffp-contract=fast", *_cpu_flags(program, arch), *_openmp_flags(program))
    return Compiler(program, (*common, "-fPIC", *tuning))


def identify(compiler: Compiler, target: str) -> list[str]:
    """All that the built code depends on, beside its source."""
    identity = [
        *compiler.program,
        *compiler.flags,
        Compiler(compiler.program, env=compiler.env).run("--version"),
    ]
    if target == "cpu":  # the predefined macros say which CPU `native` means on this node
        identity += sorted(compiler.run("-dM", "-E", "-x", "c++", os.devnull).splitlines())
    return identity


def _program(target: str) -> tuple[str, ...]:
    variable, default = PROGRAMS[target]
    name, *arguments = shlex.split(os.environ.get(variable, "")) or [default]
    if not (path := shutil.which(name)):
        raise InputError(
            f"the compiler '{name}' was not found",
            fix=f"Install it, load its module in the site's setup, or set {variable}.",
        )
    return (os.path.abspath(path), *arguments)


def _cpu_flags(program: tuple[str, ...], arch: str) -> tuple[str, ...]:
    if arch == "generic":
        return ()
    is_x86 = Compiler(program).run("-dumpmachine").startswith("x86")
    return (f"-march={arch}" if is_x86 or arch.startswith(("armv", "rv")) else f"-mcpu={arch}",)


@cache
def _openmp_flags(program: tuple[str, ...]) -> tuple[str, ...]:
    """Clang often comes without OpenMP. One thread per rank still works then."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cpp").write_text(OPENMP_PROBE)
        try:
            Compiler(program).run("-fopenmp", "probe.cpp", folder=Path(folder))
        except ScalesweepError:
            return ()
    return ("-fopenmp",)
