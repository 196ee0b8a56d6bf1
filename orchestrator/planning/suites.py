"""Finds and applies the suite that a campaign names."""

from importlib.metadata import entry_points

from scalesweep.model.campaign import Campaign
from scalesweep.model.errors import InputError, did_you_mean
from scalesweep.model.site import Site

GROUP = "scalesweep.suites"


def apply_suite(campaign: Campaign, site: Site) -> Campaign:
    assert campaign.suite is not None
    known = entry_points(group=GROUP)
    spellings = (campaign.suite, campaign.suite.lower().replace("_", "-"))
    name = next((spelling for spelling in spellings if spelling in known.names), None)
    if name is None:
        fix = did_you_mean(campaign.suite, known.names)
        raise InputError(f"unknown suite '{campaign.suite}'", key="suite", fix=fix)
    try:
        suite = known[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"cannot load '{name}': {error}", key="suite", fix="Reinstall its package."
        ) from error
    fuller = suite(campaign, site)
    if not isinstance(fuller, Campaign):
        raise InputError(f"'{name}' gave a {type(fuller).__name__}, not a Campaign", key="suite")
    # `model_copy`, with which suites add to a campaign, validates nothing.
    settings = {key: getattr(fuller, key) for key in fuller.model_fields_set}
    settings |= {"suite": name, "directory": campaign.directory, "file": campaign.file}
    return Campaign(**settings)
