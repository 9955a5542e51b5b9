"""Plots, HTML reports and their output directories."""
