"""Noise compensation of phone models, whose `CleanModel` has all speech states as its only word."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from array_asr.core.types import Array
from array_asr.frontend.features import FeatureSettings
from array_asr.hmm import estimation
from array_asr.hmm.compensation import BandPowers, CleanModel
from array_asr.hmm.context_smoothing import TriphoneStatistics, smooth_contexts, tie_contexts
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.topology import SILENCE_INDEX
from array_asr.hmm.tying import STATES_PER_PHONE, StateTying, Triphone
from array_asr.recognizers.schema import ArrayOf, Schema

# Word models mask all of the noise. That also masks the weak consonants, on which unseen words depend more.
_NOISE_FACTOR = 0.2
_SHRINKAGE = 0.3
# Scales the between-state deviations, so that `compute_discriminant_rotation` attenuates fewer axes.
_DISCRIMINANT_SCALE = 2.0


class TriphoneAlignment(NamedTuple):
    """The training frames, aligned to the untied states of triphones."""

    triphones: Sequence[Triphone]
    path: Array
    """(frames,) 0 for silence, otherwise 1 + 3 * triphone index + state index."""
    monophone_path: Array
    """(frames,) emission indices of the monophones."""
    features: Array
    """(frames, dims)"""
    log_bands: Array
    """(frames, orders * bands) values from `BandPowers.compute_log_band_deltas`."""


class TiedEmissions(NamedTuple):
    """The result of `estimate_tied_emissions`."""

    tying: StateTying
    monophone_rows: Array
    """(emissions,) the monophone emission whose mixture weights and self-loop each emission has."""
    log_bands: Array
    """(emissions * mixtures, orders * bands)"""
    rotation: Array


def estimate_tied_emissions(
    alignment: TriphoneAlignment, monophones: StateTying, mixture_count: int, context_weight: float
) -> TiedEmissions:
    """Tie the triphones. Each emission is the mixture of its monophone, shifted to the mean of its leaf.

    Parameters
    ----------
    alignment : TriphoneAlignment
    monophones : StateTying
    mixture_count : int
    context_weight : float
        See `smooth_contexts`.

    Returns
    -------
    TiedEmissions
    """
    _, _, rows, features, log_bands = alignment
    row_count = 1 + np.array(list(monophones.trees.values())).max()
    labels = estimation.assign_mixture_components(features, rows, mixture_count)
    means = estimation.average_by_label(labels, features, row_count * mixture_count)[labels]
    speech_means = _DISCRIMINANT_SCALE * means[rows != SILENCE_INDEX]
    rotation = estimation.compute_discriminant_rotation(
        features - means, speech_means, np.ones(features.shape[1]), _SHRINKAGE
    )
    component_means = estimation.average_by_label(labels, log_bands, row_count * mixture_count)
    state_means = estimation.average_by_label(rows, log_bands, row_count)
    offsets = component_means.reshape(row_count, mixture_count, -1) - state_means[:, None]

    trees, source_rows, leaf_means = {}, [SILENCE_INDEX], [state_means[SILENCE_INDEX]]
    for contexts in smooth_contexts(_accumulate_statistics(alignment, monophones, rotation), context_weight):
        phone = contexts.triphones[0].phone
        trees[phone], state_indices, phone_means = tie_contexts(contexts, len(rotation), len(source_rows))
        source_rows += np.array(monophones.trees[phone])[state_indices].tolist()
        leaf_means += list(phone_means)
    components = np.array(leaf_means)[:, None] + offsets[source_rows]
    return TiedEmissions(StateTying(trees), np.array(source_rows), np.vstack(components), rotation)


def build_clean_model(log_bands: Array, floor: Array, log_weights: Array) -> CleanModel:
    """Build the clean model of a set of emissions, of which the first is silence.

    Parameters
    ----------
    log_bands : ndarray of shape (emissions * mixtures, orders, bands)
        The last two axes may be flattened.
    floor : ndarray of shape (bands,)
    log_weights : ndarray of shape (emissions, mixtures)

    Returns
    -------
    CleanModel
    """
    components = log_bands.reshape(log_weights.size, -1, len(floor)).astype(np.float32)
    return CleanModel(components, np.exp(log_weights).ravel(), np.array([0, log_weights.shape[1]]), floor)


def build_clean_schema(settings: FeatureSettings) -> Schema:
    """Build the schema of the stored part of a clean model.

    Parameters
    ----------
    settings : FeatureSettings

    Returns
    -------
    Schema
    """
    log_bands = ArrayOf(("components", 1 + settings.delta_orders, settings.bands), -80, 80)
    return {"log_bands": log_bands, "floor": ArrayOf((settings.bands,), 1e-30)}


def compensate_noise(
    bands: BandPowers,
    clean_model: CleanModel,
    gaussians: GaussianMixtures,
    settings: FeatureSettings,
    time_scales: tuple[float, ...],
) -> tuple[GaussianMixtures, Array]:
    """Bring a stream and the emissions to a common noise floor.

    Parameters
    ----------
    bands : BandPowers
    clean_model : CleanModel
    gaussians : GaussianMixtures
        Provides the rotation, variances and mixture weights.
    settings : FeatureSettings
    time_scales : tuple of float

    Returns
    -------
    gaussians : GaussianMixtures
    features : ndarray of shape (frames, warps, dims)
    """
    floor = np.maximum(_NOISE_FACTOR * bands.noise, clean_model.floor)
    normalized = bands.compute_features(floor, settings, time_scales)
    silence = normalized.compute_silence_features(floor, settings)
    means = gaussians.rotate_features(clean_model.compute_compensated_means(floor, silence, settings))
    return replace(gaussians, means=means.reshape(*gaussians.log_weights.shape, -1)), normalized.frames


def _accumulate_statistics(
    alignment: TriphoneAlignment, monophones: StateTying, rotation: Array
) -> TriphoneStatistics:
    """Return the sums of the rotated features, followed by those of the log powers."""
    triphones, path, _, features, log_bands = alignment
    row_count = 1 + STATES_PER_PHONE * len(triphones)
    frame_counts = np.bincount(path, minlength=row_count)[1:].reshape(len(triphones), -1)
    feature_sums, band_sums = (
        estimation.sum_by_label(path, values, row_count)[1:] for values in (features, log_bands)
    )
    sums = np.hstack([feature_sums @ rotation, band_sums]).reshape(*frame_counts.shape, -1)
    observed = np.flatnonzero(frame_counts.any(axis=1))
    # The frames of an untrained phone belong to the phone whose model aligned them.
    renamed = [
        triphones[index]._replace(phone=monophones.find_nearest_phone(triphones[index].phone))
        for index in observed.tolist()
    ]
    return TriphoneStatistics(renamed, frame_counts[observed], sums[observed])
