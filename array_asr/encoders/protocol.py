"""The interface of a pretrained encoder."""

from collections.abc import Sequence
from typing import Any, Protocol

from array_asr.core.types import Array


class Encoder(Protocol):
    """A fixed mapping from log-mel spectrograms to sequences of embeddings."""

    @property
    def band_count(self) -> int:
        """The number of mel bands in its input."""

    @property
    def dimension_count(self) -> int:
        """The length of an embedding."""

    def encode(self, log_mels: Sequence[Array]) -> list[Array]:
        """Encode each spectrogram independently of the others. Thread-safe.

        Parameters
        ----------
        log_mels : sequence of ndarray, each (frames, band_count)
            Results of `compute_log_mel`, at 10 ms per frame.

        Returns
        -------
        list of ndarray, each (ceil(frames / 2), dimension_count)
            float32 embeddings, at 20 ms per frame.
        """

    def state(self) -> dict[str, Any]:
        """Return the weights and hyperparameters, as JSON values and numeric arrays."""
