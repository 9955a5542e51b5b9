"""Blind separation of a recording of any length.

The sources' variances over time are estimated on a subset of the bins, and then determine the filters of
all bins. A long recording is processed in blocks, each of which adapts a model of the whole recording.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter1d
from scipy.optimize import nnls

from array_asr.audio.excerpts import AudioExcerpt
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.audio.writer import open_audio_writer
from array_asr.beamforming.block_stft import BlockStft
from array_asr.beamforming.excerpt_input import open_excerpt
from array_asr.beamforming.independent_vectors import Demixer, DemixingModel
from array_asr.core.errors import ChoiceError, InputError, convert_memory_error
from array_asr.core.types import Array, Hertz, ProgressCallback, Seconds
from array_asr.corpus.take import Take
from array_asr.frontend.spectra import compute_power
from array_asr.io.overwrite_protection import OutputDirectory

MAX_USED_CHANNEL_COUNT = 8
MIN_DURATION: Seconds = 0.5

_HOP_SECONDS: Seconds = 0.032
_HOPS_PER_WINDOW = 4
_LAGS = (2, 4)
_FRAMES_PER_COEFFICIENT = 3

_BLOCK_FRAME_COUNT = 1000
_MAX_SINGLE_BLOCK_FRAME_COUNT = 2000
_MAX_SAMPLED_FRAME_COUNT, _SAMPLED_SEGMENT_COUNT = 2880, 48
_MAX_VALUE_COUNT = 1 << 25  # 256 MB of spectra
_VALUES_PER_BAND = 1 << 17

_SUBSET_BAND: tuple[Hertz, Hertz] = (150, 5000)
_SUBSET_BIN_COUNT = 100
_LAPLACE_ITERATION_COUNT, _GAUSS_ITERATION_COUNT, _ADAPTATION_ITERATION_COUNT = 5, 10, 4
_SHARED_VARIANCE_WEIGHT = 0.3
_REVERBERATION_LAGS = (0, 1, 2, 3, 4, 6, 8)
_MIN_RELATIVE_CHANNEL_POWER = 1e-3


@dataclass(frozen=True)
class SeparationOutput:
    """The files that `write_separated_sources` wrote, strongest source first."""

    paths: tuple[Path, ...]
    notes: tuple[str, ...]


def separate_sources(recording: Recording, source_count: int = 2) -> Recording:
    """Separate a recording in memory, without the array's geometry.

    Parameters
    ----------
    recording : Recording
    source_count : int
        At most the number of channels.

    Returns
    -------
    Recording
        One channel for each source, strongest first, with the input's length and rate.
    """
    _check_source_count(source_count)
    with open_excerpt(recording, None, None) as excerpt:
        separator = _Separator(excerpt, source_count)
        samples = np.concatenate(list(separator.iter_samples(None)), axis=1)
    return replace(recording, samples=samples, microphones=(), source_microphones=(), notes=separator.notes)


def write_separated_sources(
    source: Recording | Take,
    output_directory: str | os.PathLike[str],
    source_count: int = 2,
    *,
    channels: Sequence[int] | None = None,
    array: MicrophoneArray | str | None = None,
    progress: ProgressCallback | None = None,
) -> SeparationOutput:
    """Write source_1.wav, source_2.wav and so on, in bounded memory. No file is overwritten.

    Parameters
    ----------
    source : Recording or Take
    output_directory : path-like
    source_count : int
    channels : sequence of int, optional
        Microphone numbers to use.
    array : MicrophoneArray or str, optional
        Selects its raw microphones. Its positions are not used.
    progress : callable, optional
        Called with the number of completed frames and the total.

    Returns
    -------
    SeparationOutput
    """
    _check_source_count(source_count)
    geometry = None if array is None else MicrophoneArray.load(array)
    paths = tuple(Path(output_directory, f"source_{index + 1}.wav") for index in range(source_count))
    with ExitStack() as stack:
        stack.enter_context(convert_memory_error(source.name))
        excerpt = stack.enter_context(open_excerpt(source, channels, geometry))
        stack.enter_context(OutputDirectory(output_directory).lock()).check_replaceable(*paths)
        separator = _Separator(excerpt, source_count)
        writers = [stack.enter_context(open_audio_writer(path, excerpt.rate)) for path in paths]
        for block in separator.iter_samples(progress):
            for append_block, samples in zip(writers, block, strict=True):
                append_block(samples[None])
    return SeparationOutput(paths, separator.notes)


class _Separator:
    """The STFT, the channels and the taps for one recording."""

    def __init__(self, excerpt: AudioExcerpt, source_count: int) -> None:
        if excerpt.duration < MIN_DURATION:
            raise InputError(
                f"{excerpt.name}: lasts {excerpt.duration:.2f} s; separation needs at least {MIN_DURATION} s"
            )
        hop_length = scipy.fft.next_fast_len(round(_HOP_SECONDS * excerpt.rate), real=True)
        self._stft = stft = BlockStft(excerpt, _HOPS_PER_WINDOW * hop_length, hop_length)
        self._source_count = source_count
        self._channels, self.notes = _select_channels(excerpt, source_count)
        tap_count = stft.frame_count // (_FRAMES_PER_COEFFICIENT * len(self._channels))
        self._lags = _LAGS[: max(0, tap_count - 1)]
        self._max_frame_count = _MAX_VALUE_COUNT // (len(self._channels) * len(stft.frequencies))
        first_bin, stop_bin = np.searchsorted(stft.frequencies[:-1], _SUBSET_BAND)
        self._subset = np.linspace(first_bin, stop_bin, _SUBSET_BIN_COUNT, endpoint=False).astype(int)

    def iter_samples(self, progress: ProgressCallback | None) -> Iterator[Array]:
        """Yield consecutive samples, shaped (sources, samples)."""
        return self._stft.synthesize_blocks(self._iter_spectra(progress))

    def _iter_spectra(self, progress: ProgressCallback | None) -> Iterator[Array]:
        """Yield consecutive frames, shaped (sources, frames, bins)."""
        frame_count = self._stft.frame_count
        if frame_count <= min(_MAX_SINGLE_BLOCK_FRAME_COUNT, self._max_frame_count):
            yield self._separate_block(self._read_spectra(slice(None)), None)[0]
            return
        prior = self._separate_block(self._sample_spectra(), None)[1]
        block_count = -(-frame_count // min(_BLOCK_FRAME_COUNT, self._max_frame_count // 2))
        for start, stop in pairwise(np.linspace(0, frame_count, block_count + 1).astype(int).tolist()):
            lead = min(start, max(_LAGS))
            yield self._separate_block(self._read_spectra(slice(start - lead, stop)), prior)[0][:, lead:]
            if progress:
                progress(stop, frame_count)

    def _read_spectra(self, frames: slice) -> Array:
        """Return a view of shape (bins, channels, frames)."""
        return self._stft.read_spectra(frames, self._channels).transpose(2, 0, 1)

    def _sample_spectra(self) -> Array:
        """Return evenly spaced segments of the whole recording, concatenated."""
        frame_count = self._stft.frame_count
        length = min(frame_count, _MAX_SAMPLED_FRAME_COUNT, self._max_frame_count) // _SAMPLED_SEGMENT_COUNT
        shape = len(self._stft.frequencies), len(self._channels), _SAMPLED_SEGMENT_COUNT, length
        spectra = np.empty(shape, np.complex64)
        for index, start in enumerate(np.linspace(0, frame_count - length, shape[2]).astype(int).tolist()):
            spectra[:, :, index] = self._read_spectra(slice(start, start + length))
        return spectra.reshape(*shape[:2], -1)

    def _separate_block(self, spectra: Array, prior: DemixingModel | None) -> tuple[Array, DemixingModel]:
        """Return the sources at the first channel, shaped (sources, frames, bins), and the fitted model."""
        bin_count, channel_count, frame_count = spectra.shape
        if prior is None:
            shared = _estimate_variances(spectra[self._subset], self._lags[:1], self._source_count)
        else:
            demixer = Demixer(spectra[self._subset], self._lags, prior.select_bins(self._subset))
            for _ in range(_ADAPTATION_ITERATION_COUNT):
                demixer.update_filters(demixer.compute_variances())
            shared = demixer.compute_variances()
        sources, models = np.empty((self._source_count, frame_count, bin_count), np.complex64), []
        band_width = max(8, _VALUES_PER_BAND // (channel_count * frame_count))
        for start in range(0, bin_count, band_width):
            bins = slice(start, start + band_width)
            demixer = Demixer(spectra[bins], self._lags, prior and prior.select_bins(bins))
            demixer.update_filters(shared)
            # The shared term keeps the sources in the same order in all bins.
            local = uniform_filter1d(compute_power(demixer.compute_outputs()), 3, axis=0).swapaxes(0, 1)
            demixer.update_filters(local + _SHARED_VARIANCE_WEIGHT * (shared[:, None] - local))
            gains = demixer.compute_mixing_matrices()[:, 0, :, None].astype(np.complex64)
            sources[..., bins] = (gains * demixer.compute_outputs()).transpose(1, 2, 0)
            models.append(demixer.model)
        filters, covariances = [model.filters for model in models], [model.covariances for model in models]
        return sources, DemixingModel(np.concatenate(filters), np.concatenate(covariances, axis=1))


def _check_source_count(source_count: int) -> None:
    """Raise ChoiceError if `source_count` is out of range."""
    if not 1 <= source_count <= MAX_USED_CHANNEL_COUNT:
        raise ChoiceError(f"source_count must be from 1 to {MAX_USED_CHANNEL_COUNT}, got {source_count}")


def _select_channels(excerpt: AudioExcerpt, source_count: int) -> tuple[list[int], tuple[str, ...]]:
    """Return evenly spaced indices of the channels that have a signal, and the notes."""
    powers = sum(block.var(axis=1, dtype=float) for block in excerpt.iter_blocks(excerpt.rate))
    indices = np.flatnonzero(powers > _MIN_RELATIVE_CHANNEL_POWER * np.median(powers))
    if len(indices) < (min_count := max(2, source_count)):
        raise InputError(
            f"{excerpt.name}: has {len(indices)} channel(s) with a signal; "
            f"separating {source_count} source(s) needs at least {min_count}"
        )
    count = min(len(indices), MAX_USED_CHANNEL_COUNT)
    indices = indices[np.linspace(0, len(indices) - 1, count).round().astype(int)]
    if count == len(excerpt.microphones):
        return indices.tolist(), excerpt.notes
    numbers = ", ".join(str(excerpt.microphones[index]) for index in indices)
    note = f"{excerpt.name}: used the channels {numbers}: at most {MAX_USED_CHANNEL_COUNT}, and no silent one"
    return indices.tolist(), (*excerpt.notes, note)


def _estimate_variances(spectra: Array, lags: Sequence[int], source_count: int) -> Array:
    """Return the variances of the strongest distinct sources, shaped (sources, frames)."""
    demixer = Demixer(spectra, lags)
    # The additional output absorbs a noise, or a source's reverberation.
    demixer.initialize_principal_filters(min(spectra.shape[1], source_count + 1))
    # The Laplace model, whose weights are the inverse amplitudes, has fewer local optima.
    for _ in range(_LAPLACE_ITERATION_COUNT):
        demixer.update_filters(np.sqrt(demixer.compute_variances()))
    for _ in range(_GAUSS_ITERATION_COUNT):
        demixer.update_filters(demixer.compute_variances())
    variances, shares = demixer.compute_variances(), demixer.compute_power_shares()
    envelopes, predictors = np.sqrt(variances), [np.ones(variances.shape[1])]
    remaining, selected = list(range(len(variances))), []
    for _ in range(source_count):
        # A constant predicts a stationary noise, and a source's delayed envelope its reverberation.
        scores = [
            shares[index] * nnls(np.transpose(predictors), envelopes[index])[1] ** 2 for index in remaining
        ]
        selected.append(remaining.pop(int(np.argmax(scores))))
        predictors += [np.roll(envelopes[selected[-1]], lag) for lag in _REVERBERATION_LAGS]
    return variances[sorted(selected, key=lambda index: -shares[index])]
