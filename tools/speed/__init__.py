"""The sections of bench_speed.py. Each yields the rows of a table, its header first."""
