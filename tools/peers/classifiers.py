"""Word classifiers. Examples are (word, features) pairs, and features are (frames, dimensions)."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
from dtaidistance import dtw_ndim
from hmmlearn.hmm import GaussianHMM

Examples = Sequence[tuple[str, np.ndarray]]
Classifier = Callable[[np.ndarray], str]

STATE_COUNT = 12
SELF_LOOP_PROBABILITY = 0.75
PRIOR_FRAMES_PER_SEQUENCE = 15


def fit_word_hmm(sequences: Sequence[np.ndarray], global_variance: np.ndarray) -> GaussianHMM:
    """Fit a left-to-right HMM, starting from a uniform segmentation.

    Parameters
    ----------
    sequences : each (frames, dimensions)
    global_variance : (dimensions,). State variances shrink towards half of it, to prevent overfitting.
    """
    frames, lengths = np.concatenate(sequences), [len(sequence) for sequence in sequences]
    alignment = np.hstack([STATE_COUNT * np.arange(length) // length for length in lengths])
    initial_means = np.stack([frames[alignment == state].mean(axis=0) for state in range(STATE_COUNT)])
    prior_frame_count = PRIOR_FRAMES_PER_SEQUENCE * len(sequences)
    model = GaussianHMM(
        n_components=STATE_COUNT,
        means_prior=initial_means,
        means_weight=1e-3,
        covars_prior=prior_frame_count * global_variance / 2,
        covars_weight=prior_frame_count + 1,
        n_iter=5,
        init_params="",
        params="mc",
    )
    self_loops = np.append(np.full(STATE_COUNT - 1, SELF_LOOP_PROBABILITY), 1)
    model.transmat_ = np.diag(self_loops) + np.diag(1 - self_loops[:-1], k=1)
    model.startprob_ = np.append(1.0, np.zeros(STATE_COUNT - 1))
    model.means_ = initial_means
    model.covars_ = np.broadcast_to(global_variance, initial_means.shape)
    return model.fit(frames, lengths)


def fit_hmm_classifier(examples: Examples) -> Classifier:
    """Fit one hmmlearn model per word. The classifier returns the word with the highest likelihood."""
    # MAP updates can lower the likelihood, which hmmlearn logs as a convergence warning.
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    global_variance = np.concatenate([features for _, features in examples]).var(axis=0)
    words = sorted({word for word, _ in examples})
    models = [
        fit_word_hmm([features for label, features in examples if label == word], global_variance)
        for word in words
    ]
    return lambda features: words[np.argmax([model.score(features) for model in models])]


def fit_dtw_classifier(examples: Examples) -> Classifier:
    """Store the examples as templates. The classifier returns the nearest by length-normalized DTW cost."""
    words, sequences = zip(*examples, strict=True)
    frames = np.concatenate(sequences)
    mean, deviation = frames.mean(axis=0), frames.std(axis=0)

    def normalize_frames(features: np.ndarray) -> np.ndarray:
        # On unit vectors, squared Euclidean distance is proportional to cosine distance.
        standardized = (features - mean) / deviation
        return standardized / np.linalg.vector_norm(standardized, axis=1, keepdims=True)

    templates = [normalize_frames(sequence) for sequence in sequences]
    template_lengths = np.array([len(template) for template in templates])

    def classify_word(features: np.ndarray) -> str:
        query = normalize_frames(features)
        costs = np.square([dtw_ndim.distance_fast(query, template) for template in templates])
        return words[np.argmin(costs / (template_lengths + len(query)))]

    return classify_word
