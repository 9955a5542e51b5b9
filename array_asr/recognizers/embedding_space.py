"""The space in which takes are compared: embeddings whitened by their within-word covariance."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.linalg import cholesky, solve_triangular

from array_asr.core.float16 import widen_float16
from array_asr.core.types import Array, Hertz
from array_asr.dtw.alignment import WeightedSequence, align_sequences, normalize_rows
from array_asr.encoders.augmentation import perturb_channel, sample_frame_indices, sample_frequency_warp
from array_asr.encoders.log_mel import MelSpectrogram, build_slaney_filter_bank
from array_asr.encoders.protocol import Encoder
from array_asr.frontend.stream import Stream

_PAUSE_WEIGHT = 0.1
"""All words contain pauses, so matching one is weak evidence."""
_SHRINKAGE = 0.2
_PERTURBED_COPY_COUNT = 160
_MAX_COPIES_PER_TAKE = 8
_MAX_ALIGNED_PAIR_COUNT = 200
_NARROWBAND_PROBABILITY = 0.1
_NARROWBAND_LIMIT: Hertz = 3800.0
_BATCH_SIZE = 8


class EncodedTake(NamedTuple):
    """One recording of a word, before whitening."""

    streams: Sequence[Stream]
    """The first is the one that was encoded."""
    embeddings: Array
    """(frames, dims) float16, which halves the memory that training needs."""
    weights: Array
    """(frames,)"""


@dataclass(frozen=True, eq=False)
class StreamEncoder:
    """An encoder together with the computation of its input."""

    encoder: Encoder
    max_frequency: Hertz
    """Higher frequencies are discarded, because the enrolment may lack them."""
    on_encoded: Callable[[int], None] | None = None
    """Receives the number of spectrograms in each encoded batch."""

    def encode_takes(self, takes: Iterable[Sequence[Stream]]) -> Iterator[EncodedTake]:
        """Encode the first stream of each take.

        Parameters
        ----------
        takes : iterable of sequences of Stream

        Yields
        ------
        EncodedTake
        """
        for batch in batched(takes, _BATCH_SIZE, strict=False):
            spectrograms = [
                MelSpectrogram.from_stream(streams[0], self._build_filter_bank(streams[0]))
                for streams in batch
            ]
            encoded = self._encode_batch([spectrogram.compute_log_mel() for spectrogram in spectrograms])
            for streams, spectrogram, embeddings in zip(batch, spectrograms, encoded, strict=True):
                weights = 1 - (1 - _PAUSE_WEIGHT) * (1 - spectrogram.compute_speech_presence()[::2])
                yield EncodedTake(streams, embeddings.astype(np.float16), weights)

    def compute_perturbation_residuals(
        self, takes: Sequence[EncodedTake], rng: np.random.Generator
    ) -> Iterator[Array]:
        """Encode a perturbed copy of each take, and subtract the take's own embeddings.

        Parameters
        ----------
        takes : sequence of EncodedTake
        rng : numpy.random.Generator

        Yields
        ------
        ndarray, (frames, dims)
        """
        for batch in batched(takes, _BATCH_SIZE, strict=False):
            log_mels, originals = zip(*(self._perturb_take(take, rng) for take in batch), strict=True)
            yield np.vstack(self._encode_batch(log_mels)) - np.vstack(originals)

    def _encode_batch(self, log_mels: Sequence[Array]) -> list[Array]:
        """Run the encoder, and report the batch's size."""
        embeddings = self.encoder.encode(log_mels)
        if self.on_encoded:
            self.on_encoded(len(log_mels))
        return embeddings

    def _perturb_take(self, take: EncodedTake, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return a perturbed log-mel spectrogram, and the take's embeddings at the same frames."""
        stream = take.streams[int(rng.integers(len(take.streams)))]
        limit = _NARROWBAND_LIMIT if rng.random() < _NARROWBAND_PROBABILITY else np.inf
        filter_bank = self._build_filter_bank(stream, sample_frequency_warp(rng), limit)
        spectrogram = perturb_channel(MelSpectrogram.from_stream(stream, filter_bank), filter_bank, rng)
        indices = sample_frame_indices(spectrogram, rng)
        original = take.embeddings.take((indices[::2] + 1) // 2, axis=0, mode="clip")
        return spectrogram.compute_log_mel()[indices], original

    def _build_filter_bank(self, stream: Stream, warp: float = 1.0, limit: Hertz = np.inf) -> Array:
        """Build the mel filters for the stream's bins, with zeros above every frequency limit."""
        frequencies = stream.framing.frequencies
        filter_bank = build_slaney_filter_bank(warp * frequencies, self.encoder.band_count)
        filter_bank[frequencies > min(self.max_frequency, stream.max_frequency, limit)] = 0
        return filter_bank


@dataclass(frozen=True, eq=False)
class Whitening:
    """An affine map that suppresses the directions in which takes of one word differ."""

    mean: Array
    """(dims,)"""
    matrix: Array
    """(dims, dims)"""

    @classmethod
    def estimate_from_takes(
        cls, takes_by_word: Sequence[Sequence[EncodedTake]], encoder: StreamEncoder, seed: int
    ) -> Self:
        """Estimate the within-word covariance from perturbed copies and from aligned pairs of takes.

        Parameters
        ----------
        takes_by_word : sequence of sequences of EncodedTake
        encoder : StreamEncoder
        seed : int
            Seeds the perturbations.

        Returns
        -------
        Whitening
        """
        rng = np.random.default_rng(seed)
        takes = [take for word_takes in takes_by_word for take in word_takes]
        frame_count = sum(len(take.embeddings) for take in takes)
        mean = np.sum([widen_float16(take.embeddings).sum(axis=0, dtype=float) for take in takes], axis=0)
        mean /= frame_count
        variance = sum(np.square(widen_float16(take.embeddings) - mean).sum(axis=0) for take in takes)
        variance /= frame_count
        mean, scale = mean.astype(np.float32), ((variance + 1e-6) ** -0.5).astype(np.float32)

        def compute_pair_residuals(pair: Sequence[EncodedTake]) -> Array:
            first, second = (
                WeightedSequence(
                    normalize_rows((widen_float16(take.embeddings) - mean) * scale), take.weights
                )
                for take in pair
            )
            rows, columns = align_sequences(first, second)
            return np.subtract(pair[0].embeddings[rows], pair[1].embeddings[columns], dtype=np.float32)

        # Both counts are bounded, so that this step does not grow with the vocabulary.
        copy_count = count_perturbed_copies(len(takes))
        sources = [takes[index] for index in np.resize(rng.permutation(len(takes)), copy_count)]
        covariance = _compute_second_moment(encoder.compute_perturbation_residuals(sources, rng))
        if pairs := [pair for word_takes in takes_by_word for pair in pairwise(word_takes)]:
            pairs = pairs[:: 1 + len(pairs) // _MAX_ALIGNED_PAIR_COUNT]
            covariance += _compute_second_moment(map(compute_pair_residuals, pairs))
        covariance *= np.outer(scale, scale)
        covariance *= (1 - _SHRINKAGE) / (covariance.diagonal().mean() + 1e-20)
        identity = np.eye(len(mean), dtype=np.float32)
        inverse_factor = solve_triangular(cholesky(covariance + _SHRINKAGE * identity), identity)
        return cls(mean, np.ascontiguousarray(scale[:, None] * inverse_factor))

    def transform_take(self, take: EncodedTake) -> WeightedSequence:
        """Whiten a take's embeddings and scale them to unit length.

        Parameters
        ----------
        take : EncodedTake

        Returns
        -------
        WeightedSequence
        """
        return WeightedSequence(
            normalize_rows((widen_float16(take.embeddings) - self.mean) @ self.matrix), take.weights
        )


def count_perturbed_copies(take_count: int) -> int:
    """Return the number of perturbed copies that `Whitening.estimate_from_takes` encodes.

    Parameters
    ----------
    take_count : int

    Returns
    -------
    int
    """
    return min(_PERTURBED_COPY_COUNT, _MAX_COPIES_PER_TAKE * take_count)


def _compute_second_moment(blocks: Iterable[Array]) -> Array:
    """Return the mean outer product of the rows of several (rows, dims) arrays."""
    total, row_count = np.zeros((), np.float32), 0
    for block in blocks:
        total, row_count = total + block.T @ block, row_count + len(block)
    return total / row_count
