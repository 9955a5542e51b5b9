"""Conversion of hmmlearn's diagonal models to and from plain arrays, and to the graphs of `hmm.search`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
lazy from hmmlearn.hmm import GMMHMM, GaussianHMM

from array_asr.core.errors import InputError
from array_asr.core.types import Array
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.graph import StateGraph, compute_log_weights

_VARIANCE_FLOOR = 1e-4
"""A fraction of the largest variance of each dimension. hmmlearn lets a component collapse onto one frame."""


@dataclass(frozen=True, eq=False)
class WordModel:
    """HMM parameters as linear probabilities. A `GaussianHMM` is the case of one mixture component."""

    start_probabilities: Array
    transitions: Array
    weights: Array
    """(states, mixtures)"""
    means: Array
    """(states, mixtures, dims), as are the variances."""
    variances: Array

    @classmethod
    def from_hmmlearn(cls, model: Any, word: str) -> WordModel:
        """Copy the parameters of a fitted hmmlearn model.

        Parameters
        ----------
        model : GaussianHMM or GMMHMM
        word : str
            Names the model in an `InputError`.

        Returns
        -------
        WordModel
        """
        if getattr(model, "covariance_type", None) != "diag":
            raise InputError(f'{word}: only a GaussianHMM or GMMHMM with covariance_type="diag" is imported')
        try:
            means = np.array(model.means_, float)
            if means.ndim == 3:
                weights, variances = model.weights_, model.covars_
            else:
                # `covars_` returns full matrices, and needs an attribute that only `fit` or `score` sets.
                weights, means, variances = np.ones((len(means), 1)), means[:, None], model._covars_[:, None]
            arrays = [
                np.array(values, float)
                for values in (model.startprob_, model.transmat_, weights, means, variances)
            ]
        except AttributeError as error:
            raise InputError(f"{word}: its model has not been fitted") from error
        if not all(np.isfinite(values).all() for values in arrays):
            raise InputError(
                f"{word}: its model contains NaN or infinity; train it with fewer states or a prior"
            )
        start, transitions, weights, means, variances = arrays
        # hmmlearn leaves a zero row for a state seen only in final frames, then rejects that model.
        transitions += np.diag(transitions.sum(axis=1) == 0)
        variances = np.maximum(variances, _VARIANCE_FLOOR * variances.max(axis=(0, 1)) + 1e-12)
        return cls(start, transitions, weights, means, variances)

    @classmethod
    def from_state(cls, state: dict[str, Array]) -> WordModel:
        """Restore a model from the result of `to_state`.

        Parameters
        ----------
        state : dict of str to ndarray

        Returns
        -------
        WordModel
        """
        return cls(state["start"], state["transitions"], state["weights"], state["means"], state["variances"])

    def to_state(self) -> dict[str, Array]:
        """Return the arrays under the keys of the model file.

        Returns
        -------
        dict of str to ndarray
        """
        return {
            "start": self.start_probabilities,
            "transitions": self.transitions,
            "weights": self.weights,
            "means": self.means,
            "variances": self.variances,
        }

    def to_hmmlearn(self, **options: Any) -> Any:
        """Build the equivalent hmmlearn model. This requires the hmmlearn package.

        Parameters
        ----------
        **options : dict
            Constructor arguments, for a model that is to be trained further.

        Returns
        -------
        GaussianHMM or GMMHMM
        """
        state_count, mixture_count = self.weights.shape
        if mixture_count == 1:
            model = GaussianHMM(state_count, "diag", init_params="", **options)
            model.means_, model.covars_ = self.means[:, 0], self.variances[:, 0]
        else:
            model = GMMHMM(state_count, mixture_count, covariance_type="diag", init_params="", **options)
            model.weights_, model.means_, model.covars_ = self.weights, self.means, self.variances
        model.startprob_, model.transmat_ = self.start_probabilities, self.transitions
        return model

    def shift_means(self, offset: Array) -> WordModel:
        """Return a copy with an offset added to every mean.

        Parameters
        ----------
        offset : ndarray of shape (dims,)

        Returns
        -------
        WordModel
        """
        return replace(self, means=self.means + offset)


def build_search_model(
    models: Sequence[WordModel], must_finish: bool = False
) -> tuple[list[StateGraph], GaussianMixtures]:
    """Convert word models to graphs over one set of Gaussians.

    Parameters
    ----------
    models : sequence of WordModel
    must_finish : bool
        Require a path to end in the last state. Otherwise, as in hmmlearn, it may end in any state.

    Returns
    -------
    graphs : list of StateGraph
    gaussians : GaussianMixtures
    """
    mixture_count, graphs, offset = max(model.weights.shape[1] for model in models), [], 0
    for model in models:
        state_count = len(model.start_probabilities)
        arcs = {
            (int(source), int(target)): np.log(model.transitions[source, target])
            for source, target in np.argwhere(model.transitions)
        }
        initial = model.start_probabilities
        entry = {int(state): np.log(initial[state]) for state in np.flatnonzero(initial)}
        exits = dict.fromkeys([state_count - 1] if must_finish else range(state_count), 0.0)
        graphs.append(StateGraph.from_arcs(range(offset, offset + state_count), arcs, entry, exits))
        offset += state_count

    def stack_parameter(name: str, padding_value: float) -> Array:
        parts = [np.atleast_3d(getattr(model, name)) for model in models]
        widths = [((0, 0), (0, mixture_count - part.shape[1]), (0, 0)) for part in parts]
        return np.concatenate(
            list(map(partial(np.pad, constant_values=padding_value), parts, widths, strict=True))
        )

    log_weights = compute_log_weights(stack_parameter("weights", 0)[..., 0])
    return graphs, GaussianMixtures(stack_parameter("means", 0), stack_parameter("variances", 1), log_weights)
