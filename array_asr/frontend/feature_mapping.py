"""Approximation of another library's cepstra by an affine map of this package's features.

Every MFCC variant is nearly linear in a high-resolution log-mel spectrum and its deltas. A map fitted on a
few seconds of speech can thus replace the user's function: it is serializable, and supports warped filter
banks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from array_asr.audio.recording import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array, Seconds
from array_asr.frontend.deltas import append_deltas
from array_asr.frontend.features import FeatureSettings, compute_band_powers, compute_cepstra
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE, compute_power, compute_stft

type FeatureFunction = Callable[[Array, int], Array]
"""Maps a mono signal with full scale at 1, and its sample rate, to features of shape (frames, dims)."""

_BAND_COUNT = 40
_MIN_FRAME_COUNT, _MAX_FRAME_COUNT = 500, 4000
_MIN_EXPLAINED_VARIANCE = 0.7
_PROBE_SECONDS = 32
_WINDOW_CANDIDATES = (0.016, 0.02, 0.025, 0.032, 0.04, 0.05, 0.064, 0.096, 0.128)
_OFFSET_CANDIDATES = tuple(range(-160, 1100, 40))  # samples
_DELTA_ORDER_PENALTY = 0.01


@dataclass(frozen=True, eq=False)
class FeatureMapping:
    """An affine map and the settings of its input features."""

    settings: FeatureSettings
    projection: Array
    """Maps the output of `compute_regressors` to the function's features."""
    explained_variance: float
    """Fraction of the features' variance that the map explains, averaged over the dimensions."""


def compute_regressors(
    power: Array,
    settings: FeatureSettings,
    warps: tuple[float, ...] = (1.0,),
    scales: tuple[float, ...] = (1.0,),
) -> Array:
    """Compute the input of a `FeatureMapping`. As in other libraries, the level is not normalized.

    Parameters
    ----------
    power : ndarray of shape (frames, bins)
    settings : FeatureSettings
    warps, scales : tuple of float
        Frequency warp factors and time scales.

    Returns
    -------
    ndarray of shape (frames, len(warps) * len(scales), dims + 2), float32
    """
    bands = compute_band_powers(power, settings, warps)
    power_floor = np.float32(10 ** (-settings.floor / 10) * bands.mean() + 1e-20)
    static = compute_cepstra(bands + power_floor, settings)
    static -= np.float32(settings.mean_removal) * static.mean(axis=0)
    features = append_deltas(static, settings.delta_window, settings.delta_orders, scales)
    # The log level models level-normalized features, and the constant 1 is the intercept.
    constants = np.broadcast_to([np.log(bands.mean() + 1e-20), 1], (*features.shape[:2], 2))
    return np.concatenate([features, constants], axis=2, dtype=np.float32)


def fit_feature_mapping(function: FeatureFunction, recordings: Sequence[Recording]) -> FeatureMapping:
    """Fit an affine map to a feature function, by coordinate search over framing, normalization and deltas.

    Parameters
    ----------
    function : FeatureFunction
    recordings : sequence of Recording
        Speech, of which the first channel is used.

    Returns
    -------
    FeatureMapping
    """
    rate = min(recording.rate for recording in recordings)
    shift, signals, targets = _measure_frame_shift(function, recordings[0].rate), [], list[Array]()
    for recording in recordings:
        if sum(map(len, targets)) < _MAX_FRAME_COUNT:
            signals.append(resample_audio(recording.samples[:1], recording.rate, WORKING_SAMPLE_RATE))
            targets.append(np.asarray(function(recording.samples[0].copy(), recording.rate), float))
    if (frame_count := sum(map(len, targets))) < _MIN_FRAME_COUNT:
        raise InputError(
            f"examples must total {_MIN_FRAME_COUNT} frames, got {frame_count}; give more recordings"
        )
    if not all(np.isfinite(target).all() for target in targets):
        raise InputError("the feature function returns NaN or infinity on the examples")

    def score_fit(mapping: FeatureMapping) -> float:
        return mapping.explained_variance - _DELTA_ORDER_PENALTY * mapping.settings.delta_orders

    high = min(rate, WORKING_SAMPLE_RATE) / 2
    initial = FeatureSettings("mfcc", max(0.025, shift), shift, _BAND_COUNT, 20, high, _BAND_COUNT, floor=80)
    offsets = {_fit_projection(initial, offset, signals, targets): offset for offset in _OFFSET_CANDIDATES}
    best = max(offsets, key=score_fit)
    offset = offsets[best]
    search_space: dict[str, Sequence[Any]] = {
        "mean_removal": (0.0, 1.0),
        "window": [window for window in _WINDOW_CANDIDATES if window >= shift],
        "delta_window": (1, 2, 3, 4, 5),
        "floor": (40.0, 50.0, 60.0, 80.0, 120.0),
        "delta_orders": (0, 1, 2),
    }
    for name, values in search_space.items():
        candidates = [replace(best.settings, **{name: value}) for value in values]
        best = max((_fit_projection(each, offset, signals, targets) for each in candidates), key=score_fit)
    if best.explained_variance < _MIN_EXPLAINED_VARIANCE:
        raise InputError(
            f"these features cannot be imitated (explained variance {best.explained_variance:.0%}); "
            "cepstra and log filter banks below 8 kHz can"
        )
    return best


def _measure_frame_shift(function: FeatureFunction, rate: int) -> Seconds:
    """Infer the frame shift of `function` from its frame counts for two signal lengths."""
    probe = np.random.default_rng(0).uniform(-0.1, 0.1, (_PROBE_SECONDS + 1) * rate).astype(np.float32)
    short_shape, long_shape = np.shape(function(probe[:rate], rate)), np.shape(function(probe, rate))
    if (
        len(long_shape) != 2
        or long_shape[1:] != short_shape[1:]
        or not 0.002 <= _PROBE_SECONDS / max(1, long_shape[0] - short_shape[0]) <= 0.064
    ):
        raise ChoiceError(
            "the feature function must return (frames, dims), a frame every 2 to 64 ms, and trim nothing; "
            f"for 1 s it returned {short_shape}, and for {_PROBE_SECONDS + 1} s {long_shape}"
        )
    return (
        round(_PROBE_SECONDS * WORKING_SAMPLE_RATE / (long_shape[0] - short_shape[0])) / WORKING_SAMPLE_RATE
    )


def _fit_projection(
    settings: FeatureSettings, offset: int, signals: list[Array], targets: list[Array]
) -> FeatureMapping:
    """Fit the map by ridge regression, with the target frames delayed by `offset` samples."""
    framing, regressor_blocks, target_blocks = settings.framing, [], []
    for signal, target in zip(signals, targets, strict=True):
        shifted = np.pad(signal, ((0, 0), (max(0, -offset), max(0, offset))), "reflect")[:, max(0, offset) :]
        spectra = compute_stft(shifted, framing.window_length, framing.hop_length, framing.fft_size)
        power = compute_power(spectra)[0, : len(target)]
        regressor_blocks.append(compute_regressors(power, settings)[:, 0])
        target_blocks.append(target[: len(power)])
    regressors, expected = np.concatenate(regressor_blocks, dtype=float), np.concatenate(target_blocks)
    gram = regressors.T @ regressors
    projection = np.linalg.solve(gram + 1e-3 * np.eye(len(gram)), regressors.T @ expected)
    residual_variance = ((expected - regressors @ projection) ** 2).sum(axis=0) / (
        len(regressors) - regressors.shape[1]
    )
    explained_variance = float(1 - np.mean(residual_variance / (expected.var(axis=0) + 1e-12)))
    return FeatureMapping(settings, projection, explained_variance)
