"""Estimation of F1 and F2 by linear prediction.

No single LPC order and frequency ceiling suit men, women and children, so the estimate is the median of
several analyses. The fraction of analyses that agree with the median measures its reliability.
"""

import math
from typing import NamedTuple

import numpy as np

from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array, Hertz, Seconds

_WINDOW_DURATION: Seconds = 0.025
_FRAME_OFFSETS = np.array([-0.008, 0, 0.008])
_PRE_EMPHASIS_CORNER: Hertz = 50
_LPC_ORDERS = (6, 8, 10, 12)
# A vocal tract has about one resonance, so two poles, per kilohertz; a short tract has fewer.
_HERTZ_PER_POLE = (450, 500, 550)
_MAX_ANALYSIS_COUNT = 9
_MIN_FORMANT_FREQUENCY: Hertz = 150
_MAX_FORMANT_BANDWIDTH: Hertz = 800
# Noise also produces stable poles, but their bandwidths exceed this.
_NARROW_BANDWIDTH: Hertz = 350
_AGREEMENT_TOLERANCE = 0.1


class FormantEstimate(NamedTuple):
    """The first two formants at one time.

    Attributes
    ----------
    f1, f2 : float
        Frequencies in Hz; NaN if no analysis found the formant.
    agreement_ratio : float
        The fraction of analyses with both formants within 10% of these, and at least one narrow bandwidth.
    """

    f1: Hertz
    f2: Hertz
    agreement_ratio: float


def measure_formants(
    samples: Array, rate: int, time: Seconds, *, order: int | None = None, ceiling: Hertz | None = None
) -> FormantEstimate:
    """Estimate F1 and F2 at one time.

    The channels' power spectra are averaged, which reduces the effect of each room transfer function.

    Parameters
    ----------
    samples : ndarray of shape (samples,) or (channels, samples)
    rate : int
        Sample rate in Hz.
    time : float
        Seconds from the first sample.
    order : int, optional
        The number of LPC poles, from 4 to 40. The default tries several.
    ceiling : float, optional
        The upper edge of the modelled band, from 2000 to 20000 Hz. The default tries several.

    Returns
    -------
    FormantEstimate
    """
    if not 0 <= time <= (duration := samples.shape[-1] / rate):
        raise InputError(f"time {time:g} s is outside the recording, whose duration is {duration:.3f} s")
    settings = _select_lpc_settings(rate, order, ceiling)
    power = _compute_power_spectra(np.atleast_2d(samples), rate, time)
    frequencies, bandwidths = np.concatenate(
        [_find_lowest_resonances(power, rate, *setting) for setting in settings], axis=1
    )
    f1, f2 = (float(np.nanmedian(track)) if np.isfinite(track).any() else math.nan for track in frequencies.T)
    near_median = (np.abs(frequencies / (f1, f2) - 1) < _AGREEMENT_TOLERANCE).all(axis=1)
    return FormantEstimate(f1, f2, float((near_median & (bandwidths.min(axis=1) < _NARROW_BANDWIDTH)).mean()))


def _select_lpc_settings(rate: int, order: int | None, ceiling: Hertz | None) -> list[tuple[int, Hertz]]:
    """Return the LPC order and frequency ceiling of each analysis."""
    if order is not None and not 4 <= order <= 40:
        raise ChoiceError(f"order must be from 4 to 40, got {order}")
    if ceiling is not None:
        if not 2000 <= ceiling <= 20_000:
            raise ChoiceError(f"ceiling must be from 2000 to 20000 Hz, got {ceiling:g}")
        ceiling = min(ceiling, rate / 2)
        return [(order or 2 * round(ceiling / 1100), ceiling)]
    settings: list[tuple[int, Hertz]] = [
        (pole_count, pole_count * spacing)
        for pole_count in ([order] if order else _LPC_ORDERS)
        for spacing in _HERTZ_PER_POLE
        if pole_count * spacing <= rate / 2
    ]
    return settings[-_MAX_ANALYSIS_COUNT:] or [(order or _LPC_ORDERS[0], rate / 2)]


def _compute_power_spectra(samples: Array, rate: int, time: Seconds) -> Array:
    """Return the pre-emphasised, channel-averaged spectra (frames, bins) of the frames around `time`."""
    length = round(_WINDOW_DURATION * rate)
    centres = np.round((time + _FRAME_OFFSETS) * rate).astype(int)[:, None]
    frames = samples.take(centres + np.arange(length + 1) - length // 2, axis=1, mode="clip").astype(float)
    frames = frames - frames.mean(axis=-1, keepdims=True)
    frames = frames[..., 1:] - math.exp(-2 * math.pi * _PRE_EMPHASIS_CORNER / rate) * frames[..., :-1]
    power = np.abs(np.fft.rfft(frames * np.hamming(length), 2 ** (2 * length).bit_length())) ** 2
    return (power / np.maximum(power.sum(axis=(1, 2), keepdims=True), 1e-30)).mean(axis=0)


def _find_lowest_resonances(power: Array, rate: int, order: int, ceiling: Hertz) -> Array:
    """Return the frequencies and bandwidths (2, frames, 2) of the two lowest formant candidates, in Hz."""
    bin_width = rate / 2 / (power.shape[-1] - 1)
    last_bin = round(ceiling / bin_width)
    # Truncating the spectrum at the ceiling is equivalent to resampling.
    autocorrelation = np.fft.irfft(power[:, : last_bin + 1] + 1e-12)[:, : order + 1]
    toeplitz = autocorrelation[:, np.abs(np.arange(order)[:, None] - np.arange(order))]
    companion = np.tile(np.eye(order, k=-1), (len(power), 1, 1))
    companion[:, 0] = np.linalg.solve(toeplitz, autocorrelation[:, 1:, None])[..., 0]
    poles = np.linalg.eigvals(companion)
    frequencies = np.angle(poles) * last_bin * bin_width / np.pi
    bandwidths = -np.log(np.abs(poles) + 1e-30) * 2 * last_bin * bin_width / np.pi
    out_of_band = (frequencies < _MIN_FORMANT_FREQUENCY) | (frequencies > last_bin * bin_width - 50)
    frequencies[out_of_band | (bandwidths > _MAX_FORMANT_BANDWIDTH)] = np.nan
    return np.take_along_axis(np.stack([frequencies, bandwidths]), np.argsort(frequencies)[None, :, :2], 2)
