"""Estimation of beamformer weights from spectra and frame masks, shared by `enhance` and the combiners.

Callers choose the framing, the sample rate and the masks. Weights have the shape (bins, channels, beams),
and `apply_weights` gives the complex output, from which a waveform can be synthesized.
"""

import numpy as np

from array_asr.beamforming.delays import compute_delay_and_sum_weights, estimate_gcc_phat_delays
from array_asr.beamforming.mvdr import compute_mvdr_weights
from array_asr.beamforming.wpe import apply_wpe, select_tap_count
from array_asr.core.types import Array
from array_asr.frontend.covariance import compute_beam_power, compute_trace, estimate_covariance

_NOISE_FLOOR_FRACTION = 0.1


def remove_reverberation(spectra: Array) -> Array:
    """Apply WPE with as many taps as the channel count and frame count allow.

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)

    Returns
    -------
    complex ndarray of shape (bins, channels, frames)
    """
    return apply_wpe(spectra, taps=select_tap_count(*spectra.shape[1:]))


def estimate_delay_and_sum_weights(
    spectra: Array,
    speech_frames: slice,
    noise_mask: Array,
    sample_rate: int,
    steering_delays: Array | None = None,
    reference: int | None = None,
) -> tuple[Array, Array]:
    """Estimate delay-and-sum weights, blindly or from known delays.

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)
    speech_frames : slice
    noise_mask : ndarray of shape (frames,), bool
    sample_rate : int
        In Hz.
    steering_delays : ndarray of shape (channels,), optional
        Arrival delays in seconds. By default they are estimated by GCC-PHAT.
    reference : int, optional
        Index of the channel to which the output is time-aligned. Omit it if only the power is needed.

    Returns
    -------
    weights : ndarray of shape (bins, channels, 1), complex64
    delays : ndarray of shape (channels,)
        The delays that the weights compensate for, in seconds.
    """
    delays = steering_delays
    if delays is None:
        speech, noise = spectra[..., speech_frames], spectra[..., noise_mask]
        delays = estimate_gcc_phat_delays(speech, reference or 0, sample_rate, noise)
    if reference is not None:
        delays = delays - delays[reference]
    return compute_delay_and_sum_weights(delays, len(spectra), sample_rate), delays


def estimate_mvdr_weights(
    split_spectra: Array, speech_frames: slice, noise_mask: Array, *, is_low_rank: bool = False
) -> tuple[Array, Array]:
    """Estimate MVDR weights for every reference channel.

    Parameters
    ----------
    split_spectra : ndarray of shape (frames, channels, 2, bins)
    speech_frames : slice
    noise_mask : ndarray of shape (frames,), bool
        Must select at least one frame.
    is_low_rank : bool
        As for `compute_mvdr_weights`.

    Returns
    -------
    weights : ndarray of shape (bins, channels, channels), complex64
        Column c is distortionless for the speech at channel c.
    speech_power : ndarray of shape (bins,)
        Long-term speech power at the input, averaged over the channels.
    """
    speech = estimate_covariance(split_spectra, speech_frames)
    noise = estimate_covariance(split_spectra, noise_mask)
    speech_power = _estimate_speech_power(compute_trace(speech), compute_trace(noise)) / speech.shape[1]
    return compute_mvdr_weights(speech, noise, is_low_rank=is_low_rank), speech_power


def compute_mvdr_power(
    split_spectra: Array, speech_frames: slice, noise_mask: Array, *, is_low_rank: bool = False
) -> Array:
    """Compute the MVDR output power, averaged over all reference channels.

    Parameters
    ----------
    split_spectra : ndarray of shape (frames, channels, 2, bins)
    speech_frames : slice
    noise_mask : ndarray of shape (frames,), bool
        If it selects no frame, the mean power of the channels is returned.
    is_low_rank : bool
        As for `compute_mvdr_weights`.

    Returns
    -------
    ndarray of shape (frames, bins), float32
    """
    if not noise_mask.any():
        return np.square(split_spectra).sum(axis=(1, 2)) / split_spectra.shape[1]
    weights, input_power = estimate_mvdr_weights(
        split_spectra, speech_frames, noise_mask, is_low_rank=is_low_rank
    )
    power = compute_beam_power(weights, split_spectra)
    # The weights attenuate bins with strong noise, which would filter each recording differently.
    # Restore the long-term speech spectrum measured at the microphones.
    output_power = _estimate_speech_power(power[speech_frames].mean(axis=0), power[noise_mask].mean(axis=0))
    power *= input_power / (output_power + 1e-30)
    return power


def apply_weights(weights: Array, spectra: Array) -> Array:
    """Compute the beamformer output w^H x.

    Parameters
    ----------
    weights : complex ndarray of shape (bins, channels, beams)
    spectra : complex ndarray of shape (bins, channels, frames)

    Returns
    -------
    complex ndarray of shape (bins, beams, frames)
    """
    return weights.conj().mT @ spectra


def _estimate_speech_power(total: Array, noise: Array) -> Array:
    """Subtract the noise power, with a floor proportional to it."""
    return np.maximum(total - noise, 0) + _NOISE_FLOOR_FRACTION * noise
