"""Baseline systems for bench_peers.py, built from other libraries. They import nothing from array_asr."""

SAMPLE_RATE = 16_000
