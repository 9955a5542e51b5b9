"""Measures of signal quality against a clean reference."""
