"""What campaign and site settings have in common."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """An immutable table of settings, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True)
