"""Simulated rooms, noise, microphone faults and speech impairments."""
