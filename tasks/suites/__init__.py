"""Suites: pure functions from a campaign and a site to a fuller campaign."""
