"""Generating a scene's noises at the microphones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice

import numpy as np
import scipy.fft

from array_asr.audio.recording import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.core.errors import InputError
from array_asr.core.types import Array
from array_asr.io.specs import SPECS_DIRECTORY
from array_asr.simulation.diffuse import SAMPLE_RATE, DiffuseField, generate_white_spectrum, select_fft_size
from array_asr.simulation.room import UNIT_IMPULSE, ImpulseResponse
from array_asr.simulation.scene import COLOUR_EXPONENTS, Noise

_CORNER_FREQUENCY_HZ = 100
_MAX_FILE_SECONDS = 120
_CROSSFADE_LENGTH = 1536


@dataclass(frozen=True, eq=False)
class NoiseSource:
    """A noise of a scene, with its source signal and spatial model."""

    noise: Noise
    microphone_count: int
    spatial_model: ImpulseResponse | DiffuseField | None
    """The transfer to the microphones; None generates independent noise in each."""
    source_samples: Array | None
    """The source signal, which is looped; None generates random noise."""

    @classmethod
    def from_noise(
        cls, noise: Noise, microphone_count: int, spatial_model: ImpulseResponse | DiffuseField | None
    ) -> NoiseSource:
        """Create a source, reading its audio file if it has one.

        Parameters
        ----------
        noise : Noise
        microphone_count : int
        spatial_model : ImpulseResponse, DiffuseField or None

        Returns
        -------
        NoiseSource
        """
        samples = _load_competing_speech() if noise.kind == "talker" and not noise.file else None
        if noise.file:
            recording = Recording.load(noise.file)
            excerpt = recording.samples[0, : _MAX_FILE_SECONDS * recording.rate]
            samples = resample_audio(excerpt, recording.rate, SAMPLE_RATE)
            if not np.ptp(samples):
                raise InputError(f"{noise.file}: is silent, so it cannot be used as a noise source")
            samples = samples - samples.mean()
        return cls(noise, microphone_count, spatial_model, samples)

    def generate_spectrum(self, fft_size: int, rng: np.random.Generator) -> Array:
        """Generate a random segment of the noise, normalized to its relative level.

        Parameters
        ----------
        fft_size : int
            A result of `select_fft_size`.
        rng : numpy.random.Generator

        Returns
        -------
        ndarray of shape (microphones, fft_size // 2 + 1), complex64
        """
        if self.source_samples is not None:
            start = rng.integers(len(self.source_samples))
            segment = self.source_samples.take(np.arange(start, start + fft_size), mode="wrap")
            spectrum = scipy.fft.rfft(segment)[None]
        else:
            if isinstance(self.spatial_model, DiffuseField):
                spectrum = self.spatial_model.generate_spectrum(fft_size, rng)
            else:
                channel_count = 1 if self.spatial_model else self.microphone_count
                spectrum = generate_white_spectrum(channel_count, fft_size, rng)
            default_colour = "white" if self.noise.kind == "sensor" else "pink"
            spectrum *= _compute_spectral_tilt(self.noise.colour or default_colour, fft_size)
        if isinstance(self.spatial_model, ImpulseResponse):
            spectrum = spectrum * self.spatial_model.get_spectrum(fft_size)
        power = float(np.vdot(spectrum, spectrum).real)
        spectrum *= np.float32(10 ** (self.noise.level / 20) / np.sqrt(power) if power else 0)
        return spectrum

    def iter_blocks(self, block_length: int, rng: np.random.Generator) -> Iterator[Array]:
        """Generate the noise without end or discontinuity, with unit power in the long term.

        Parameters
        ----------
        block_length : int
        rng : numpy.random.Generator

        Returns
        -------
        iterator of ndarray of shape (microphones, block_length), float32
        """
        if (samples := self.source_samples) is None:
            return self._iter_random_blocks(block_length, rng)
        period = islice(self._iter_looped_blocks(samples, block_length, 0), -(-len(samples) // block_length))
        gain = np.float32(1 / math.sqrt(np.mean([compute_rms(block) ** 2 for block in period])))
        start = int(rng.integers(len(samples)))
        return (gain * block for block in self._iter_looped_blocks(samples, block_length, start))

    def _iter_random_blocks(self, block_length: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield independent segments, joined by constant-power crossfades."""
        fade_in = np.sin(np.linspace(0, np.pi / 2, _CROSSFADE_LENGTH, dtype=np.float32))
        fft_size, overlap = select_fft_size(block_length + _CROSSFADE_LENGTH), None
        while True:
            segment = scipy.fft.irfft(self.generate_spectrum(fft_size, rng))
            segment /= compute_rms(segment)
            if overlap is not None:
                head = segment[:, :_CROSSFADE_LENGTH]
                head[:] = fade_in * head + fade_in[::-1] * overlap
            overlap = segment[:, block_length : block_length + _CROSSFADE_LENGTH]
            yield segment[:, :block_length]

    def _iter_looped_blocks(self, samples: Array, block_length: int, start: int) -> Iterator[Array]:
        """Yield `samples` in a loop from index `start`, filtered by overlap-save."""
        response = self.spatial_model if isinstance(self.spatial_model, ImpulseResponse) else UNIT_IMPULSE
        history = response.taps.shape[1]
        for offset in count(start, block_length):
            segment = samples[np.arange(offset - history, offset + block_length) % len(samples)]
            yield response.convolve_signal(segment)[:, history : history + block_length]


def compute_rms(samples: Array) -> float:
    """Compute the root mean square over all channels.

    Parameters
    ----------
    samples : ndarray of shape (channels, samples)

    Returns
    -------
    float
        1 if all samples are zero, so that it can be a divisor.
    """
    return math.sqrt(float(np.einsum("ct,ct->", samples, samples)) / samples.size) or 1.0


@lru_cache(maxsize=32)
def _compute_spectral_tilt(colour: str, fft_size: int) -> Array:
    """Return the amplitude gain of `colour` in each frequency bin."""
    frequencies = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE)
    return (np.maximum(frequencies / _CORNER_FREQUENCY_HZ, 1) ** -COLOUR_EXPONENTS[colour]).astype(np.float32)


@lru_cache(maxsize=1)
def _load_competing_speech() -> Array:
    """Return the demo speech, time-reversed and lowered in pitch so that it matches no vocabulary word."""
    words = [Recording.load(path).samples[0] for path in sorted((SPECS_DIRECTORY / "demo").glob("*_1.flac"))]
    return resample_audio(np.concatenate(words)[::-1], SAMPLE_RATE, SAMPLE_RATE * 6 // 5).astype(np.float32)
