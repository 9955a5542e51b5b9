"""Fitting and evaluation of the confidence weights, for fit_confidence.py."""
