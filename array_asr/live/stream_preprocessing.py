"""Reduction of a detected utterance to the streams that a recognizer scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from array_asr.audio.channel_selection import extract_raw_microphones
from array_asr.audio.recording import Recording
from array_asr.beamforming.beamformer import apply_weights
from array_asr.beamforming.late_reverberation import suppress_late_reverberation
from array_asr.beamforming.noise_tracking import estimate_talker_weights
from array_asr.combiners.auto import Auto
from array_asr.combiners.protocol import Combiner
from array_asr.core.types import Seconds
from array_asr.frontend.covariance import convert_to_split_complex
from array_asr.frontend.overload import repair_clipping, repair_overflow
from array_asr.frontend.scan import ScanResult, check_channel_health, compute_band_levels
from array_asr.frontend.spectra import compute_istft, compute_stft
from array_asr.frontend.stream import Stream, extract_streams
from array_asr.frontend.vad import detect_speech, find_speech_span
from array_asr.pipeline.config import PreprocessingConfig
from array_asr.pipeline.preprocessing import PreparedUtterance, prepare_utterance
from array_asr.streaming.detected_utterance import DetectedUtterance
from array_asr.streaming.frame_history import HOPS_PER_WINDOW

_MAX_REFERENCE_COUNT = 8
_CORE_TOLERANCE: Seconds = 0.05  # the long window spreads the novelty
_MAX_EXTENSION: Seconds = 0.25


def prepare_detected_utterance(
    utterance: DetectedUtterance, channel_indices: Sequence[int], config: PreprocessingConfig
) -> PreparedUtterance:
    """Form a beam against the stream's background in place of the combiner `auto`, or run another combiner.

    Parameters
    ----------
    utterance : DetectedUtterance
    channel_indices : sequence of int
        The channels of `utterance.recording` that its covariance refers to.
    config : PreprocessingConfig

    Returns
    -------
    PreparedUtterance
    """
    recording = utterance.recording
    is_adaptive = type(config.combiner) is Auto and not config.plain
    if is_adaptive and utterance.background:
        selected = Recording(
            recording.samples[list(channel_indices)], recording.rate, offset=recording.offset
        )
        usable = check_channel_health(selected, config.framing, plain=True).usable_channels
        if len(usable) > 1:
            beams = _compute_beams(utterance, selected, usable)
            combiner = _MeanBeamPower(utterance)
            return prepare_utterance(beams, replace(config, combiner=combiner, channels=None, array=None))
    microphones = extract_raw_microphones(recording, config.array) if config.array else recording
    return prepare_utterance(microphones, config)


def _compute_beams(utterance: DetectedUtterance, microphones: Recording, usable: list[int]) -> Recording:
    """Return the talker's signal at several microphones, without the background."""
    assert utterance.background
    rate, (covariance, window_length) = microphones.rate, utterance.background
    hop_length, bin_count = window_length // HOPS_PER_WINDOW, len(covariance)
    samples = repair_clipping(repair_overflow(microphones.samples[usable], rate)[0], rate)
    spectra = compute_stft(samples, window_length, hop_length, window_length)
    start, end = (
        (time - microphones.offset) * rate / hop_length for time in (utterance.start, utterance.end)
    )
    speech = convert_to_split_complex(spectra[:, max(0, round(start) - 1) : round(end) + 1, :bin_count])
    weights = estimate_talker_weights(speech, covariance[:, usable][:, :, usable])
    weights = weights[..., :: -(-len(usable) // _MAX_REFERENCE_COUNT)]
    beams = np.zeros((weights.shape[-1], *spectra.shape[1:]), np.complex64)
    beam_input = np.ascontiguousarray(spectra[..., :bin_count].transpose(2, 0, 1))
    beams[..., :bin_count] = apply_weights(weights, beam_input).transpose(1, 2, 0)
    outputs = np.array([compute_istft(beam, window_length, hop_length, samples.shape[1]) for beam in beams])
    # The STFT reflects the signal at its ends. That reverses the directions, so the background leaks there.
    offset = microphones.offset + hop_length / rate
    return Recording(outputs[:, hop_length:-hop_length], rate, utterance.recording.name, offset=offset)


@dataclass(eq=False)
class _MeanBeamPower(Combiner):
    """The stages of `Auto` after its beamformer."""

    utterance: DetectedUtterance

    def prepare(self, scan: ScanResult) -> list[Stream]:
        power, shift = scan.power.mean(axis=0, keepdims=True), scan.framing.shift
        speech = detect_speech(compute_band_levels(power, scan.framing)[1], shift)[0]
        times = scan.recording.offset + (np.arange(len(speech)) + 0.5) * shift
        # The level detector also finds what the beam leaves of a television, which has no spatial novelty.
        speech &= (self.utterance.start - _MAX_EXTENSION < times) & (
            times < self.utterance.end + _MAX_EXTENSION
        )
        # It expects one word, so it may omit the weaker ones of a sequence.
        if len(core := self.utterance.core_times):
            speech |= (core[0] + _CORE_TOLERANCE < times) & (times < core[-1] - _CORE_TOLERANCE)
        if (span := find_speech_span(speech)) is None:
            return []
        streams = extract_streams(power, span, scan.framing, {0: (Auto.name, None)})
        return [suppress_late_reverberation(stream) for stream in streams]
