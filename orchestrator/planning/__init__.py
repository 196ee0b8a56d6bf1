"""From a campaign and a site to a plan, without touching the cluster."""

from scalesweep.planning.planned import Plan
from scalesweep.planning.planner import plan

__all__ = ["Plan", "plan"]
