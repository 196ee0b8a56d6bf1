"""Dataset in, insight out. Statistics are methods of `ds.scaling`, and figures are in `plots`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scalesweep.analysis.comparison import compare
    from scalesweep.analysis.figures import save_figures
    from scalesweep.analysis.joining import join
    from scalesweep.analysis.report import write_report

__all__ = ["compare", "join", "save_figures", "write_report"]

# Imported on first use, since SciPy's statistics alone take a second.
_HOMES = {"compare": "comparison", "join": "joining", "save_figures": "figures", "write_report": "report"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
