"""Score-level fusion of channels."""

from collections.abc import Sequence

import numpy as np

from array_asr.combiners.vote import Vote
from array_asr.core.types import Array
from array_asr.frontend.stream import Stream


class Fusion(Vote):
    """Average the scores of the usable channels, weighted by their linear SNR."""

    def decide(self, scores: Array, streams: Sequence[Stream]) -> Array:
        weights = 10 ** (np.array([stream.quality for stream in streams]) / 10)
        return weights @ scores / weights.sum()
