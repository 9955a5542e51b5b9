"""Beamformers whose steering follows a talker through a block of frames."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from array_asr.beamforming.delays import compute_delay_and_sum_weights, find_gcc_phat_peaks
from array_asr.beamforming.mvdr import apply_diagonal_loading, compute_whitening_matrices
from array_asr.beamforming.talker_activity import TalkerActivity, split_segments
from array_asr.beamforming.weighted_covariance import (
    estimate_segment_covariances,
    estimate_weighted_covariance,
    find_principal_vectors,
)
from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.frontend.covariance import compute_trace
from array_asr.frontend.spectra import compute_power

_VALUES_PER_BAND = 1 << 18
_MIN_BAND_SIZE = 32  # the number of bins that WPE solves at once
_POWER_ITERATION_COUNT = 4
_TAP_SPACING = 2
_MAX_TAP_COUNT = 4
_MAX_COEFFICIENT_COUNT = 24
_MAX_EXTRA_TAP_COEFFICIENT_COUNT = 16
_FRAMES_PER_COEFFICIENT = 12
_EPSILON = np.float32(1e-20)


def track_delays(spectra: Array, activity: TalkerActivity, reference: int, sample_rate: int) -> Array:
    """Estimate the talker's delays at each segment boundary by GCC-PHAT.

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)
    activity : TalkerActivity
    reference : int
        Index of the channel with the delay 0.
    sample_rate : int
        In Hz.

    Returns
    -------
    ndarray of shape (segments + 1, channels)
        In seconds.
    """
    speech, length = activity.speech + np.float32(1e-6), activity.segment_length
    cross_parts, noise_parts = [], []
    for bins in list_bands(spectra):
        conjugate = spectra[bins, reference, None].conj()
        sums = split_segments(spectra[bins], length) @ split_segments(conjugate * speech, length).mT
        cross_parts.append(activity.pool_segments(sums[..., 0]))
        noise_parts.append(
            (spectra[bins] @ (conjugate * activity.get_noise_weights(bins)[:, None]).mT)[..., 0]
        )
    total_weights = activity.pooling @ split_segments(speech[None], length).sum(axis=(1, 2))
    cross = np.concatenate(cross_parts).swapaxes(0, 1) / total_weights[:, None, None]
    noise = np.concatenate(noise_parts)
    return np.array([find_gcc_phat_peaks(spectrum, noise, reference, sample_rate) for spectrum in cross])


def apply_tracking_delay_and_sum(
    spectra: Array, delays: Array, segment_length: int, sample_rate: int
) -> Array:
    """Align and average the channels, with delays that change over time.

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)
    delays : ndarray of shape (segments + 1, channels)
        At each segment boundary, in seconds.
    segment_length : int
        In frames.
    sample_rate : int
        In Hz.

    Returns
    -------
    ndarray of shape (bins, frames), complex64
    """
    weights = np.stack(
        [compute_delay_and_sum_weights(row, len(spectra), sample_rate)[..., 0] for row in delays], axis=1
    )
    return _apply_interpolated_weights(weights, spectra, segment_length)


def apply_tracking_mvdr(
    spectra: Array,
    activity: TalkerActivity,
    reference: int,
    *,
    is_convolutional: bool = True,
    steering: Array | None = None,
) -> Array:
    """Estimate the talker's signal at one microphone with a distortionless convolutional beamformer.

    This is the weighted power minimization beamformer of Nakatani and Kinoshita (2019). Its taps on earlier
    frames cancel the reverberation of the noise and of the talker.

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)
    activity : TalkerActivity
    reference : int
        Index of the microphone.
    is_convolutional : bool
        Add taps on earlier frames, as far as the channel count and the frame count allow.
    steering : complex ndarray of shape (bins, channels, 1), optional
        Fixed steering vectors. By default they are estimated from the speech frames.

    Returns
    -------
    ndarray of shape (bins, frames), complex64
    """
    _, channel_count, frame_count = spectra.shape
    coefficient_count = min(_MAX_COEFFICIENT_COUNT, frame_count // _FRAMES_PER_COEFFICIENT)
    max_tap_count = max(2, min(_MAX_TAP_COUNT, _MAX_EXTRA_TAP_COEFFICIENT_COUNT // channel_count))
    tap_count = max(1, min(max_tap_count, coefficient_count // channel_count)) if is_convolutional else 1
    return np.concatenate(
        [
            _beamform_band(
                spectra[bins],
                activity,
                activity.get_noise_weights(bins),
                reference,
                tap_count,
                None if steering is None else steering[bins],
            )
            for bins in list_bands(spectra)
        ]
    )


def _beamform_band(
    spectra: Array,
    activity: TalkerActivity,
    noise_weights: Array,
    reference: int,
    tap_count: int,
    fixed_steering: Array | None,
) -> Array:
    """Compute `apply_tracking_mvdr` for a few bins."""
    (bin_count, channel_count, frame_count), length = spectra.shape, activity.segment_length
    noise = estimate_weighted_covariance(spectra, noise_weights)
    whitening, colouring = compute_whitening_matrices(noise)
    stacked = whitened = whitening @ spectra
    if tap_count > 1:
        stacked = np.empty((bin_count, tap_count * channel_count, frame_count), np.complex64)
        for tap, delayed in enumerate(np.split(stacked, tap_count, axis=1)):
            lag = tap * _TAP_SPACING
            delayed[..., :lag], delayed[..., lag:] = 0, whitened[..., : frame_count - lag]
    if fixed_steering is None:
        steering = _estimate_steering_vectors(whitened, activity)
    else:
        steering = _normalize_vectors((whitening @ fixed_steering).mT).repeat(len(activity.pooling), axis=1)

    # In whitened coordinates the MVDR weights equal the steering vector, and the noise has unit power.
    variance = uniform_filter1d(
        compute_power(_apply_interpolated_weights(steering, whitened, length)), 3, axis=0
    )
    covariance = estimate_weighted_covariance(stacked, 1 / (1 + np.maximum(variance, 0)))
    # w = inv(R) v / (v^H inv(R) v), where v is zero for the earlier frames.
    targets = np.zeros((*stacked.shape[:2], steering.shape[1]), np.complex64)
    targets[:, :channel_count] = steering.mT
    loaded = apply_diagonal_loading(covariance, compute_trace(covariance) + 1)
    weights = np.linalg.solve(loaded, targets)
    response = np.vecdot(targets.mT, weights.mT).real
    reference_gain = (steering @ colouring[:, reference, :, None])[..., 0]
    weights *= (reference_gain.conj() / (response + _EPSILON))[:, None]
    return _apply_interpolated_weights(weights.mT, stacked, length)


def _estimate_steering_vectors(whitened: Array, activity: TalkerActivity) -> Array:
    """Return the pooled speech covariances' principal eigenvectors, as (bins, boundaries, channels)."""
    covariances = estimate_segment_covariances(whitened, activity.speech, activity.segment_length)
    steering = find_principal_vectors(covariances.sum(axis=1))[:, None]
    return find_principal_vectors(activity.pool_segments(covariances), steering, _POWER_ITERATION_COUNT)


