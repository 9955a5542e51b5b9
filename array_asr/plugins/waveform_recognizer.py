"""Validated calls to a user's scikit-learn classifier, whose X is a list of waveforms."""

from collections.abc import Sequence

import numpy as np

from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array
from array_asr.plugins.discovery import Plugin, PluginError, find_plugin


class WaveformRecognizer:
    """An instance of a plug-in's classifier class, with its default parameters.

    Parameters
    ----------
    name : str
        MODULE:NAME. ChoiceError is raised unless it is a classifier class that needs no arguments.
    seed : int
        Replaces a `random_state` of None.
    """

    def __init__(self, name: str, seed: int = 0) -> None:
        # It precedes the classifier in a pickle, because it makes the classifier's module importable.
        self.plugin: Plugin = find_plugin(name)
        self.words: list[str] = []
        classifier_class = self.plugin.load_object()
        requirement = f"plug-in {name} must be a scikit-learn classifier class"
        if not isinstance(classifier_class, type):
            raise ChoiceError(f"{requirement}, got {type(classifier_class).__name__}")
        if missing := [method for method in ("fit", "predict") if not hasattr(classifier_class, method)]:
            raise ChoiceError(f"{requirement}, but it has no method {' or '.join(missing)}")
        try:
            with self.plugin.convert_exceptions("cannot be constructed without arguments:"):
                self._classifier = classifier_class()
                if getattr(self._classifier, "random_state", seed) is None:
                    self._classifier.random_state = seed
        except PluginError as error:
            raise ChoiceError(str(error)) from error.__cause__

    @property
    def has_probabilities(self) -> bool:
        """Whether the classifier has `predict_proba`."""
        return hasattr(self._classifier, "predict_proba")

    def fit(self, waveforms: list[Array], labels: Sequence[str]) -> None:
        """Train the classifier, and set `words` to its classes.

        Parameters
        ----------
        waveforms : list of ndarray of shape (samples,)
        labels : sequence of str
        """
        expected = sorted(set(labels))
        with self.plugin.convert_exceptions("failed in fit with"):
            self._classifier.fit(waveforms, np.array(labels))
            classes = getattr(self._classifier, "classes_", expected) if self.has_probabilities else expected
            self.words = list(map(str, classes))
        if sorted(self.words) != expected:
            raise PluginError(
                f"plug-in {self.plugin} must set classes_ to the {len(expected)} labels of y, "
                f"got {self.words!r:.80}"
            )

    def compute_probabilities(self, waveform: Array) -> Array:
        """Classify one waveform.

        Parameters
        ----------
        waveform : ndarray of shape (samples,)

        Returns
        -------
        ndarray of shape (words,)
            The result of `predict_proba` or, without that method, 1 for the predicted word and 0 for others.
        """
        method = "predict_proba" if self.has_probabilities else "predict"
        with self.plugin.convert_exceptions(f"failed in {method} with"):
            output = np.asarray(getattr(self._classifier, method)([waveform]))
        shape = (1, len(self.words)) if self.has_probabilities else (1,)
        if output.shape != shape:
            violation = f"the shape {shape} for one waveform, got {output.shape}"
        elif not self.has_probabilities:
            if (word := str(output[0])) in self.words:
                return (np.array(self.words) == word).astype(float)
            violation = f"a label of y, got {word!r:.80}"
        elif output.dtype.kind in "fiub" and ((output >= 0) & (output <= 1 + 1e-6)).all() and output.any():
            return output[0].astype(float)
        else:
            violation = f"probabilities from 0 to 1 with a positive sum, got {output[0].tolist()!r:.80}"
        raise PluginError(f"plug-in {self.plugin}: {method} must return {violation}")
