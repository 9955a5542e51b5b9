"""Multinomial logistic regression from the measurements of a match to its confidence and rejection reason.

tools/fit_confidence.py writes the weights.
"""

import json
from collections.abc import Mapping
from functools import cache
from math import sumprod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from array_asr.recognizers.protocol import RejectionReason

type Features = dict[str, float]
type Weights = Mapping[str, Mapping[str, float]]
"""For each class of `REJECTION_CLASSES`, the key "bias" and the weight of each feature that it uses."""

WEIGHTS_PATH = Path(__file__).with_name("rejection_weights.json")
REJECTION_CLASSES: dict[str, RejectionReason] = {
    "other_word": "low-confidence",
    "shared_prefix": "low-confidence",
    "non_speech": "low-confidence",
    "incomplete": "incomplete",
    "multiple_words": "multiple-words",
}
"""The alternatives to one complete command, and the reason that each is reported as."""


class Verdict(NamedTuple):
    """The output of a `RejectionModel`."""

    log_odds: float
    """That the stream contains one complete command and no other word."""
    reason: RejectionReason


class RejectionModel(NamedTuple):
    """Linear log odds of each rejection class against a command."""

    weights: Weights

    def classify_features(self, features: Features) -> Verdict:
        """Evaluate the model.

        Parameters
        ----------
        features : dict of str to float

        Returns
        -------
        Verdict
            The reason is that of the most probable class, and "low-confidence" if that is a command.
        """
        values = features | {"bias": 1.0}
        logits = {
            name: sumprod(weights.values(), map(float, map(values.__getitem__, weights)))
            for name, weights in self.weights.items()
        }
        best_class = max(logits, key=logits.__getitem__)
        reason = REJECTION_CLASSES[best_class] if logits[best_class] > 0 else "low-confidence"
        return Verdict(-float(np.logaddexp.reduce(list(logits.values()))), reason)


@cache
def load_rejection_model(recognizer_name: str) -> RejectionModel:
    """Read the weights that the package ships.

    Parameters
    ----------
    recognizer_name : {"word-hmm", "encoder", "ensemble"}

    Returns
    -------
    RejectionModel
    """
    return RejectionModel(json.loads(WEIGHTS_PATH.read_text(encoding="utf-8"))[recognizer_name])
