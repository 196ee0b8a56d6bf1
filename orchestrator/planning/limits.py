"""How large a plan may be. Past these, input is refused before it is expanded."""

from scalesweep.model.text_files import MEBIBYTE
from scalesweep.model.values import LimitError

MAX_RUNS = 1_000_000  # also the most cases that `where` may choose from
MAX_AXIS_VALUES = 100_000
MAX_SWEEP_NAMES = 500
MAX_PER_RUN_VALUES = 32  # they are worked out by recursion
MAX_TEMPLATES = 500
MAX_AXES = 24  # netCDF allows 32 dimensions, and a parser may add some
MAX_COUNT = 100_000_000  # nodes, GPUs, ranks or threads
MAX_DECOMPOSED_COUNTS = 5_000
MAX_DECOMPOSITIONS = 10_000  # of one count
MAX_FACTORISATIONS = 100_000  # of all counts together
MAX_DENSE_CELLS = 10_000_000
MAX_COMMAND_CHARACTERS = 50_000
MAX_TEMPLATE_BYTES = 8 * MEBIBYTE
MAX_PLAN_TEXT = 100 * MEBIBYTE  # all rendered inputs and commands together


def check_runs(cases: int, repeats: int = 1) -> None:
    if cases * repeats > MAX_RUNS:
        size = f"{cases * repeats:,}" if cases * repeats < 10**18 else "10^18"
        raise LimitError(
            f"the campaign has at least {size} runs, and the limit is {MAX_RUNS:,}",
            fix="Use fewer values or repeats, or split it into several campaigns.",
        )


def check_text_size(characters: int, key: str) -> None:
    if characters > MAX_PLAN_TEXT:
        raise LimitError(
            f"the plan's rendered text comes to more than {MAX_PLAN_TEXT // MEBIBYTE} MiB",
            key=key,
            fix="Keep what does not vary in a file of its own, and `link` it.",
        )
