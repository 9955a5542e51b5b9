"""Errors, type aliases and other definitions that every layer uses."""
