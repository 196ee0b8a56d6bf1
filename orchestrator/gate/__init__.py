"""The gate: every rule about when a build or a run may start."""
