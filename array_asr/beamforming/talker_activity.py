"""When a talker speaks in a block of frames, and which parts of the block share the talker's position.

No geometry is needed: after whitening by the background's spatial covariance, a persistent source is no
louder than diffuse noise, and a talker at any other position stands out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from array_asr.beamforming.beamformer import apply_weights
from array_asr.beamforming.mvdr import compute_whitening_matrices
from array_asr.beamforming.weighted_covariance import (
    estimate_segment_covariances,
    estimate_weighted_covariance,
    find_principal_vectors,
)
from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.frontend.covariance import compute_trace
from array_asr.frontend.spectra import compute_power

PADDING_FRAME_COUNT = 3
"""Frames of zeros at both ends of a block. The STFT's reflection would reverse the direction of arrival."""

_DETECTION_BAND: tuple[Hertz, Hertz] = (150, 3800)
_MAX_DETECTION_BIN_COUNT = 160
_ITERATION_COUNT = 3
_SEGMENT_SECONDS: Seconds = 0.75
_SMOOTHING_SECONDS: Seconds = 0.1
_HANGOVER_SECONDS: Seconds = 0.13
_DIGITAL_SILENCE_RATIO = 1e-10
_MIN_NOISE_FRACTION = 0.1
# Speech probability rises from 0 to 1 over this part of the range between the background and the peaks.
_SCORE_RAMP = (0.2, 0.5)
_SIMILARITY_RAMP = (0.4, 0.8)
_MIN_PEAK_SIMILARITY = 0.4
_POOLED_WEIGHT = 0.02
_MIN_DIRECTION_MARGIN = 0.01
_QUIET_FRACTION = 0.2
_FLOOR_QUANTILE = 0.1
_MAX_FLOOR_RATIO = 10.0
_MIN_INTERFERER_SECONDS: Seconds = 4.0
_SEED_SEGMENT_SECONDS: Seconds = 0.25
_MIN_PAUSE_FRACTION = 0.4
_MIN_PAUSELESS_WEIGHT = 0.2
_MAX_BEAM_FRACTION = 0.99
_WEAK_BIN_POWER = 0.5  # relative to the background; it keeps an interferer's pauses from counting as speech
_ACCOMPANIMENT_SECONDS: Seconds = 2.0
_MIN_ACCOMPANIED_FRACTION = 0.35
_MIN_AUDIBLE_WEIGHT = 0.2
_ADJACENCY_SECONDS: Seconds = 0.5
_MIN_SOLO_FRACTION = 0.5
_MAX_INTERLEAVED_SOLO_FRACTION = 0.2
# Against a talker's own weak sounds and reverberation, the array gain is about 4 dB, or 8 in its gaps.
_MIN_SOLO_GAIN: Decibels = 5.5
_MIN_INTERLEAVED_GAIN: Decibels = 9.5
_MIN_INTERFERER_POWER_RATIO = 0.8
_MIN_BACKGROUND_POWER_RATIO = 2.5
_EPSILON = np.float32(1e-20)


@dataclass(frozen=True)
class TalkerActivity:
    """The frames of a talker and of the background, in one block.

    The block is divided into segments. Beams are estimated at the segment boundaries and interpolated.
    """

    speech: Array
    """Weight of each frame in the speech statistics, from 0 to 1."""
    noise_mask: Array
    """The background frames. It selects at least one."""
    noise_weights: Array
    """(frames,) or (bins, frames): weights that average over the background."""
    segment_length: int
    """In frames."""
    pooling: Array
    """(segments + 1, segments): the weight of each segment in the speech statistics at each boundary."""

    @property
    def has_pauses(self) -> bool:
        """Whether the background is whole frames. Otherwise it is each bin's floor, which may be speech."""
        return self.noise_weights.ndim == 1

    def get_noise_weights(self, bins: slice = slice(None)) -> Array:
        """Return the `noise_weights` that apply to a range of bins.

        Parameters
        ----------
        bins : slice

        Returns
        -------
        ndarray of shape (bins, frames) or (1, frames)
        """
        return self.noise_weights[None] if self.has_pauses else self.noise_weights[bins]

    def pool_segments(self, statistics: Array) -> Array:
        """Sum statistics of segments for each boundary.

        Parameters
        ----------
        statistics : ndarray of shape (bins, segments, ...), complex64

        Returns
        -------
        ndarray of shape (bins, segments + 1, ...), complex64
        """
        rows = np.ascontiguousarray(statistics).reshape(*statistics.shape[:2], -1).view(np.float32)
        return (self.pooling @ rows).view(np.complex64).reshape(len(rows), -1, *statistics.shape[2:])


