"""Splitting of a long recording session into labelled words."""
