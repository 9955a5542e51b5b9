from copy import copy

import numpy as np
import pytest

from array_asr import Recording
from array_asr.frontend.scan import scan
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word


def generate_crackle(signal, rng):
    return np.repeat(rng.random(len(signal)) < 0.1, 200)[: len(signal)] * rng.uniform(-1, 1, len(signal))


FAULT_INJECTORS = {
    "dead": lambda signal, rng: 0 * signal,
    "clipped": lambda signal, rng: np.clip(20 * signal, -0.3, 0.3),
    "humming": lambda signal, rng: (
        signal + 0.3 * np.sin(2 * np.pi * 60 * np.arange(len(signal)) / SAMPLE_RATE)
    ),
    "hissing": lambda signal, rng: signal + 0.1 * rng.standard_normal(len(signal)),
    "crackling": lambda signal, rng: signal + generate_crackle(signal, rng),
}


@pytest.mark.parametrize("fault", FAULT_INJECTORS)
def test_scan_reports_fault_only_on_affected_channel(fault, rng):
    for channel in (0, 3, 6):
        samples = simulate_recording(synthesize_word("sou", rng), rng).samples.copy()
        samples[channel] = FAULT_INJECTORS[fault](samples[channel], rng)
        expected = tuple(fault if index == channel else None for index in range(7))
        assert scan(Recording(samples, SAMPLE_RATE)).health.faults == expected


def test_scan_excludes_scaled_duplicate(rng):
    samples = simulate_recording(synthesize_word("aia", rng), rng).samples.copy()
    samples[5] = 0.5 * samples[1]
    assert scan(Recording(samples, SAMPLE_RATE)).health.usable_channels == [0, 1, 2, 3, 4, 6]


@pytest.mark.parametrize("channels", [1, 2, 7, 32])
def test_scan_accepts_gain_mismatch(channels, rng):
    samples = simulate_recording(synthesize_word("ies", rng), rng, channels=channels).samples
    gains = 10 ** rng.uniform(-0.6, 0.3, (channels, 1))
    assert scan(Recording(samples * gains, SAMPLE_RATE)).health.faults == (None,) * channels


@pytest.mark.parametrize("combiner", ["vote", "best-channel", "auto"])
def test_combiner_excludes_faulty_channels(combiner, trained, rng):
    """With 2 of 8 channels dead or crackling, the word is correct and neither channel is decoded."""
    recognizer = copy(trained).set_params(combiner=combiner)
    for fault in ("dead", "dead", "crackling", "crackling"):
        samples = simulate_recording(synthesize_word("uae", rng), rng, channels=8).samples.copy()
        faulty_channels = rng.choice(8, 2, replace=False)
        for channel in faulty_channels:
            samples[channel] = FAULT_INJECTORS[fault](samples[channel], rng)
        result = recognizer.recognize(Recording(samples, SAMPLE_RATE))
        assert result.best == "uae"
        assert not {channel.channel for channel in result.channels} & set(faulty_channels)


@pytest.mark.parametrize(("gain", "length", "channels"), [(0, 160, 7), (0, 800, 2), (0.001, 1200, 7)])
def test_scan_reports_dropout(gain, length, channels, rng):
    samples = simulate_recording(synthesize_word("uae", rng), rng, channels=channels).samples.copy()
    samples[1, 9000 : 9000 + length] *= gain
    assert scan(Recording(samples, SAMPLE_RATE)).health.faults == (
        None,
        "intermittent",
        *[None] * (channels - 2),
    )


def test_scan_accepts_shared_gaps_and_end_padding(rng):
    samples = simulate_recording(synthesize_word("uae", rng), rng).samples.copy()
    samples[:, 2000:3000] = samples[2, -1300:] = 0
    assert scan(Recording(samples, SAMPLE_RATE)).health.faults == (None,) * 7
