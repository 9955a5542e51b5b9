"""Parameter estimation from aligned frames, with priors that regularise it for one or two takes."""

from collections.abc import Sequence

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.graph import compute_log_weights

MIN_FRAMES_PER_COMPONENT = 12
_VARIANCE_FLOOR = 1e-4
_KMEANS_ITERATION_COUNT = 4


def compute_uniform_alignment(frame_count: int, state_count: int) -> Array:
    """Divide frames equally among consecutive states.

    Parameters
    ----------
    frame_count : int
    state_count : int

    Returns
    -------
    ndarray of shape (frame_count,)
        The state index of each frame.
    """
    return np.arange(frame_count) * state_count // frame_count


def sum_by_label(labels: Array, values: Array, label_count: int) -> Array:
    """Sum the frames of each label.

    Parameters
    ----------
    labels : ndarray of shape (frames,), int
    values : ndarray of shape (frames, dims)
    label_count : int

    Returns
    -------
    ndarray of shape (label_count, dims)
    """
    sums = np.zeros((label_count, values.shape[1]))
    _add_rows(sums, labels.astype(np.int64), np.ascontiguousarray(values, np.float32))
    return sums


@jit_kernel
def _add_rows(sums: Array, labels: Array, values: Array) -> None:
    """Add each row of `values` to the row of `sums` that its label selects."""
    for frame in range(len(labels)):
        for column in range(values.shape[1]):
            sums[labels[frame], column] += values[frame, column]


def average_by_label(labels: Array, values: Array, label_count: int) -> Array:
    """Average the frames of each label. A label without frames gets the global mean.

    Parameters
    ----------
    labels : ndarray of shape (frames,), int
    values : ndarray of shape (frames, dims)
    label_count : int

    Returns
    -------
    ndarray of shape (label_count, dims)
    """
    sums = sum_by_label(labels, values, label_count) + 1e-6 * values.mean(axis=0)
    return sums / (np.bincount(labels, minlength=label_count)[:, None] + 1e-6)


def compute_whitening_transform(covariance: Array, shrinkage: float) -> Array:
    """Compute the matrix that whitens a shrunk covariance.

    Parameters
    ----------
    covariance : ndarray of shape (dims, dims)
    shrinkage : float
        The fraction of the off-diagonal entries to remove, from 0 to 1.

    Returns
    -------
    ndarray of shape (dims, dims)
        Multiplies features from the right.
    """
    shrunk = (1 - shrinkage) * covariance + shrinkage * np.diag(covariance.diagonal() + _VARIANCE_FLOOR)
    return np.linalg.inv(np.linalg.cholesky(shrunk)).T.astype("f4")


def estimate_gaussians(
    features: Array,
    labels: Array,
    shape: tuple[int, int],
    *,
    prior_frame_count: float | None,
    shrinkage: float | None = None,
) -> GaussianMixtures:
    """Estimate diagonal Gaussian mixtures from labelled frames.

    Parameters
    ----------
    features : ndarray of shape (frames, dims)
    labels : ndarray of shape (frames,), int
        The flat component index of each frame.
    shape : tuple of int
        (emissions, mixtures).
    prior_frame_count : float or None
        The weight of the pooled variance in each variance, in frames. None ties all variances.
    shrinkage : float or None
        If given, the Gaussians are diagonal in the space that whitens the pooled covariance. See
        `compute_whitening_transform`.

    Returns
    -------
    GaussianMixtures
    """
    component_count = shape[0] * shape[1]
    frame_counts = np.bincount(labels, minlength=component_count)
    means = average_by_label(labels, features, component_count).astype(np.float32)
    residuals = features - means[labels]
    degrees_of_freedom = max(1, len(labels) - int(np.count_nonzero(frame_counts)))
    rotation = None
    # 1% of the total variance is added, since a single take may have no within-state variance.
    regularization = 0.01 * features.var(axis=0) + _VARIANCE_FLOOR
    if shrinkage is None:
        pooled = np.square(residuals).sum(axis=0) / degrees_of_freedom + regularization
    else:
        covariance = residuals.T @ residuals / degrees_of_freedom + np.diag(regularization)
        rotation = compute_whitening_transform(covariance, shrinkage)
        means, residuals, pooled = means @ rotation, residuals @ rotation, np.ones(features.shape[1])
    if prior_frame_count is None:
        variances = pooled.reshape(1, 1, -1)
    else:
        scatter = sum_by_label(labels, np.square(residuals), component_count) + prior_frame_count * pooled
        variances = scatter / (frame_counts[:, None] + prior_frame_count)
        variances = np.maximum(variances, _VARIANCE_FLOOR).reshape(*shape, -1)
    occupancy = frame_counts.reshape(shape).astype(float)
    occupancy[occupancy.sum(axis=1) == 0, 0] = 1
    log_weights = compute_log_weights(occupancy / occupancy.sum(axis=1, keepdims=True)).astype("f4")
    return GaussianMixtures(means.reshape(*shape, -1), variances.astype("f4"), log_weights, rotation)


