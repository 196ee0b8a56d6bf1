"""Suites: functions from a campaign and a site to a fuller campaign. These names help to write one."""

from scalesweep.model.errors import InputError, ParseError
from scalesweep.model.reading import Field, Parser
from scalesweep.tasks.suites.defaults import with_defaults
from scalesweep.tasks.suites.options import Option, boolean, one_of, read_options, text, whole_number

__all__ = [
    "Field",
    "InputError",
    "Option",
    "ParseError",
    "Parser",
    "boolean",
    "one_of",
    "read_options",
    "text",
    "whole_number",
    "with_defaults",
]
