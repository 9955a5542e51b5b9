"""A plug-in recognizer: array-asr compare DATA -o DIR --recognizer word-hmm,spectrogram:Classifier"""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

SEGMENT_COUNT = 8
BAND_EDGES_HZ = np.geomspace(200, 7000, 21)


def compute_features(waveform):
    """Return the log band energies of equal segments of a 16 kHz word, independent of its level."""
    segments = np.array_split(waveform, SEGMENT_COUNT)
    power = [np.abs(np.fft.rfft(segment * np.hanning(len(segment)), 16_000)) ** 2 for segment in segments]
    energies = np.add.reduceat(power, BAND_EDGES_HZ.astype(int), axis=1)[:, :-1]  # a bin is 1 Hz
    levels = np.log(energies + 1e-4 * energies.max() + 1e-20)
    return (levels - levels.mean()).ravel()


class Classifier(ClassifierMixin, BaseEstimator):
    """Logistic regression on a spectrogram of fixed size."""

    def fit(self, X, y):
        self.model_ = LogisticRegression(max_iter=1000).fit(list(map(compute_features, X)), y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(list(map(compute_features, X)))

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
