"""Distributions, networks and normalizers: what turns an observation into an action."""
