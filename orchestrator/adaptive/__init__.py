"""Studies that choose among their planned runs, and spend only what the answer needs."""

from scalesweep.adaptive.steering import Steering, Step

__all__ = ["Steering", "Step"]
