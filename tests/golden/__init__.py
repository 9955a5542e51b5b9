"""Regression cases and their stored results. The cases use only the package's stable public names."""
