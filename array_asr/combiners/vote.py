"""Plurality voting among the usable channels (Hasegawa-Johnson, section 3)."""

from collections.abc import Sequence

import numpy as np

from array_asr.combiners.protocol import Combiner
from array_asr.core.types import Array
from array_asr.frontend.scan import ScanResult
from array_asr.frontend.stream import Stream


def find_plurality_winner(scores: Array) -> int:
    """Find the word that most channels rank first. The total score breaks a tie.

    Parameters
    ----------
    scores : ndarray of shape (channels, words)

    Returns
    -------
    int
        Word index.
    """
    votes = np.bincount(scores.argmax(axis=1), minlength=scores.shape[1])
    return int(np.where(votes == votes.max(), scores.sum(axis=0, dtype=float), -np.inf).argmax())


class Vote(Combiner):
    """Decode each usable channel, and select the plurality winner."""

    def prepare(self, scan: ScanResult) -> list[Stream]:
        return scan.extract_channel_streams(scan.health.usable_channels, scan.span)

    def decide(self, scores: Array, streams: Sequence[Stream]) -> Array:
        # Use the mean, not the sum: the channels are correlated, so agreement must not raise confidence.
        combined = scores.mean(axis=0, dtype=float)
        winner = find_plurality_winner(scores)
        if combined.argmax() != winner:
            combined[winner] = combined.max() + 1e-6
        return combined
