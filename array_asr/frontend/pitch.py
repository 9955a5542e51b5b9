"""Fundamental frequency from the harmonic ripple of power spectra."""

from functools import cache

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Hertz
from array_asr.frontend.spectra import Framing

PITCH_CANDIDATES = np.geomspace(75, 480, 80)
"""In hertz."""
_BAND: tuple[Hertz, Hertz] = (60, 2000)
_ENVELOPE_WIDTH: Hertz = 350
_STEP_COST = 0.02
"""The salience that a change by one candidate between two frames costs."""


def track_pitch(power: Array, noise: Array, framing: Framing) -> tuple[Array, Array]:
    """Find the continuous pitch contour that best explains the spectra.

    Parameters
    ----------
    power : ndarray of shape (frames, bins), float32
    noise : ndarray of shape (bins,)
    framing : Framing

    Returns
    -------
    pitch : ndarray of shape (frames,)
        In hertz.
    salience : ndarray of shape (frames,)
        Near 0 for a quiet or unvoiced frame, whose pitch is arbitrary, and up to about 1 for a loud vowel.
    """
    bins, smoothing, combs = _build_harmonic_combs(framing)
    magnitudes = np.sqrt(np.maximum(power[:, bins] - noise[bins], 0))
    magnitudes /= magnitudes.max() + np.float32(1e-30)
    envelope = magnitudes @ smoothing + np.float32(1e-9)
    weights = np.sqrt(envelope)
    saliences = (magnitudes / envelope - 1) * weights @ combs / weights.sum(axis=1).max()
    path = np.empty(len(saliences), np.int64)
    _find_best_contour(saliences.copy(), np.empty_like(saliences[0]), path)
    return PITCH_CANDIDATES[path], saliences[np.arange(len(path)), path].clip(0)


@cache
def _build_harmonic_combs(framing: Framing) -> tuple[slice, Array, Array]:
    """Return the bins of `_BAND`, their smoothing matrix, and the (bins, candidates) combs."""
    bins = slice(*np.searchsorted(framing.frequencies, _BAND))
    frequencies = framing.frequencies[bins]
    smoothing = np.maximum(0, 1 - abs(frequencies[:, None] - frequencies) / _ENVELOPE_WIDTH)
    # The window attenuates the ripple by its autocorrelation (Boersma 1993, equation 8).
    lags = np.minimum(1 / (PITCH_CANDIDATES * framing.window), 0.6)
    attenuation = (1 - lags) * (2 + np.cos(2 * np.pi * lags)) / 3 + np.sin(2 * np.pi * lags) / (2 * np.pi)
    combs = np.cos(2 * np.pi * frequencies[:, None] / PITCH_CANDIDATES) / attenuation**0.7
    return bins, (smoothing / smoothing.sum(axis=0)).astype(np.float32), combs.astype(np.float32)


@jit_kernel
def _find_best_contour(totals: Array, best: Array, path: Array) -> None:
    """Fill `path` with the candidates of most salience, less the cost of the steps. Overwrite `totals`."""
    frame_count, candidate_count = totals.shape
    cost = np.float32(_STEP_COST)
    for frame in range(1, frame_count):
        running = totals[frame - 1, 0]
        for index in range(candidate_count):  # an L1 distance transform, in two passes
            best[index] = running = max(totals[frame - 1, index], running - cost)
        for index in range(candidate_count - 1, -1, -1):
            running = max(best[index], running - cost)
            totals[frame, index] += running
    following, step_cost = 0, 0.0
    for frame in range(frame_count - 1, -1, -1):
        best_total = -1e30
        path[frame] = 0
        for index in range(candidate_count):
            total = totals[frame, index] - step_cost * abs(index - following)
            if total > best_total:
                best_total, path[frame] = total, index
        following, step_cost = path[frame], _STEP_COST
