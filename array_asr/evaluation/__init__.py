"""Experiments and their statistics."""
