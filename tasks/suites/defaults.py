"""Laying a suite's settings under the user's."""

from typing import Any, TypeVar

from pydantic import BaseModel

from scalesweep.model.campaign import Campaign, Input

Model = TypeVar("Model", bound=BaseModel)

_ADDED_TO = {"skip", "checks", "setup", "discard", "untracked"}
_INPUT_SOURCES = {"template", "text", "link", "copy_from"}


def with_defaults(campaign: Campaign, *, sweep: dict[str, Any] | None = None, **settings: Any) -> Campaign:
    """The campaign, with `settings` (keys of a campaign file) wherever the user set nothing.

    Tables merge key by key. `skip`, `checks`, `setup`, `discard` and `untracked` hold the suite's
    entries and then the user's. `sweep` replaces the user's, as it comes from `read_options`.
    """
    merged = _merged(Campaign.model_validate({"name": campaign.name} | settings), campaign)
    return merged if sweep is None else merged.model_copy(update={"sweep": sweep})


def _merged(suite: Model, user: Model) -> Model:
    if isinstance(user, Input) and user.model_fields_set & _INPUT_SOURCES:
        return user
    changes = {}
    for key in suite.model_fields_set:
        ours, theirs = getattr(suite, key), getattr(user, key)
        if key not in user.model_fields_set or theirs is None:
            changes[key] = ours
        elif key in _ADDED_TO:
            changes[key] = [*ours, *theirs]
        else:
            changes[key] = _merged_value(ours, theirs)
    return user.model_copy(update=changes)


def _merged_value(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, BaseModel) and type(ours) is type(theirs):
        return _merged(ours, theirs)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merged_value(ours.get(key), value) for key, value in theirs.items()}
    return theirs
