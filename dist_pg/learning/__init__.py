"""Batch -> better policy."""
