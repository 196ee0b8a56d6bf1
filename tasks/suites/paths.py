"""Options that name a file which the suite itself reads. They start from the campaign's folder."""

import os
from pathlib import Path
from typing import Any

from scalesweep.model.campaign import Campaign
from scalesweep.model.errors import InputError
from scalesweep.model.sandbox import Namespace
from scalesweep.model.site import Site
from scalesweep.model.templates import Template


def take_path(campaign: Campaign, site: Site, sweep: dict[str, Any], name: str) -> Path | None:
    """Remove the option, so that run ids follow the file's content and not its place."""
    value = sweep.pop(name, None)
    if isinstance(value, list | dict):
        raise InputError("this option takes one path", key=f"sweep.{name}", fix="Run a campaign for each.")
    return None if value is None else plan_time_path(campaign, site, f"sweep.{name}", value)


def plan_time_path(campaign: Campaign, site: Site, key: str, value: str) -> Path:
    """A path that is read once for the whole plan, and so cannot depend on the case."""
    scope = {
        "campaign_dir": str(campaign.directory),
        "site": Namespace("site", dict(site)),
        "env": Namespace("env", os.environ),
    }
    template = Template(value, key)
    template.check_names(set(scope))
    return campaign.directory / os.path.expanduser(template.text(scope))
