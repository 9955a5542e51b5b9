"""Rendering of a take in one condition: loading, room simulation and microphone selection."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from array_asr.audio.channel_selection import select_microphones
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.combiners.delay_and_sum import DelayAndSum
from array_asr.combiners.output_signal import WaveformCombiner
from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.manifest import get_reference_path
from array_asr.corpus.take import Take
from array_asr.evaluation.conditions import Condition
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.reference_endpoints import ReferenceEndpointCombiner, parse_marks
from array_asr.pipeline.config import PreprocessingConfig
from array_asr.simulation.simulator import Simulator


class RenderedTake(NamedTuple):
    """A take as the systems receive it, and the ground truth that was requested."""

    recording: Recording
    endpoints: tuple[Seconds, Seconds] | None
    """The reference endpoints, if the experiment uses them."""
    reference: Recording | None
    """The clean signal."""
    is_single_microphone_scene: bool = False
    """Whether it is from a training scene with one microphone, to which no array setting applies."""

    def adapt_config(self, config: PreprocessingConfig) -> PreprocessingConfig:
        """Return a system's preprocessing for this take.

        Parameters
        ----------
        config : PreprocessingConfig

        Returns
        -------
        PreprocessingConfig
        """
        combiner = config.combiner
        if isinstance(combiner, WaveformCombiner):
            config = self.adapt_config(replace(config, combiner=combiner.combiner))
            return replace(config, combiner=replace(combiner, combiner=config.combiner))
        if self.is_single_microphone_scene:
            config = replace(config, channels=None, array=None)
            combiner = DelayAndSum() if type(combiner) is DelayAndSum else combiner
        if self.endpoints:
            combiner = ReferenceEndpointCombiner(combiner, *self.endpoints)
        return replace(config, combiner=combiner)


@dataclass(frozen=True, eq=False)
class ConditionRenderer:
    """Converts takes to the recordings that every system receives in one condition."""

    simulator: Simulator | None
    channels: tuple[int, ...] | None
    array: MicrophoneArray | None
    microphone_count: int | None
    """The value of a `microphones` sweep."""
    train_simulator: Simulator | None = None
    """Replaces `simulator` for the training takes."""
    uses_reference_endpoints: bool = False

    @classmethod
    def from_condition(cls, experiment: Experiment, condition: Condition) -> Self:
        """Construct the renderer of a condition.

        Parameters
        ----------
        experiment : Experiment
            Provides the channels, the array, the kind of endpoints and the simulator's default seed.
        condition : Condition

        Returns
        -------
        ConditionRenderer
        """
        seed = condition.sweep_values.get("seed", experiment.seed)
        simulator, train_simulator = (
            Simulator(scene, condition.impairment, seed=seed) if scene else None
            for scene in (condition.scene, condition.train_scene)
        )
        return cls(
            simulator,
            experiment.channels,
            experiment.array,
            condition.sweep_values.get("microphones"),
            train_simulator,
            experiment.endpoints == "reference",
        )

    def render_take(
        self, take: Take, *, is_training: bool = False, with_reference: bool = False
    ) -> RenderedTake:
        """Load a take, simulate the scene if there is one, and select the microphones.

        Parameters
        ----------
        take : Take
        is_training : bool
            Use the training scene, if there is one.
        with_reference : bool
            Also return the simulator's clean signal or, without a scene, that in the column `reference`.

        Returns
        -------
        RenderedTake
        """
        simulator = (is_training and self.train_simulator) or self.simulator
        if simulator is None:
            recording = select_microphones(take.load(), self.channels, self.array)
            path = get_reference_path(take.extra) if with_reference else None
            return RenderedTake(
                self._select_microphone_subset(recording),
                parse_marks(take) if self.uses_reference_endpoints else None,
                replace(take, path=path, mic_files=()).load() if path else None,
            )
        has_one_microphone = simulator is self.train_simulator and simulator.channel_count == 1
        selects_output = self.channels and len(take.load().microphones) == 1
        rendering = simulator.render(
            take, channels=None if selects_output else self.channels, reference=with_reference
        )
        channels = self.channels if selects_output and not has_one_microphone else None
        return RenderedTake(
            rendering.recording.select(channels),
            (rendering.start, rendering.end) if self.uses_reference_endpoints else None,
            rendering.reference and rendering.reference.select(channels),
            has_one_microphone,
        )

    def _select_microphone_subset(self, recording: Recording) -> Recording:
        """Select `microphone_count` channels: the farthest apart if the geometry is known, else the first."""
        numbers, count = recording.microphones, self.microphone_count
        if count is None:
            return recording
        if count > len(numbers):
            raise InputError(
                f"{recording.name}: has {len(numbers)} channels, but the sweep has microphones={count}"
            )
        if self.array and self.channels is None and len(numbers) == len(self.array):
            return recording.select([numbers[i] for i in self.array.select_farthest_microphones(count)])
        return recording.select(numbers[:count])
