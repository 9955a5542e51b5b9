"""Recordings, audio files, array geometry and capture."""
