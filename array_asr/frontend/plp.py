"""Perceptual linear prediction (Hermansky 1990): a Bark filter bank and its all-pole model's cepstra."""

from functools import cache

import numpy as np

from array_asr.core.errors import ChoiceError
from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Hertz

_POWER_FLOOR = 1e-30
# Added to lag zero, so that rounding cannot destabilize the model of a narrowband spectrum.
_WHITE_NOISE_FRACTION = 1e-6
_BLOCK_FRAME_COUNT = 128


def build_bark_filter_bank(
    frequencies: Array, band_count: int, low: Hertz, high: Hertz
) -> tuple[Array, Array]:
    """Build critical-band filters that include the equal-loudness weighting.

    Parameters
    ----------
    frequencies : ndarray of shape (bins,)
        Bin frequencies in Hz.
    band_count : int
    low, high : float
        In Hz. The centres are evenly spaced in Bark, strictly between them.

    Returns
    -------
    weights : ndarray of shape (band_count, bins), float32
    centres : ndarray of shape (band_count,)
        In Hz.
    """
    barks = np.linspace(_convert_hz_to_bark(low), _convert_hz_to_bark(high), band_count + 2)[1:-1]
    centres = 600 * np.sinh(barks / 6)
    offsets = _convert_hz_to_bark(frequencies) - barks[:, None]
    # Flat for one Bark, falling 10 dB a Bark below it and 25 dB a Bark above.
    masking = 10 ** np.minimum(0, np.minimum(offsets + 0.5, -2.5 * (offsets - 0.5)))
    squared = centres**2
    loudness = (squared / (squared + 400**2)) ** 2 * (squared + 1200**2) / (squared + 3100**2)
    in_range = (frequencies >= low) & (frequencies <= high)
    return (masking * in_range * loudness[:, None]).astype(np.float32), centres


def compute_plp_cepstra(band_powers: Array, cepstrum_count: int) -> Array:
    """Compute the cepstra of an all-pole model of order `cepstrum_count - 1`.

    Parameters
    ----------
    band_powers : ndarray of shape (..., bands)
    cepstrum_count : int

    Returns
    -------
    ndarray of shape (..., cepstrum_count), float32
        The first coefficient is the log gain: scaling the power by k adds log(k) / 3 to it and leaves the
        others unchanged.
    """
    band_count = band_powers.shape[-1]
    if not 1 <= cepstrum_count <= band_count + 1:
        raise ChoiceError(
            f"PLP cepstra must be from 1 to {band_count + 1} for {band_count} bands, got {cepstrum_count}"
        )
    powers = np.maximum(band_powers, _POWER_FLOOR, dtype=np.float32).reshape(-1, band_count)
    # The cube root of the intensity-loudness law; numpy vectorises log and exp, but not cbrt.
    loudness = np.exp(np.log(powers) / np.float32(3))
    cepstra = _compute_all_pole_cepstra(_build_inverse_dft(band_count, cepstrum_count) @ loudness.T)
    return cepstra.reshape(*band_powers.shape[:-1], cepstrum_count)


def _convert_hz_to_bark(frequency: Array | Hertz) -> Array:
    """Convert frequencies to the Bark scale."""
    return 6 * np.arcsinh(np.asarray(frequency) / 600)


@cache
def _build_inverse_dft(band_count: int, cepstrum_count: int) -> Array:
    """Return the (lags, bands) inverse DFT of an even spectrum whose end points repeat their neighbours."""
    cosines = 2 * np.cos(
        np.pi * np.outer(np.arange(cepstrum_count), np.arange(band_count + 2)) / (band_count + 1)
    )
    cosines[:, 1] += cosines[:, 0] / 2
    cosines[:, -2] += cosines[:, -1] / 2
    cosines[0] *= 1 + _WHITE_NOISE_FRACTION
    return (cosines[:, 1:-1] / (2 * (band_count + 1))).astype(np.float32)


@jit_kernel
def _compute_all_pole_cepstra(autocorrelation: Array) -> Array:
    """Run the Levinson and cepstral recursions, with frames innermost so that the loops vectorize."""
    cepstrum_count, frame_count = autocorrelation.shape
    result = np.empty((frame_count, cepstrum_count), np.float32)
    block, predictor, previous_predictor, cepstra = np.zeros((4, cepstrum_count, _BLOCK_FRAME_COUNT))
    error, reflection = np.zeros((2, _BLOCK_FRAME_COUNT))
    for start in range(0, frame_count, _BLOCK_FRAME_COUNT):
        block_size = min(_BLOCK_FRAME_COUNT, frame_count - start)
        for n in range(cepstrum_count):
            for t in range(block_size):
                block[n, t] = autocorrelation[n, start + t]
        error[:] = block[0]
        for n in range(1, cepstrum_count):
            for t in range(block_size):
                reflection[t] = block[n, t]
            for k in range(1, n):
                for t in range(block_size):
                    previous_predictor[k, t] = predictor[k, t]
                    reflection[t] -= predictor[k, t] * block[n - k, t]
            for t in range(block_size):
                predictor[n, t] = reflection[t] / error[t]
                error[t] *= max(1 - predictor[n, t] ** 2, 1e-9)
            for k in range(1, n):
                for t in range(block_size):
                    predictor[k, t] -= predictor[n, t] * previous_predictor[n - k, t]
        for t in range(block_size):
            result[start + t, 0] = np.log(error[t])
        for n in range(1, cepstrum_count):
            for t in range(block_size):
                cepstra[n, t] = predictor[n, t]
            for k in range(1, n):
                for t in range(block_size):
                    cepstra[n, t] += k / n * cepstra[k, t] * predictor[n - k, t]
            for t in range(block_size):
                result[start + t, n] = cepstra[n, t]
    return result
