"""Rendering takes at random intervals over uninterrupted noise, in blocks."""

import math
from collections.abc import Callable

import numpy as np

from array_asr.core.types import Array, Seconds
from array_asr.simulation.diffuse import SAMPLE_RATE
from array_asr.simulation.faults import FAULT_INJECTORS, FaultContext
from array_asr.simulation.noise import compute_rms
from array_asr.simulation.simulator import MAX_PEAK, SPEECH_RMS, DryTake, GroundTruth, Simulator

# A whole number of seconds has whole periods of 50 and 60 Hz, so hum is continuous across blocks.
_BLOCK_LENGTH = 4 * SAMPLE_RATE
_INTERVAL_RANGE: tuple[Seconds, Seconds] = (1.5, 3.5)
_LEAD_SECONDS: Seconds = 2.0
_TAIL_SECONDS: Seconds = 3.0
_CONTEXT_LENGTH = SAMPLE_RATE // 4
"""Samples of the source that are kept on each side of the word, for sounds below its endpoint threshold."""
_HEADROOM = 12
"""The ratio of peak to RMS that does not clip."""
_TYPICAL_CREST_FACTOR = 6

type BlockWriter = Callable[[Array], None]


class StreamRenderer:
    """Renders one continuous recording. The gain and the faulty microphones are constant throughout.

    Parameters
    ----------
    simulator : Simulator
    rng : numpy.random.Generator
    write_mixture : callable
        Receives consecutive blocks of shape (microphones, samples), which can exceed full scale.
    write_reference : callable or None
        Receives the same blocks of the early image; see `Rendering.reference`.
    """

    def __init__(
        self,
        simulator: Simulator,
        rng: np.random.Generator,
        write_mixture: BlockWriter,
        write_reference: BlockWriter | None = None,
    ) -> None:
        self._simulator, self._write_mixture, self._write_reference = (
            simulator,
            write_mixture,
            write_reference,
        )
        self._timing_rng, self._fault_rng, *noise_rngs = rng.spawn(2 + len(simulator.noises))
        noise_rms = SPEECH_RMS * 10 ** (-simulator.scene.snr / 20)
        weights = [10 ** (source.noise.level / 20) for source in simulator.noises]
        self._noises = [
            (noise_rms * weight / math.hypot(*weights), source.iter_blocks(_BLOCK_LENGTH, noise_rng))
            for source, weight, noise_rng in zip(simulator.noises, weights, noise_rngs, strict=True)
        ]
        self._mixture_rms = math.hypot(SPEECH_RMS, noise_rms)
        expected_peak = _HEADROOM * self._mixture_rms * float(simulator.gains.max())
        self._gains = simulator.gains * np.float32(min(1, MAX_PEAK / expected_peak))
        self._fault_kinds = dict(simulator.draw_faults(self._fault_rng))
        self._fault_seeds = self._fault_rng.integers(2**63, size=simulator.channel_count)
        # The reverberant and the early speech that follow the `_written_count` samples already written.
        self._pending = np.zeros((2, simulator.channel_count, 0), np.float32)
        self._written_count = 0
        self._previous_end = round(_LEAD_SECONDS * SAMPLE_RATE)

    def append_take(self, dry: DryTake) -> GroundTruth:
        """Add a take whose word starts 1.5 to 3.5 s after the end of the previous one.

        Parameters
        ----------
        dry : DryTake

        Returns
        -------
        GroundTruth
            With times from the start of the stream.
        """
        response = self._simulator.responses[dry.position_index]
        interval = round(self._timing_rng.uniform(*_INTERVAL_RANGE) * SAMPLE_RATE)
        offset = self._previous_end + interval - dry.word_start
        first_index = max(0, dry.word_start - _CONTEXT_LENGTH)
        excerpt = dry.samples[first_index : dry.word_end + _CONTEXT_LENGTH]
        while self._written_count + _BLOCK_LENGTH <= offset + first_index:
            self._write_block(_BLOCK_LENGTH)

        images = [response.convolve_signal(excerpt)]
        if self._write_reference:
            images.append(response.early_part.convolve_signal(excerpt))
        arrival = response.direct_path_delay - first_index
        word = images[0][:, int(arrival + dry.word_start) : math.ceil(arrival + dry.word_end)]
        gain, start = SPEECH_RMS / compute_rms(word), offset + first_index - self._written_count
        self._extend_pending(start + images[0].shape[1])
        for pending, image in zip(self._pending, images, strict=False):
            pending[:, start : start + image.shape[1]] += gain * image
        self._previous_end = offset + dry.word_end
        return self._simulator.build_ground_truth(dry, offset, self._fault_kinds)

    def finish_stream(self) -> None:
        """Write the remaining blocks, up to 3 s after the last word."""
        delay = max(response.direct_path_delay for response in self._simulator.responses)
        length = self._previous_end + round(delay + _TAIL_SECONDS * SAMPLE_RATE)
        while self._written_count < length:
            self._write_block(min(_BLOCK_LENGTH, length - self._written_count))

    def _extend_pending(self, length: int) -> None:
        """Append zeros to the pending speech until it has `length` samples."""
        if (missing_count := length - self._pending.shape[2]) > 0:
            self._pending = np.pad(self._pending, ((0, 0), (0, 0), (0, missing_count)))

    def _write_block(self, length: int) -> None:
        """Add the noises, gains and faults to the next `length` samples of speech, and write them."""
        self._extend_pending(length)
        (mixture, early_image), self._pending = np.split(self._pending, [length], axis=2)
        for level, blocks in self._noises:
            mixture += level * next(blocks)[:, :length]
        mixture *= self._gains
        for index, kind in self._fault_kinds.items():
            rms = self._mixture_rms * self._gains[index, 0]
            parameter_rng = np.random.default_rng(self._fault_seeds[index])
            context = FaultContext(rms, _TYPICAL_CREST_FACTOR * rms, parameter_rng, self._fault_rng)
            mixture[index] = FAULT_INJECTORS[kind](mixture[index], context)
        self._write_mixture(mixture[self._simulator.output_indices])
        if self._write_reference:
            self._write_reference((early_image * self._gains)[self._simulator.output_indices])
        self._written_count += length
