"""Multinomial logistic regression of a `RejectionModel`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from array_asr.recognizers.rejection_model import REJECTION_CLASSES, RejectionModel, Weights
from calibration.observations import Observation

# Each kind of trial: its prior weight, and its class if the best word is not correct.
KINDS = {
    "command": (0.7, "other_word"),
    "paused": (0.28, "other_word"),
    "stuttered": (0.28, "other_word"),
    "narrowband": (0.22, "other_word"),
    "automatic_gain": (0.14, "other_word"),
    "gated": (0.05, "other_word"),
    "degraded": (0.2, "other_word"),
    "unknown": (0.22, "other_word"),
    "shared_prefix": (0.16, "shared_prefix"),
    "incomplete": (0.16, "incomplete"),
    "multiple": (0.44, "multiple_words"),
    "sound": (0.14, "non_speech"),
    "tone": (0.04, "non_speech"),
}
# Slow and variable speech is the package's purpose, so a false rejection there has more weight.
_CORRECT_WORD_FACTORS = {"drift": 2.0, "impaired": 1.5}
_CLASS_LOSS_WEIGHT = 0.4  # of the rejection class, relative to the decision between acceptance and rejection
_L2_PENALTY = 1.3e-3


def fit_weights(observations: Sequence[Observation]) -> Weights:
    """Maximise the penalised likelihood of the confidence and, for rejections, of the class."""
    names = list(observations[0].features)
    values = np.array([[one.features[name] for name in names] for one in observations])
    mean, scale = values.mean(axis=0), values.std(axis=0) + 1e-9
    inputs = np.column_stack([(values - mean) / scale, np.ones(len(values))])
    kind_counts = Counter(one.kind for one in observations)
    priors = np.array([_get_prior(one) / kind_counts[one.kind] for one in observations])
    is_correct = np.array([one.is_correct for one in observations])
    shares = np.minimum([one.share for one in observations], 1 - 1e-6)
    targets = np.array([[KINDS[one.kind][1] == name for name in REJECTION_CLASSES] for one in observations])
    class_priors = _CLASS_LOSS_WEIGHT * priors * ~is_correct

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = parameters.reshape(len(REJECTION_CLASSES), -1)
        logits = inputs @ weights.T
        rejection_logit, posteriors = np.logaddexp.reduce(logits, axis=1), softmax(logits, axis=1)
        confidence = shares * expit(-rejection_logit)
        loss = -priors @ np.log(np.where(is_correct, confidence, 1 - confidence) + 1e-300)
        loss -= class_priors @ np.log(posteriors[targets] + 1e-300)
        slopes = priors * expit(rejection_logit) * np.where(is_correct, 1, confidence / (confidence - 1))
        gradient = (slopes[:, None] * posteriors + class_priors[:, None] * (posteriors - targets)).T @ inputs
        gradient[:, :-1] += 2 * _L2_PENALTY * weights[:, :-1]
        return loss + _L2_PENALTY * np.square(weights[:, :-1]).sum(), gradient.ravel()

    initial = np.zeros(len(REJECTION_CLASSES) * inputs.shape[1])
    solution = minimize(compute_loss, initial, jac=True, method="L-BFGS-B").x
    weights = {}
    for class_name, row in zip(REJECTION_CLASSES, solution.reshape(len(REJECTION_CLASSES), -1), strict=True):
        slopes = np.round(row[:-1] / scale, 3)
        weights[class_name] = {"bias": round(float(row[-1] - slopes @ mean), 3)} | {
            name: float(slope) for name, slope in zip(names, slopes, strict=True)
        }
    return weights


def compute_confidences(weights: Weights, observations: Sequence[Observation]) -> np.ndarray:
    """Return the confidence of each observation's best word."""
    model = RejectionModel(weights)
    return np.array(
        [one.share * expit(model.classify_features(one.features).log_odds) for one in observations]
    )


def cross_validate_confidences(observations: Sequence[Observation], fold_count: int = 5) -> np.ndarray:
    """Return each observation's confidence under weights that were fitted without its talker."""
    folds = np.unique([one.session.talker for one in observations], return_inverse=True)[1] % fold_count
    confidences = np.empty(len(observations))
    for fold in np.unique(folds):
        training, test = (
            [observations[index] for index in np.flatnonzero(mask)] for mask in (folds != fold, folds == fold)
        )
        confidences[folds == fold] = compute_confidences(fit_weights(training), test)
    return confidences


def _get_prior(observation: Observation) -> float:
    """Return the weight of an observation, before division by the number of its kind."""
    factor = _CORRECT_WORD_FACTORS.get(observation.session.scene, 1.0) if observation.is_correct else 1.0
    return factor * KINDS[observation.kind][0]
