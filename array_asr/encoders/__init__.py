"""Pretrained speech encoders that run in numpy."""
