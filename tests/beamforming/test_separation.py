import numpy as np
import pytest
from scipy.signal import fftconvolve

from array_asr import ChoiceError, InputError, Recording
from array_asr.audio.geometry import MicrophoneArray
from array_asr.beamforming import separation
from array_asr.beamforming.separation import separate_sources
from array_asr.metrics.sdr import compute_sdr, compute_si_sdr
from array_asr.simulation.room import simulate_room_responses
from tests.plane_waves import generate_bursts

RATE = 8000


def mix_sources(rng, channel_count, sources):
    """Return a mixture with random gains and delays, whose first channel is the sum of `sources`."""
    filters = rng.standard_normal((len(sources), channel_count, 8)) / 3
    filters[:, 0] = np.eye(8)[0]
    images = fftconvolve(sources[:, None], filters, axes=2)[..., : sources.shape[1]]
    return images.sum(axis=0) + 1e-4 * rng.standard_normal(images.shape[1:])


def generate_sources(rng, gains, duration):
    return np.array([gain * generate_bursts(rng, duration * RATE + 37, RATE) for gain in gains])


@pytest.mark.parametrize(("channel_count", "gains"), [(2, (1, 0.4)), (4, (1, 0.5, 0.25))])
@pytest.mark.parametrize("level", [1, 1e-5])
def test_outputs_are_the_sources_at_the_first_channel_strongest_first(rng, channel_count, gains, level):
    sources = generate_sources(rng, gains, 8)
    output = separate_sources(Recording(level * mix_sources(rng, channel_count, sources), RATE), len(gains))
    assert (output.samples.shape, output.rate) == (sources.shape, RATE)
    assert min(map(compute_si_sdr, output.samples, sources, strict=True)) > 7
    assert output.samples.std(axis=1) / level == pytest.approx(sources.std(axis=1), rel=0.3)


def test_reverberant_sources_are_separated(rng):
    positions = MicrophoneArray.load("respeaker-4").positions + np.array([2.5, 2, 1])
    responses = simulate_room_responses((5, 4, 2.7), 0.3, [(3.3, 2.8, 1.3), (1.4, 2, 1.4)], positions)
    sources = [gain * generate_bursts(rng, 128_000) for gain in (1, 0.6)]
    images = [
        fftconvolve(source[None], each.taps, axes=1)[:, :128_000]
        for source, each in zip(sources, responses, strict=True)
    ]
    outputs = separate_sources(Recording(sum(images), 16_000)).samples
    for output, source in zip(outputs, sources, strict=True):
        assert compute_sdr(output, source) > compute_sdr(sum(images)[0], source) + 4


def test_order_is_kept_across_blocks_in_which_one_source_is_silent(rng, monkeypatch):
    """Only the first source is active in the first 8 s, and only the second in the last 8 s."""
    monkeypatch.setattr(separation, "_MAX_SINGLE_BLOCK_FRAME_COUNT", 130)
    monkeypatch.setattr(separation, "_BLOCK_FRAME_COUNT", 130)
    sources = generate_sources(rng, (1, 0.5), 24)
    sources[0, -8 * RATE :] = sources[1, : 8 * RATE] = 0
    outputs = separate_sources(Recording(mix_sources(rng, 3, sources), RATE)).samples
    assert min(map(compute_si_sdr, outputs, sources, strict=True)) > 12
    assert outputs[0, -7 * RATE :].std() < 0.05 * outputs[1, -7 * RATE :].std()
    assert outputs[1, : 7 * RATE].std() < 0.05 * outputs[0, : 7 * RATE].std()


def test_dead_duplicate_and_surplus_channels_and_digital_silence_are_tolerated(rng):
    sources = generate_sources(rng, (1, 0.4), 6)
    mixture = mix_sources(rng, 9, sources)
    mixture[:, :RATE] = sources[:, :RATE] = 0
    output = separate_sources(Recording(np.vstack([0 * mixture[:1], mixture[:1], mixture]), RATE))
    assert "used the channels 2, 3," in output.notes[0]
    assert min(map(compute_si_sdr, output.samples, sources, strict=True)) > 7


def test_identical_channels_give_finite_outputs(rng):
    signal = generate_bursts(rng, RATE, RATE)
    assert (
        np.abs(separate_sources(Recording(np.tile(signal, (3, 1)), RATE)).samples).max()
        < 2 * np.abs(signal).max()
    )


def test_unusable_input_is_refused(rng):
    noise = rng.standard_normal((2, RATE))
    for samples, count, message in (
        (noise, 3, "needs at least 3"),
        (0 * noise, 2, "has 0 channel"),
        (noise[:, :900], 2, "0.5 s"),
    ):
        with pytest.raises(InputError, match=message):
            separate_sources(Recording(samples, RATE), count)
    with pytest.raises(ChoiceError, match="source_count"):
        separate_sources(Recording(noise, RATE), 0)
