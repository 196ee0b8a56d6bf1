"""What campaign and site settings have in common: validation that ends in one clear message."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from scalesweep.model.errors import InputError, did_you_mean
from scalesweep.model.values import brief, join_key, plain

FORMAT_VERSION = 1

_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a table",
    "float_parsing": "a number",
    "float_type": "a number",
    "int_from_float": "a whole number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a table",
    "path_type": "a path",
    "string_type": "text in quotes",
}


def _readable_format(version: int) -> int:
    if version > FORMAT_VERSION:
        raise InputError(
            f"this is format {version}, and this scalesweep reads up to format {FORMAT_VERSION}",
            fix="Upgrade scalesweep.",
        )
    return version


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"expected a number, not {brief(value)}")
    return value


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Positive = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Format = Annotated[Positive, AfterValidator(_readable_format)]
Texts = Annotated[list[str], OneOrMore]


class Settings(BaseModel):
    """An immutable table of settings. Anything wrong with it raises InputError."""

    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True, defer_build=True)

    def __init__(self, /, **settings: Any) -> None:
        settings = self._with_known_spelling(plain(settings))
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise self._explain(error, settings) from None

    @classmethod
    def model_validate(cls, obj: Any, *args: Any, **options: Any) -> Self:
        if isinstance(obj, Mapping):
            return cls(**plain(obj))
        return super().model_validate(obj, *args, **options)

    @classmethod
    def known_keys(cls) -> list[str]:
        """The keys as a file spells them."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def _with_known_spelling(cls, settings: dict[str, Any]) -> dict[str, Any]:
        known = cls.known_keys()
        spelled: dict[str, Any] = {}
        for key, value in settings.items():
            name = key.lower() if key.lower() in known else key
            if name in spelled:
                raise InputError("is given twice, in different letter case", key=name, fix="Keep one.")
            spelled[name] = value
        return spelled

    @classmethod
    def _unknown_key_fix(cls, key: str) -> str:
        return did_you_mean(key, cls.known_keys())

    @classmethod
    def _explain(cls, error: ValidationError, settings: dict[str, Any]) -> InputError:
        # A newer format explains all else, and a mistyped key explains a missing one.
        faults = sorted(
            error.errors(),
            key=lambda fault: (fault["loc"] != ("format",), fault["type"] != "extra_forbidden"),
        )
        # A union reports one fault for each of its members: the one that got furthest says most.
        rivals = [fault for fault in faults if fault["loc"][:1] == faults[0]["loc"][:1]]
        fault = max(rivals, key=lambda it: (len(_path(it["loc"], settings)), it["type"] not in _EXPECTED))
        path = _path(fault["loc"], settings)
        key = join_key(*path)
        if fault["type"] == "extra_forbidden":
            return InputError("unknown key", key=key, fix=cls._unknown_key_fix(key))
        if fault["type"] == "missing":
            name = str(fault["loc"][-1])
            return InputError("is missing", key=name, fix=f"Add `{name} = ...`.")
        if isinstance(inner := fault.get("ctx", {}).get("error"), InputError):
            return InputError(inner.cause, key=".".join(filter(None, (key, inner.key))), fix=inner.fix)
        expected = dict.fromkeys(_expectation(it) for it in rivals if _path(it["loc"], settings) == path)
        wanted = " or ".join(expected) if fault["type"] in _EXPECTED else _expectation(fault)
        return InputError(f"expected {wanted}, not {brief(fault['input'])}", key=key)


def _expectation(fault: Mapping[str, Any]) -> str:
    return _EXPECTED.get(fault["type"]) or fault["msg"].removeprefix("Input should be ").replace(
        "greater than", "a number greater than"
    ).replace("less than", "a number less than")


def _path(location: tuple[int | str, ...], value: Any) -> list[int | str]:
    """The parts of a location that are the user's keys, without the names of union members."""
    path = []
    for part in location:
        in_table = isinstance(value, dict) and part in value
        if in_table or (isinstance(value, list) and isinstance(part, int) and part < len(value)):
            path.append(part)
            value = value[part]
    return path
