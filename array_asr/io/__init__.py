"""File reading and writing that is independent of audio."""
