"""Single-channel processing of a beam: noise suppression, and a limit on the harm to a clean recording."""

import numpy as np
from scipy.ndimage import uniform_filter, uniform_filter1d

from array_asr.core.types import Array, Decibels, Seconds
from array_asr.frontend.spectra import compute_power

_MIN_GAIN = 0.08
_NOISE_OVERESTIMATION = 1.6
_LATE_DELAY: Seconds = 0.096
_LATE_POWER_RATIO = 0.05
_WIDE_SMOOTHING = (31, 3)  # bins, frames
_MIN_DISTORTION_RATIO = 0.003  # assumed of any processing, so bins above 37 dB SNR stay as recorded
_EVIDENCE_RAMP: tuple[Decibels, Decibels] = (2.0, 3.5)
_EPSILON = np.float32(1e-20)


def suppress_residual_noise(beam: Array, noise_weights: Array, frame_shift: Seconds) -> Array:
    """Apply a Wiener gain of at least -22 dB against the noise and the late reverberation.

    The SNR is the geometric mean of a narrow and a wide average, so an isolated peak of the noise stays
    suppressed and does not become a tone.

    Parameters
    ----------
    beam : complex ndarray of shape (bins, frames)
    noise_weights : ndarray of shape (bins, frames) or (1, frames)
        Weights that average over the background.
    frame_shift : float
        In seconds.

    Returns
    -------
    complex ndarray of shape (bins, frames)
    """
    power = compute_power(beam)
    noise, delay = np.vecdot(power, noise_weights)[:, None], round(_LATE_DELAY / frame_shift)
    # Lebart, Boucher and Denbigh (2001): late reverberation is a fraction of the earlier speech power.
    earlier = np.pad(power, ((0, 0), (delay, 0)))[:, : power.shape[1]]
    late = np.maximum(uniform_filter1d(earlier, delay | 1, axis=1, origin=delay // 2) - noise, 0)
    ratio = power / (noise + _LATE_POWER_RATIO * late + _EPSILON)
    narrow = np.maximum(uniform_filter1d(ratio, 3, axis=0) - _NOISE_OVERESTIMATION, 0.05)
    wide = np.maximum(uniform_filter(ratio, _WIDE_SMOOTHING) - _NOISE_OVERESTIMATION, 0.01)
    snr = np.sqrt(narrow) * np.sqrt(wide)
    return beam * np.maximum(snr / (1 + snr), _MIN_GAIN)


def estimate_noise_evidence(beam: Array, microphone: Array, noise_weights: Array) -> float:
    """Test whether a background is noise, which a beam attenuates, or weak speech, which it passes.

    Parameters
    ----------
    beam, microphone : complex ndarray of shape (bins, frames)
        The beamformer's output without a postfilter, and the reference microphone's signal.
    noise_weights : ndarray of shape (bins, frames) or (1, frames)
        Weights that average over the background.

    Returns
    -------
    float
        From 0 for speech to 1 for noise.
    """
    before, after = (np.vecdot(compute_power(signal), noise_weights).sum() for signal in (microphone, beam))
    return float(np.interp(10 * np.log10((before + _EPSILON) / (after + _EPSILON)), _EVIDENCE_RAMP, (0, 1)))


def restore_clean_bins(estimate: Array, microphone: Array, noise_weights: Array, power_ratio: float) -> Array:
    """Return to the microphone's signal in the bins where processing removed more speech than noise.

    Parameters
    ----------
    estimate, microphone : complex ndarray of shape (bins, frames)
        The processed signal, and the reference microphone's.
    noise_weights : ndarray of shape (bins, frames) or (1, frames)
        Weights that average over the background.
    power_ratio : float
        The ratio of removed speech to removed noise at which both signals have equal weight.

    Returns
    -------
    complex ndarray of shape (bins, frames)
    """
    removed = microphone - estimate
    power = compute_power(removed)
    noise = uniform_filter1d(np.vecdot(power, noise_weights).astype(float), 5)
    speech = np.maximum(uniform_filter1d(power.mean(axis=1, dtype=float), 5) - noise, 0)
    speech += _MIN_DISTORTION_RATIO * compute_power(microphone).mean(axis=1)
    fraction = speech**2 / (speech**2 + (power_ratio * noise) ** 2 + 1e-60)
    return estimate + fraction[:, None].astype(np.float32) * removed
