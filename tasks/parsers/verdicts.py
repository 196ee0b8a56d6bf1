"""The reasons for which parsers refuse a program's output, worded alike for all of them."""

from scalesweep.model.errors import ParseError


def cut_off(sign: str) -> ParseError:
    return ParseError(f"the output is cut off: {sign}")


def failed(program: str, line: str, advice: str = "") -> ParseError:
    return ParseError(f"{program} reports a failure: {quoted(line, 200)}{advice}", "invalid")


def not_found(what: str, program: str) -> ParseError:
    return ParseError(f"found no {what}: {program} did not get that far, or this is not its output")


def quoted(text: str, limit: int = 120) -> str:
    """A piece of output, short enough for a message."""
    text = " ".join(text[: 20 * limit].split())
    return repr(text if len(text) <= limit else text[:limit] + "...")