def split_segments(values: Array, segment_length: int) -> Array:
    """Divide the frame axis into segments, and pad the last with zeros.

    Parameters
    ----------
    values : ndarray of shape (..., rows, frames)
    segment_length : int

    Returns
    -------
    ndarray of shape (..., segments, rows, segment_length)
    """
    if padding := -values.shape[-1] % segment_length:
        values = np.concatenate([values, np.zeros((*values.shape[:-1], padding), values.dtype)], axis=-1)
    return values.reshape(*values.shape[:-1], -1, segment_length).swapaxes(-2, -3)


def detect_talker(
    spectra: Array, frequencies: Array, frame_shift: Seconds, candidate_delays: Array | None = None
) -> TalkerActivity:
    """Find the frames of the talker who stands out from the background, or who is in a given direction.

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)
        The first and last `PADDING_FRAME_COUNT` frames are not used as background.
    frequencies : ndarray of shape (bins,)
        In Hz.
    frame_shift : float
        In seconds.
    candidate_delays : ndarray of shape (directions, channels), optional
        Arrival delays in seconds: first of the talker's direction, then of those to reject.

    Returns
    -------
    TalkerActivity
    """
    start_bin, stop_bin = np.searchsorted(frequencies, _DETECTION_BAND)
    bins = slice(start_bin, stop_bin, -((start_bin - stop_bin) // _MAX_DETECTION_BIN_COUNT))
    band = np.ascontiguousarray(spectra[bins])
    power = compute_power(band).mean(axis=1)
    level = (power / (power.mean(axis=1, keepdims=True) + _EPSILON)).mean(axis=0)
    has_signal = level >= _DIGITAL_SILENCE_RATIO * level.max()
    has_signal[:PADDING_FRAME_COUNT] = has_signal[-PADDING_FRAME_COUNT:] = False
    if not has_signal.any():  # the only sound is at the block's edge
        has_signal[:] = True
    classify = partial(_classify_frames, has_signal=has_signal, frame_shift=frame_shift)
    if candidate_delays is not None:
        margin = _compute_direction_margin(band, frequencies[bins], candidate_delays)
        speech, noise_mask = classify(margin)
        speech *= uniform_filter1d(margin, 3) > _MIN_DIRECTION_MARGIN
        if speech.any():
            speech, noise_mask = _isolate_source(band, speech, noise_mask, classify)
        pooling = np.ones((2, 1), np.float32)
        return TalkerActivity(speech, noise_mask, _normalize_weights(noise_mask), len(speech), pooling)

    # First hypothesis: the background is steady, and everything above it is speech.
    noise_mask = has_signal & (level <= np.quantile(level[has_signal], _QUIET_FRACTION))
    for _ in range(2):
        whitened = _whiten_spectra(band, noise_mask)
        speech, noise_mask = classify(np.log(compute_power(whitened).mean(axis=1) + _EPSILON).mean(axis=0))
    # Second hypothesis: the background includes a fluctuating source, such as a television.
    noise_bins = noise_mask
    if (isolated := _reject_interferer(band, speech, has_signal, frame_shift)) is not None:
        speech, noise_mask = isolated
        noise_bins, whitened = noise_mask, _whiten_spectra(band, noise_mask)
    elif noise_mask.sum() < _MIN_PAUSE_FRACTION * has_signal.sum():
        noise_bins = _select_steady_bins(spectra, noise_mask, has_signal)
        speech = np.maximum(speech, _MIN_PAUSELESS_WEIGHT)  # fricatives are weak in the detection band
    segment_length = round(_SEGMENT_SECONDS / frame_shift)
    pooling = _compute_pooling(whitened, speech, segment_length)
    return TalkerActivity(speech, noise_mask, _normalize_weights(noise_bins), segment_length, pooling)


def _normalize_weights(weights: Array) -> Array:
    """Scale frame weights to the sum 1."""
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32)


def _select_steady_bins(spectra: Array, noise_mask: Array, has_signal: Array) -> Array:
    """Return the (bins, frames) mask of the noise floor. A weak speech frame is loud in some bins."""
    power = sum(compute_power(spectra[:, channel]) for channel in range(spectra.shape[1]))
    floor = np.quantile(np.asarray(power)[:, has_signal], _FLOOR_QUANTILE, axis=1, keepdims=True)
    return has_signal & (power <= floor * np.where(noise_mask, _MAX_FLOOR_RATIO, 1).astype(np.float32))


def _find_distinct_frames(spectra: Array, has_signal: Array, segment_length: int) -> Array:
    """Return frame weights for the source whose covariance deviates most consistently from the average."""
    whitened = _whiten_spectra(spectra, has_signal)
    features = _compute_spatial_features(whitened, np.ones(len(has_signal), np.float32), segment_length)
    features -= features.mean(axis=0)
    # Neighbouring segments share one sound, so only distant ones are evidence of a common position.
    products = np.triu(features @ features.T, 3)
    loadings = np.linalg.eigh(products + products.T)[1][:, -1].repeat(segment_length)[: len(has_signal)]
    loadings *= np.copysign(1, (loadings**3).sum())  # the rarer source deviates further
    return (loadings / (loadings.max() + _EPSILON)).clip(0) ** 2


def _whiten_spectra(spectra: Array, noise_weights: Array) -> Array:
    """Make the weighted frames spatially white, with unit power."""
    noise = estimate_weighted_covariance(spectra, _normalize_weights(noise_weights))
    return compute_whitening_matrices(noise)[0] @ spectra


def _isolate_source(
    spectra: Array, speech: Array, noise_weights: Array, classify: Callable[[Array], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Alternate between the max-SNR beam for the speech frames, and the frames that this beam dominates."""
    for _ in range(_ITERATION_COUNT):
        whitened = _whiten_spectra(spectra, noise_weights)
        steering = find_principal_vectors(estimate_weighted_covariance(whitened, speech))[..., None]
        total = compute_power(whitened).sum(axis=1) + _WEAK_BIN_POWER * spectra.shape[1]
        fraction = compute_power(apply_weights(steering, whitened))[:, 0] / total
        speech, noise_weights = classify(-np.log1p(-_MAX_BEAM_FRACTION * fraction).mean(axis=0))
    return speech, noise_weights


def _estimate_array_gain(spectra: Array, speech: Array, noise_mask: Array) -> Decibels:
    """Return MVDR's attenuation of the background where the speech is. It is low for a common position."""
    noise = estimate_weighted_covariance(spectra, _normalize_weights(noise_mask))
    powers, vectors = np.linalg.eigh(estimate_weighted_covariance(spectra, speech))
    # For a steering vector v, the output's noise power is 1 / (v^H inv(R) v).
    response = compute_power(compute_whitening_matrices(noise)[0] @ vectors[..., -1:]).sum(axis=(1, 2))
    gains = 10 * np.log10(compute_trace(noise) * response + _EPSILON)
    return np.average(gains, weights=np.sqrt(powers[:, -1] + _EPSILON))


def _reject_interferer(
    spectra: Array, active: Array, has_signal: Array, frame_shift: Seconds
) -> tuple[Array, Array] | None:
    """Return the talker's speech weights and noise mask, if the `active` frames also hold an interferer."""
    if len(active) * frame_shift < _MIN_INTERFERER_SECONDS:
        return None
    classify = partial(_classify_frames, has_signal=has_signal, frame_shift=frame_shift)
    power = compute_power(spectra).sum(axis=(0, 1))
    seed = _find_distinct_frames(spectra, has_signal, round(_SEED_SEGMENT_SECONDS / frame_shift))
    interleaved = None
    for _ in range(2):  # the seed may belong to either source, so the other is tried as well
        speech, noise_mask = _isolate_source(spectra, seed, has_signal * (1.001 - seed), classify)
        seed = other = active * noise_mask
        if not (speech.any() and other.any()):
            break
        gain = _estimate_array_gain(spectra, speech, noise_mask)
        is_near_speech = np.logical_or(*_find_neighbours(speech > 0.5, _ADJACENCY_SECONDS / frame_shift))
        solo_fraction = np.average(~is_near_speech, weights=other)
        # An interferer sounds before and after the speech; a turn in a conversation borders only one end.
        is_audible = other > _MIN_AUDIBLE_WEIGHT
        is_enclosed = np.logical_and(*_find_neighbours(is_audible, _ACCOMPANIMENT_SECONDS / frame_shift))
        is_accompanied = np.average(is_enclosed, weights=speech) > _MIN_ACCOMPANIED_FRACTION
        if solo_fraction > _MIN_SOLO_FRACTION:
            # Sound far from the speech is not its reverberation, so a lower gain suffices.
            is_loud = _compare_means(power, speech, other) > _MIN_INTERFERER_POWER_RATIO
            if is_accompanied and is_loud and gain > _MIN_SOLO_GAIN:
                return speech, noise_mask
        elif interleaved is None and (is_accompanied or solo_fraction < _MAX_INTERLEAVED_SOLO_FRACTION):
            is_loud = _compare_means(power, speech, noise_mask) > _MIN_BACKGROUND_POWER_RATIO
            if is_loud and gain > _MIN_INTERLEAVED_GAIN:
                interleaved = speech, noise_mask
    return interleaved


def _compare_means(values: Array, first_weights: Array, second_weights: Array) -> float:
    """Return the ratio of two weighted means of `values`."""
    return np.average(values, weights=first_weights) / (np.average(values, weights=second_weights) + _EPSILON)


def _find_neighbours(mask: Array, max_distance: float) -> tuple[Array, Array]:
    """Return masks of the frames that have a frame of `mask` within `max_distance` before, and after."""
    counts = np.convolve(mask, np.ones(round(max_distance) + 1))
    return counts[: len(mask)] > 0, counts[-len(mask) :] > 0


def _compute_spatial_features(whitened: Array, weights: Array, segment_length: int) -> Array:
    """Return level-normalized covariances, one row per segment."""
    total = compute_power(whitened).sum(axis=1) + whitened.shape[1]
    covariances = estimate_segment_covariances(whitened, weights / total, segment_length)
    diagonals = np.einsum("fgcc->fgc", covariances)
    diagonals -= diagonals.mean(axis=2, keepdims=True)  # the background is a multiple of the identity
    return covariances.swapaxes(0, 1).reshape(covariances.shape[1], -1).view(np.float32)


def _normalize_rows(rows: Array) -> Array:
    """Scale each row to unit norm."""
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + _EPSILON)


def _compute_direction_margin(spectra: Array, frequencies: Array, candidate_delays: Array) -> Array:
    """Return each frame's SRP-PHAT of the first direction minus that of the best other direction."""
    phases = spectra / (np.abs(spectra) + _EPSILON)
    beams = np.exp(2j * np.pi * frequencies[:, None, None] * candidate_delays).astype(np.complex64)
    response = sum(compute_power(beam @ frames) for beam, frames in zip(beams, phases, strict=True))
    response = np.asarray(response) / (len(spectra) * spectra.shape[1] ** 2)
    return response[0] - response[1:].max(axis=0, initial=0)


def _classify_frames(score: Array, has_signal: Array, frame_shift: Seconds) -> tuple[Array, Array]:
    """Return the speech weights and the noise mask for a score that is higher during speech."""
    score = np.where(has_signal, score, np.quantile(score[has_signal], 0.2))
    score = uniform_filter1d(score, round(_SMOOTHING_SECONDS / frame_shift) | 1)
    lowest, background, peak = np.quantile(score[has_signal], [_MIN_NOISE_FRACTION, 0.2, 0.98])
    speech = np.interp((score - background) / (peak - background + _EPSILON), _SCORE_RAMP, (0, 1))
    is_near_speech = maximum_filter1d(speech, 2 * round(_HANGOVER_SECONDS / frame_shift) + 1) > 0.2
    # Speech without pauses leaves only its weakest frames.
    return speech.astype(np.float32), has_signal & (~is_near_speech | (score <= lowest))


def _compute_pooling(whitened: Array, speech: Array, segment_length: int) -> Array:
    """Return `TalkerActivity.pooling`: segments are pooled if their spatial covariances are similar."""
    segments = _compute_spatial_features(whitened, speech, segment_length)
    boundaries = np.pad(segments, ((1, 0), (0, 0))) + np.pad(segments, ((0, 1), (0, 0)))
    similarity = _normalize_rows(boundaries) @ _normalize_rows(segments).T
    # Noise lowers all similarities, so they are relative to the best of the non-adjacent segments.
    distances = np.abs(np.arange(len(boundaries))[:, None] - np.arange(len(segments)) - 0.5)
    peak = np.where(distances > 2, similarity, 0).max(axis=1, keepdims=True).clip(_MIN_PEAK_SIMILARITY)
    return np.interp(similarity / peak, _SIMILARITY_RAMP, (_POOLED_WEIGHT, 1)).astype(np.float32)
