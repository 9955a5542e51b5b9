"""The interface of a combiner."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from array_asr.core.types import Array
from array_asr.frontend.scan import ScanResult
from array_asr.frontend.stream import Stream


@runtime_checkable
class Combiner(Protocol):
    """Converts channels to streams, and merges their scores. Subclasses inherit an averaging `decide`."""

    def prepare(self, scan: ScanResult) -> list[Stream]:
        """Extract the streams to decode.

        Parameters
        ----------
        scan : ScanResult

        Returns
        -------
        list of Stream
            Empty if there is no speech.
        """

    def decide(self, scores: Array, streams: Sequence[Stream]) -> Array:
        """Merge the scores of the streams.

        Parameters
        ----------
        scores : ndarray of shape (streams, words)
        streams : sequence of Stream

        Returns
        -------
        ndarray of shape (words,)
            On the scale of `scores`. The maximum determines the recognized word.
        """
        return scores.mean(axis=0)
