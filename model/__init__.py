"""The few types that every other part shares."""
