"""Rendering a take in a scene."""

import hashlib
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import scipy.fft

from array_asr.audio.limits import check_take_duration
from array_asr.audio.recording import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Seconds
from array_asr.corpus.corpus import Take
from array_asr.simulation.diffuse import SAMPLE_RATE, DiffuseField, select_fft_size
from array_asr.simulation.dry import find_word_span
from array_asr.simulation.faults import FAULT_INJECTORS, FaultContext
from array_asr.simulation.impairment import Impairment
from array_asr.simulation.noise import NoiseSource, compute_rms
from array_asr.simulation.room import (
    UNIT_IMPULSE,
    ImpulseResponse,
    Point,
    measure_rt60,
    read_impulse_response,
    simulate_room_responses,
)
from array_asr.simulation.scene import Noise, Scene

SPEECH_RMS = 0.05
MAX_PEAK = 0.9


@dataclass(frozen=True)
class GroundTruth:
    """What is known about a rendered take."""

    start: Seconds
    """Arrival time of the word's direct sound at the array."""
    end: Seconds
    """End time of the direct sound, excluding reverberation."""
    position_index: int
    """Index into the scene's talkers or responses."""
    faults: dict[int, str]
    """The fault kind of each faulty microphone, keyed by its 1-based number."""
    source_fingerprint: str
    """A hash of the source samples, equal in all renderings of the take."""
    time_shift: Seconds | None
    """The difference between a time in the rendering and in the source file; None with an impairment."""


@dataclass(frozen=True)
class Rendering(GroundTruth):
    """A simulated recording and its ground truth."""

    recording: Recording
    reference: Recording | None = None
    """On request, the early image at each microphone of `recording`, with the same timing and gain: the
    direct sound and the next 50 ms of reflections, without noise or faults."""


@dataclass(frozen=True, eq=False)
class DryTake:
    """A take after the impairment and before the room."""

    source: Recording
    samples: Array
    """Shaped (samples,), at `SAMPLE_RATE`."""
    word_start: int
    word_end: int
    position_index: int
    fingerprint: str
    rngs: list[np.random.Generator]
    """The random streams of the timing, the faults and the noises."""


