"""Impulse responses: simulated for a shoebox room with a given reverberation time, or read from files.

About the first 1,000 reflections are image sources from pyroomacoustics. Later reflections are too dense to
resolve, and are modelled as a diffuse field with the same decay rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import cast

import numpy as np
import scipy.fft
lazy import pyroomacoustics
lazy from scipy.signal import butter, sosfilt

from array_asr.audio.geometry import SPEED_OF_SOUND
from array_asr.audio.recording import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Seconds
from array_asr.simulation.diffuse import SAMPLE_RATE, DiffuseField, select_fft_size

type Point = tuple[float, float, float]

MAX_RT60: Seconds = 10.0
_EARLY_SECONDS: Seconds = 0.05
_RT60_TOLERANCE = 0.1
_IMAGE_COUNT = 1000
_MAX_ORDER = 40
_SINC_HALF_LENGTH = 32
_HIGH_PASS_HZ = 60


@dataclass(frozen=True, eq=False)
class ImpulseResponse:
    """The impulse responses from one source to all microphones."""

    taps: Array
    """Shaped (microphones, samples)."""
    direct_path_delay: float
    """Arrival time of the direct sound in samples, averaged over the microphones."""
    _spectra: dict[int, Array] = field(default_factory=dict, repr=False)

    def get_spectrum(self, fft_size: int) -> Array:
        """Return the transfer functions, cached for sizes up to 8 seconds.

        Parameters
        ----------
        fft_size : int

        Returns
        -------
        ndarray of shape (microphones, fft_size // 2 + 1), complex64
        """
        if fft_size not in self._spectra:
            if fft_size > 8 * SAMPLE_RATE:
                return scipy.fft.rfft(self.taps, fft_size)
            self._spectra[fft_size] = scipy.fft.rfft(self.taps, fft_size)
        return self._spectra[fft_size]

    def convolve_signal(self, signal: Array) -> Array:
        """Filter a source signal.

        Parameters
        ----------
        signal : ndarray of shape (samples,)

        Returns
        -------
        ndarray of shape (microphones, fft_size)
            The full linear convolution, followed by zeros.
        """
        fft_size = select_fft_size(len(signal) + self.taps.shape[1])
        return scipy.fft.irfft(scipy.fft.rfft(signal, fft_size) * self.get_spectrum(fft_size))

    @cached_property
    def early_part(self) -> ImpulseResponse:
        """The direct sound and the reflections of the next 50 ms."""
        tap_count = round(self.direct_path_delay + _EARLY_SECONDS * SAMPLE_RATE)
        return ImpulseResponse(self.taps[:, :tap_count], self.direct_path_delay)

    def __reduce__(self) -> tuple[type, tuple[Array, float]]:
        # Recomputing the cached spectra is faster than sending them to a worker.
        return ImpulseResponse, (self.taps, self.direct_path_delay)


UNIT_IMPULSE = ImpulseResponse(np.ones((1, 1), np.float32), 0.0)


def measure_rt60(taps: Array, rate: int = SAMPLE_RATE) -> Array:
    """Measure T30: a linear fit to Schroeder's decay curve from -5 to -35 dB, extrapolated to -60 dB.

    Parameters
    ----------
    taps : ndarray of shape (microphones, samples) or (samples,)
    rate : int
        Sample rate in Hz.

    Returns
    -------
    ndarray of shape (microphones,)
        In seconds.
    """
    residual_energy = np.cumsum(np.atleast_2d(taps)[:, ::-1].astype(float) ** 2, axis=1)[:, ::-1] + 1e-30
    times = []
    for curve in 10 * np.log10(residual_energy / residual_energy[:, :1]):
        levels = curve[(curve <= -5) & (curve >= -35)]
        steps = np.arange(len(levels)) - (len(levels) - 1) / 2
        decay_moment = -(steps @ levels)
        times.append(60 * (steps @ steps) / decay_moment / rate if decay_moment > 1e-6 else 0.0)
    return np.array(times)


def read_impulse_response(path: Path) -> ImpulseResponse:
    """Read a measured impulse response.

    Parameters
    ----------
    path : Path
        An audio file with one channel per microphone.

    Returns
    -------
    ImpulseResponse
        At `SAMPLE_RATE`.
    """
    recording = Recording.load(path)
    if recording.duration > MAX_RT60:
        raise InputError(f"{path}: lasts {recording.duration:.0f} s; the limit is {MAX_RT60:g} s")
    taps = resample_audio(recording.samples, recording.rate, SAMPLE_RATE)
    peaks = np.abs(taps).max(axis=1, keepdims=True)
    if not peaks.any():
        raise InputError(f"{path}: is silent, so it is not an impulse response")
    # The direct sound is the first strong tap; the maximum can be a reflection.
    arrivals = (np.abs(taps) >= 0.5 * peaks).argmax(axis=1)[peaks[:, 0] > 0.01 * peaks.max()]
    return ImpulseResponse(taps.astype(np.float32), float(arrivals.mean()))


def simulate_room_responses(
    room: Point, rt60: Seconds, sources: Sequence[Point], microphones: Array
) -> list[ImpulseResponse]:
    """Simulate impulse responses whose measured T30 is within 10% of `rt60`.

    Parameters
    ----------
    room : Point
        Dimensions in metres.
    rt60 : float
        In seconds; 0 gives only the direct path.
    sources : sequence of Point
        Positions in metres.
    microphones : ndarray of shape (microphones, 3)
        Positions in metres.

    Returns
    -------
    list of ImpulseResponse
        One per source.
    """
    positions = tuple(map(tuple, microphones.tolist()))

    def simulate_sources(target_rt60: Seconds) -> list[ImpulseResponse]:
        """Return one response per source, or an empty list if `target_rt60` is not attainable for all."""
        candidates = (_simulate_response(room, target_rt60, source, positions) for source in sources)
        responses = list(takewhile(bool, candidates))
        return cast(list[ImpulseResponse], responses) if len(responses) == len(sources) else []

    if responses := simulate_sources(rt60):
        return responses
    longer_rt60s = (round(float(value), 2) for value in np.geomspace(max(rt60, 0.02), MAX_RT60, 50))
    min_rt60 = next(filter(simulate_sources, longer_rt60s), None)
    raise InputError(
        f"an RT60 of {rt60:g} seconds is not attainable in this room; "
        + (f"the shortest possible above it is {min_rt60:g} seconds, and " if min_rt60 else "")
        + "0 gives no reflections"
    )


@lru_cache(maxsize=64)
def _simulate_response(
    room: Point, rt60: Seconds, source: Point, positions: tuple[Point, ...]
) -> ImpulseResponse | None:
    """Return the response of one source, or None if `rt60` is not attainable."""
    model = _ImageSourceModel(room, np.array(source, float), np.array(positions))
    taps = model.fit_taps(rt60) if rt60 else model.direct_taps
    return None if taps is None else ImpulseResponse(taps.astype(np.float32), model.direct_path_delay)


class _ImageSourceModel:
    """The propagation paths from a source to the microphones, which are independent of wall absorption."""

    def __init__(self, room: Point, source: Array, microphones: Array) -> None:
        self._room, self._source, self._microphones = np.array(room, float), source, microphones
        self._volume = float(np.prod(room))
        self._mean_free_path = 2 / np.sum(1 / self._room)  # 4V/S
        distances = np.linalg.norm(microphones - source, axis=1)
        self.direct_path_delay = _SINC_HALF_LENGTH + _convert_metres_to_samples(float(distances.mean()))
        self._early_radius = distances.max() + np.cbrt(3 * _IMAGE_COUNT * self._volume / (4 * np.pi))
        self._length = 2 * _SINC_HALF_LENGTH + 2 + int(_convert_metres_to_samples(self._early_radius))
        self.direct_taps = _sum_delayed_pulses(distances[:, None], np.zeros(1, int), self._length)[0]

    def fit_taps(self, rt60: Seconds) -> Array | None:
        """Search for the decay time whose taps have a T30 of `rt60`; return the taps, or None on failure."""
        fft_size = select_fft_size(self._length + int(1.5 * rt60 * SAMPLE_RATE))
        rng = np.random.default_rng(np.concatenate([self._source, self._room]).view(np.uint32))
        tail = scipy.fft.irfft(DiffuseField(self._microphones).generate_spectrum(fft_size, rng))
        tail /= tail.std()
        decay_time, low, high, best_taps, min_error = rt60, rt60 / 8, rt60 * 4, None, _RT60_TOLERANCE
        for _ in range(12):
            taps = self._compute_taps(decay_time, tail)
            ratios = measure_rt60(taps) / rt60
            if (error := np.abs(ratios - 1).max()) < min_error:
                best_taps, min_error = taps, error
            midrange = (ratios.min() + ratios.max()) / 2
            if abs(midrange - 1) < 0.01:
                break
            low, high = (low, decay_time) if midrange > 1 else (decay_time, high)
            estimate = decay_time / max(midrange, 0.1)
            decay_time = estimate if low < estimate < high else np.sqrt(low * high)
        length = int(self.direct_path_delay) + 2 * _SINC_HALF_LENGTH + int(1.3 * rt60 * SAMPLE_RATE)
        return None if best_taps is None else best_taps[:, :length]

    def _compute_taps(self, decay_time: Seconds, tail: Array) -> Array:
        """Return the direct path and early reflections, crossfaded into the diffuse `tail`."""
        # Eyring: the amplitude falls 60 dB in `decay` seconds, with a reflection every mean free path.
        log_gain_per_metre = -3 * np.log(10) / (SPEED_OF_SOUND * decay_time)
        order_gains = np.exp(log_gain_per_metre * self._mean_free_path * np.arange(len(self._reflections)))
        early = np.tensordot(order_gains, self._reflections, 1)
        metres = (np.arange(tail.shape[1]) - _SINC_HALF_LENGTH) * SPEED_OF_SOUND / SAMPLE_RATE
        crossfade_angle = np.clip((metres / self._early_radius - 0.8) / 0.2, 0, 1) * np.pi / 2
        # A shell of radius r contains 4 pi r^2 dr / V images, each with the energy 1 / r^2.
        level = np.sqrt(4 * np.pi * SPEED_OF_SOUND / SAMPLE_RATE / self._volume)
        taps = tail * (level * np.sin(crossfade_angle) * np.exp(log_gain_per_metre * np.maximum(metres, 0)))
        taps[:, : self._length] += self.direct_taps + early * np.cos(crossfade_angle[: self._length])
        return taps

    @cached_property
    def _reflections(self) -> Array:
        """Lossless reflections summed by order, shaped (orders, microphones, samples)."""
        order = min(_MAX_ORDER, int(self._early_radius * np.linalg.norm(1 / self._room)) + 3)
        model = pyroomacoustics.ShoeBox(self._room, fs=SAMPLE_RATE, max_order=order)
        model.add_source(self._source).add_microphone(self._microphones[0]).image_source_model()
        images, orders = model.sources[0].images.T, model.sources[0].orders
        distances = np.linalg.norm(self._microphones[:, None] - images, axis=2)
        is_early = (orders > 0) & (distances.max(axis=0) < self._early_radius)
        pulses = _sum_delayed_pulses(distances[:, is_early], orders[is_early], self._length)
        # All image sources are positive, so their sum has a non-physical low-frequency component.
        return sosfilt(butter(2, _HIGH_PASS_HZ, "high", fs=SAMPLE_RATE, output="sos"), pulses)


def _convert_metres_to_samples(metres: float) -> float:
    """Return the propagation time over `metres`, in samples."""
    return metres / SPEED_OF_SOUND * SAMPLE_RATE


def _sum_delayed_pulses(distances: Array, groups: Array, length: int) -> Array:
    """Sum 1 / r sinc pulses for `distances` (microphones, paths) into (groups, microphones, length)."""
    delays = _convert_metres_to_samples(1.0) * distances[..., None] + _SINC_HALF_LENGTH
    taps = delays.astype(int) + np.arange(1 - _SINC_HALF_LENGTH, _SINC_HALF_LENGTH + 1)
    offsets = (taps - delays).astype(np.float32)
    window = np.cos(offsets * (np.pi / 2 / _SINC_HALF_LENGTH)) ** 2
    amplitudes = np.sinc(offsets) * window / distances[..., None]
    shape = (groups.max() + 1, len(distances), length)
    rows = groups * len(distances) + np.arange(len(distances))[:, None]
    indices = rows[..., None] * length + taps
    return np.bincount(indices.ravel(), amplitudes.ravel(), np.prod(shape)).reshape(shape)