def _normalize_vectors(vectors: Array) -> Array:
    """Scale to unit norm along the last axis. A zero vector stays zero."""
    return vectors / (np.sqrt(np.vecdot(vectors, vectors).real)[..., None] + _EPSILON)


def _apply_interpolated_weights(weights: Array, spectra: Array, segment_length: int) -> Array:
    """Return w^H x as (bins, frames), interpolating (bins, boundaries, channels) weights linearly."""
    beam = np.zeros(spectra.shape[::2], np.complex64)
    ramp = (np.arange(segment_length, dtype=np.float32) + 0.5) / segment_length
    weights, spectra = (np.ascontiguousarray(values, np.complex64) for values in (weights, spectra))
    _add_interpolated_beam(weights, spectra, ramp, beam)
    return beam


@jit_kernel
def _add_interpolated_beam(weights: Array, spectra: Array, ramp: Array, beam: Array) -> None:
    """Add w^H x to `beam`. `ramp` has the fraction of the next boundary's weights for each segment frame."""
    for f in range(len(beam)):
        for segment in range(weights.shape[1] - 1):
            first, remaining_count = np.uint64(segment * len(ramp)), beam.shape[1] - segment * len(ramp)
            for channel in range(spectra.shape[1]):
                left = weights[f, segment, channel]
                step = weights[f, segment + 1, channel] - left
                for n in range(np.uint64(min(len(ramp), remaining_count))):
                    real, imag = left.real + ramp[n] * step.real, left.imag + ramp[n] * step.imag
                    x, y = spectra[f, channel, first + n], beam[f, first + n]
                    beam[f, first + n] = complex(
                        y.real + real * x.real + imag * x.imag, y.imag + real * x.imag - imag * x.real
                    )


def list_bands(spectra: Array) -> list[slice]:
    """Divide the bins into bands whose temporary arrays fit the processor's cache.

    Parameters
    ----------
    spectra : ndarray of shape (bins, channels, frames)

    Returns
    -------
    list of slice
    """
    step = _MIN_BAND_SIZE * max(1, _VALUES_PER_BAND // (_MIN_BAND_SIZE * spectra[0].size))
    return [slice(start, start + step) for start in range(0, len(spectra), step)]