class Simulator:
    """Computes a scene's impulse responses once, and renders takes with them. Instances can be pickled.

    Random streams are seeded from `seed` and the take's samples and labels, separately for the impairment,
    the talker position, each noise and the faults. Scenes that differ in one setting therefore share all
    other random values.

    Parameters
    ----------
    scene : path-like or Scene
        A shipped name, a TOML file or an instance.
    impairment : path-like, Impairment or None
        A shipped name, a TOML file or an instance.
    seed : int
    """

    def __init__(
        self,
        scene: str | os.PathLike[str] | Scene = "desk",
        impairment: str | os.PathLike[str] | Impairment | None = None,
        *,
        seed: int = 0,
    ) -> None:
        self.scene = scene = Scene.load(scene)
        self.impairment = None if impairment is None else Impairment.load(impairment)
        self.seed = seed
        self._room_responses = self._simulate_room()
        simulated = [self._room_responses[position] for position in scene.talkers]
        self.responses = simulated or list(map(read_impulse_response, scene.responses)) or [UNIT_IMPULSE]
        self.channel_count = len(scene.array or self.responses[0].taps)
        for path, response in zip(scene.responses, self.responses, strict=False):
            self._check_channel_count(path, response)
        self.output_indices = scene.select_microphone_indices(self.channel_count)
        if len(self.output_indices) > self.channel_count:
            raise InputError(
                f"{scene.name}: microphones must be at most {self.channel_count}, got {scene.microphones}"
            )
        if scene.faults >= self.channel_count:
            raise InputError(
                f"{scene.name}: faults must be less than the microphone count {self.channel_count}, "
                f"got {scene.faults}"
            )
        noises = () if scene.snr == math.inf else scene.noises or (Noise("sensor"),)
        self.noises = [
            NoiseSource.from_noise(noise, self.channel_count, self._get_spatial_model(noise))
            for noise in noises
        ]
        gains_db = scene.gain_mismatch * np.random.default_rng(seed).standard_normal((self.channel_count, 1))
        self.gains = (10 ** (gains_db / 20)).astype(np.float32)

    def _simulate_room(self) -> dict[Point, ImpulseResponse]:
        """Return the simulated response of each talker and noise position; empty without a room."""
        scene = self.scene
        if scene.room is None:
            return {}
        sources = [*scene.talkers, *(noise.position for noise in scene.noises if noise.position)]
        try:
            responses = simulate_room_responses(
                scene.room, scene.rt60 or 0, sources, scene.all_microphone_positions
            )
        except InputError as error:
            raise InputError(f"{scene.name}: {error}") from error
        return dict(zip(sources, responses, strict=True))

    def _check_channel_count(self, path: os.PathLike[str], response: ImpulseResponse) -> ImpulseResponse:
        """Return `response`; raise InputError if its channel count differs from the scene's."""
        if len(response.taps) != self.channel_count:
            raise InputError(
                f"{path}: has {len(response.taps)} channels, and the scene has {self.channel_count}"
            )
        return response

    def _get_spatial_model(self, noise: Noise) -> ImpulseResponse | DiffuseField | None:
        """Return the transfer from `noise` to the microphones; None for spatially white noise."""
        if noise.position:
            return self._room_responses[noise.position]
        if noise.response:
            return self._check_channel_count(noise.response, read_impulse_response(noise.response))
        return DiffuseField(self.scene.all_microphone_positions) if noise.kind == "diffuse" else None

    @property
    def measured_rt60(self) -> Seconds | None:
        """The mean T30 of the talker responses, in seconds; None without reflections."""
        if not (self.scene.rt60 or self.scene.responses):
            return None
        return float(np.mean([measure_rt60(response.taps).mean() for response in self.responses]))

    def __str__(self) -> str:
        rt60, snr = self.measured_rt60, self.scene.snr
        parts = (
            f"scene {self.scene.name}",
            f"{len(self.output_indices)} microphone{'s' * (len(self.output_indices) > 1)}",
            f"measured RT60 {rt60:.2f} s" if rt60 else "no reverberation",
            f"SNR {snr:g} dB" if self.noises else "no noise",
            self.impairment.label if self.impairment else "",
        )
        return ", ".join(filter(None, parts))

    def render(
        self, take: Take | Recording, *, channels: tuple[int, ...] | None = None, reference: bool = False
    ) -> Rendering:
        """Render a mono take in the scene.

        Parameters
        ----------
        take : Take or Recording
        channels : tuple of int or None
            The microphone number to read from a multichannel take.
        reference : bool
            Also compute `Rendering.reference`. The other fields do not depend on it.

        Returns
        -------
        Rendering
        """
        dry = self.prepare_take(take, channels=channels)
        timing_rng, fault_rng, noise_rng = dry.rngs
        response = self.responses[dry.position_index]
        margins = self.scene.margin * SAMPLE_RATE * timing_rng.uniform(0.75, 1.25, 2)
        lead, tail = margins.astype(int).tolist()
        start, end = (lead + response.direct_path_delay + index for index in (dry.word_start, dry.word_end))
        length = lead + math.ceil(response.direct_path_delay) + len(dry.samples) + tail

        def render_image(response: ImpulseResponse) -> Array:
            image = response.convolve_signal(dry.samples)[:, : length - lead]
            return np.pad(image, ((0, 0), (lead, length - lead - image.shape[1])))

        def create_recording(samples: Array) -> Recording:
            name, notes = dry.source.name, dry.source.notes
            return Recording(samples[self.output_indices], SAMPLE_RATE, name=name, notes=notes)

        samples = render_image(response)
        speech_gain = np.float32(SPEECH_RMS / compute_rms(samples[:, int(start) : math.ceil(end)]))
        samples *= speech_gain
        if self.noises:
            samples += self._generate_noise(length, noise_rng)
        samples *= self.gains
        peak_gain = np.float32(min(1, MAX_PEAK / max(samples.max(), -samples.min())))
        samples *= peak_gain
        fault_kinds = {}
        for index, kind in self.draw_faults(fault_rng):
            channel, fault_kinds[index] = samples[index], kind
            context = FaultContext(channel.std(), np.abs(channel).max(), fault_rng, fault_rng)
            samples[index] = FAULT_INJECTORS[kind](channel, context).clip(-1, 1)
        reference_gains = speech_gain * peak_gain * self.gains
        return Rendering(
            **vars(self.build_ground_truth(dry, lead, fault_kinds)),
            recording=create_recording(samples),
            reference=create_recording(reference_gains * render_image(response.early_part))
            if reference
            else None,
        )

    def prepare_take(self, take: Take | Recording, *, channels: tuple[int, ...] | None = None) -> DryTake:
        """Load a take, locate its word, apply the impairment and draw the talker position.

        Parameters
        ----------
        take, channels
            As in `render`.

        Returns
        -------
        DryTake
        """
        source = (take if isinstance(take, Recording) else take.load()).select(channels)
        labels = (take.word, take.speaker, take.take) if isinstance(take, Take) else ("", "", "")
        dry, word_start, word_end = _prepare_source(source)
        fingerprint = hashlib.sha256(source.samples[0]).hexdigest()[:16]
        impairment_rng, *rngs = self.create_rng(fingerprint, *labels).spawn(4)
        if self.impairment:
            word = self.impairment.transform_word(dry[word_start:word_end], impairment_rng)
            dry = np.concatenate([dry[:word_start], word, dry[word_end:]], dtype=np.float32)
            word_end = word_start + len(word)
        position_index = int(rngs[0].random() * len(self.responses))
        return DryTake(source, dry, word_start, word_end, position_index, fingerprint, rngs)

    def create_rng(self, *labels: str) -> np.random.Generator:
        """Create a random stream that depends only on `seed` and the labels.

        Parameters
        ----------
        *labels : str

        Returns
        -------
        numpy.random.Generator
        """
        digest = hashlib.sha256(ascii((*labels, int(self.seed))).encode()).digest()
        return np.random.default_rng(int.from_bytes(digest))

    def draw_faults(self, rng: np.random.Generator) -> Iterator[tuple[int, str]]:
        """Draw the scene's number of faulty microphones.

        Parameters
        ----------
        rng : numpy.random.Generator

        Yields
        ------
        channel_index : int
        kind : str
        """
        for index in rng.permutation(self.channel_count)[: self.scene.faults].tolist():
            yield index, str(rng.choice(self.scene.fault_kinds))

    def build_ground_truth(self, dry: DryTake, offset: int, fault_kinds: Mapping[int, str]) -> GroundTruth:
        """Describe a take at its position in a recording.

        Parameters
        ----------
        dry : DryTake
        offset : int
            The recording's sample index at which the talker emits `dry.samples[0]`.
        fault_kinds : mapping of int to str
            By channel index.

        Returns
        -------
        GroundTruth
        """
        arrival = offset + self.responses[dry.position_index].direct_path_delay
        outputs = enumerate(self.output_indices, 1)
        return GroundTruth(
            float((arrival + dry.word_start) / SAMPLE_RATE),
            float((arrival + dry.word_end) / SAMPLE_RATE),
            dry.position_index,
            {number: fault_kinds[index] for number, index in outputs if index in fault_kinds},
            dry.fingerprint,
            None if self.impairment else float(arrival / SAMPLE_RATE - dry.source.offset),
        )

    def _generate_noise(self, length: int, rng: np.random.Generator) -> Array:
        """Return the sum of all noises at the scene's SNR, shaped (microphones, length)."""
        # Circular convolution wraps the end of a recorded noise into its start, so the start is discarded.
        response_lengths = [
            source.spatial_model.taps.shape[1]
            for source in self.noises
            if source.source_samples is not None and isinstance(source.spatial_model, ImpulseResponse)
        ]
        fft_size = select_fft_size(length + max(response_lengths, default=0))
        pairs = zip(self.noises, rng.spawn(len(self.noises)), strict=True)
        spectrum = sum(source.generate_spectrum(fft_size, source_rng) for source, source_rng in pairs)
        noise = scipy.fft.irfft(spectrum)[:, -length:]
        return noise * np.float32(SPEECH_RMS * 10 ** (-self.scene.snr / 20) / compute_rms(noise))


def _prepare_source(source: Recording) -> tuple[Array, int, int]:
    """Return the peak-normalized mono samples at `SAMPLE_RATE`, and the word's start and end indices."""
    check_take_duration(source.name, source.duration)
    if (source.samples != source.samples[0]).any():
        raise InputError(
            f"{source.name}: has {len(source.samples)} channels, and simulation starts from mono; "
            "select one, as with --channels 1"
        )
    if not np.ptp(source.samples):
        raise InputError(f"{source.name}: is silent, so there is no word to simulate")
    dry = source.samples[0] - np.median(source.samples[0])
    dry /= np.abs(dry).max()
    # Resampling causes pre-ringing at a sharp onset, so the span is measured at the input rate.
    word_start, word_end = (edge * SAMPLE_RATE / source.rate for edge in find_word_span(dry, source.rate))
    padded = np.pad(dry, (0, source.rate // SAMPLE_RATE + 1))
    dry = resample_audio(padded, source.rate, SAMPLE_RATE).astype(np.float32)
    return dry, int(word_start), math.ceil(word_end)
