"""Analyses of speech variability: word durations, vowel formants and listener errors."""
