"""Parsers turn a program's output into flat rows. Ours are found by entry point, like anyone's."""

from scalesweep.tasks.parsers.finding import get_parser
from scalesweep.tasks.parsers.running import parse_file

__all__ = ["get_parser", "parse_file"]