def compute_discriminant_rotation(residuals: Array, means: Array, weights: Array, shrinkage: float) -> Array:
    """Whiten the within-state covariance, then attenuate the axes of low between-state variance.

    Parameters
    ----------
    residuals : ndarray of shape (frames, dims)
        Each frame minus the mean of its state.
    means : ndarray of shape (frames, dims)
        The mean of each frame's state.
    weights : ndarray of shape (dims,)
        The weight of each dimension in a squared distance.
    shrinkage : float
        See `compute_whitening_transform`.

    Returns
    -------
    ndarray of shape (dims, dims)
    """
    regularization = 0.01 * means.var(axis=0) + _VARIANCE_FLOOR
    within = residuals.T @ residuals / len(residuals) + np.diag(regularization)
    rotation = compute_whitening_transform(within, shrinkage)
    centred = (means - means.mean(axis=0)) @ rotation
    between, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    rotation = np.sqrt(weights)[:, None] * (rotation @ axes) * np.sqrt((between + 0.05) / (between + 1))
    return (rotation / np.sqrt(np.trace(rotation.T @ within @ rotation) / len(within))).astype(np.float32)


def assign_mixture_components(features: Array, emission_indices: Array, mixture_count: int) -> Array:
    """Cluster the frames of each emission into as many components as their number supports.

    The largest cluster is split along its principal axis and refined by k-means, which is deterministic.

    Parameters
    ----------
    features : ndarray of shape (frames, dims)
    emission_indices : ndarray of shape (frames,), int
    mixture_count : int
        The maximum number of components per emission.

    Returns
    -------
    ndarray of shape (frames,)
        The flat component index of each frame.
    """
    labels = emission_indices * mixture_count
    if mixture_count == 1:
        return labels
    order = np.argsort(emission_indices, kind="stable")
    scaled = features / (features.std(axis=0) + _VARIANCE_FLOOR)
    for members in np.split(order, np.flatnonzero(np.diff(emission_indices[order])) + 1):
        points, clusters = scaled[members], np.zeros(len(members), int)
        for new_cluster in range(1, min(mixture_count, len(members) // MIN_FRAMES_PER_COMPONENT)):
            largest = np.flatnonzero(clusters == np.bincount(clusters).argmax())
            centred = points[largest] - points[largest].mean(axis=0)
            clusters[largest[centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0]] = new_cluster
            for _ in range(_KMEANS_ITERATION_COUNT):
                membership = np.eye(new_cluster + 1, dtype=np.float32)[clusters]
                centroids = membership.T @ points / np.maximum(1, membership.sum(axis=0))[:, None]
                clusters = (points @ centroids.T - 0.5 * np.square(centroids).sum(axis=1)).argmax(axis=1)
        labels[members] += clusters
    return labels


def estimate_self_loop_probabilities(
    paths: Sequence[Array], emission_count: int, prior_visit_count: float
) -> Array:
    """Estimate the self-loop probability of each emission, shrunk toward the mean duration.

    Parameters
    ----------
    paths : sequence of ndarray of shape (frames,)
        Emission indices.
    emission_count : int
    prior_visit_count : float
        The weight of the prior, in state visits.

    Returns
    -------
    ndarray of shape (emission_count,)
    """
    frame_counts = np.bincount(np.concatenate(paths), minlength=emission_count)
    exits = np.concatenate([path[np.diff(path, append=-1) != 0] for path in paths])
    visit_counts = np.bincount(exits, minlength=emission_count)
    mean_duration = (frame_counts[1:].sum() + 2) / (visit_counts[1:].sum() + 1)
    return np.clip(
        1 - (visit_counts + prior_visit_count) / (frame_counts + prior_visit_count * mean_duration), 0.2, 0.95
    )


def estimate_warp_change_rates(
    paths: Sequence[Array], time_scale_count: int, prior_rates: Array, prior_frame_count: float = 200
) -> Array:
    """Estimate the probability per frame that the frequency warp, and the time scale, changes.

    Parameters
    ----------
    paths : sequence of ndarray of shape (frames,)
        Warp indices.
    time_scale_count : int
    prior_rates : ndarray of shape (2,)
    prior_frame_count : float
        The weight of `prior_rates`, in frames.

    Returns
    -------
    ndarray of shape (2,)
    """
    change_counts = sum((np.diff(np.divmod(path, time_scale_count)) != 0).sum(axis=1) for path in paths)
    return (change_counts + prior_frame_count * prior_rates) / (sum(map(len, paths)) + prior_frame_count)
