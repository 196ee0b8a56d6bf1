"""Example campaigns, which `scalesweep init` copies."""
