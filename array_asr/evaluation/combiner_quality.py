"""The quality of each combiner's output signal, on a sample of an experiment's test takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from array_asr.audio.channel_selection import select_microphones
from array_asr.audio.recording import Recording
from array_asr.combiners.output_signal import BeamSignal, SupportsOutputSignal, WaveformCombiner
from array_asr.combiners.plugin_combiner import PluginCombiner
from array_asr.core.blas import limit_blas_threads
from array_asr.core.errors import InputError, convert_memory_error
from array_asr.core.types import Decibels, Seconds
from array_asr.corpus.manifest import get_reference_path
from array_asr.corpus.take import Take
from array_asr.evaluation.condition_renderer import ConditionRenderer
from array_asr.evaluation.conditions import Condition
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import SystemConfig
from array_asr.frontend.scan import scan
from array_asr.metrics.signal_quality import SignalQuality, measure_signal_quality
from array_asr.parallel import map_in_order
from array_asr.pipeline.config import PreprocessingConfig

_SAMPLE_FRACTION, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 0.1, 3, 30
_SECONDS_PER_SIGNAL: Seconds = 0.04
"""An estimate of the time to compute and score one signal, used only for load balancing."""
_CHANNEL_LABELS = {"single": "first channel", "best-channel": "selected channel"}


class MeanSignalQuality(NamedTuple):
    """The mean measures of one system's signal in one condition."""

    signal: str
    """A description of the signal that was scored."""
    si_sdr: Decibels
    sdr: Decibels
    stoi: float | None
    """Like `estoi`, over the takes that have enough speech; None if there is none."""
    estoi: float | None
    take_count: int


@dataclass(frozen=True, eq=False)
class _SignalSource:
    """The computation of one combiner's output signal."""

    label: str
    config: PreprocessingConfig
    beam: BeamSignal | None = None

    @classmethod
    def from_system(cls, system: SystemConfig, config: PreprocessingConfig) -> Self | None:
        """Return the system's source, or None if its combiner has no single output signal."""
        name = system.column_values["combiner"]
        if isinstance(config.combiner, WaveformCombiner):
            config = replace(config, combiner=config.combiner.combiner)
        if isinstance(config.combiner, SupportsOutputSignal):
            return cls(f"output of {name}", config)
        if name in _CHANNEL_LABELS:
            return cls(_CHANNEL_LABELS[name], config)
        beam = BeamSignal.from_combiner_name(name, config.array, system.params["direction"])
        return cls(f"enhance {beam.method}", config, beam) if beam else None

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for sources of the same signal."""
        config = self.config
        combiner_id: object = isinstance(config.combiner, SupportsOutputSignal) and id(config.combiner)
        if isinstance(config.combiner, PluginCombiner):
            combiner_id = config.combiner.enhancer.plugin.digest
        geometry = config.array and (config.array.positions.tobytes(), config.array.microphones)
        return self.label, combiner_id, config.channels, geometry, self.beam and self.beam.direction

    def compute_signal(self, recording: Recording) -> Recording:
        """Return the mono output for `recording`."""
        combiner, array = self.config.combiner, self.config.array
        recording = select_microphones(recording, self.config.channels, array)
        if isinstance(combiner, SupportsOutputSignal):
            return combiner.compute_output_signal(recording)
        if self.beam:
            return self.beam.compute_output_signal(recording)
        index = 0
        if self.label == _CHANNEL_LABELS["best-channel"]:
            result = scan(recording)
            streams = combiner.prepare(replace(result, span=result.span or slice(0, result.power.shape[1])))
            index = streams[0].channel or 0
        return recording.select([recording.microphones[index]])


def measure_combiner_quality(
    experiment: Experiment,
    systems: Mapping[SystemConfig, PreprocessingConfig],
    takes: Sequence[Take],
    get_renderer: Callable[[Condition], ConditionRenderer],
    n_jobs: int | None = 1,
) -> tuple[dict[tuple[int, int], MeanSignalQuality], list[str]]:
    """Score each distinct signal once, in each distinct rendering of a sample of the takes.

    Parameters
    ----------
    experiment : Experiment
    systems : mapping of SystemConfig to PreprocessingConfig
        In the order of their indices, with the preprocessing that their trials used.
    takes : sequence of Take
        The usable test takes. Without a scene, only those with a `reference` are sampled.
    get_renderer : callable
        Returns the same renderer for conditions that render the same audio.
    n_jobs : int or None
        The number of workers, as in joblib.

    Returns
    -------
    qualities : dict
        By condition index and system index, where there are references and one output signal.
    notes : list of str
        On the takes that could not be scored. Each is excluded for all systems of its condition.
    """
    sources = {
        i: source
        for i, (system, config) in enumerate(systems.items())
        if (source := _SignalSource.from_system(system, config))
    }
    unique_sources = {source.key: source for source in sources.values()}
    renderers = list(map(get_renderer, experiment.conditions))
    tasks = [
        (renderer, take, unique_sources)
        for renderer in dict.fromkeys(renderers if sources else ())
        for take in _sample_takes(
            [take for take in takes if renderer.simulator or get_reference_path(take.extra)],
            experiment.signal_take_count,
        )
    ]
    seconds = _SECONDS_PER_SIGNAL * len(unique_sources)
    scores: dict[ConditionRenderer, list[dict[object, SignalQuality]]] = {}
    notes = []
    outcomes = map_in_order(_score_take, tasks, n_jobs=n_jobs, seconds_per_item=seconds) if tasks else ()
    for (renderer, *_), outcome in zip(tasks, outcomes, strict=True):
        if isinstance(outcome, str):
            notes.append(
                f"Excluded from the signal quality: {experiment.relative_names.strip_roots(outcome)}"
            )
        else:
            scores.setdefault(renderer, []).append(outcome)
    qualities = {
        (condition_index, system_index): _average_scores(source.label, [row[source.key] for row in rows])
        for condition_index, renderer in enumerate(renderers)
        if (rows := scores.get(renderer))
        for system_index, source in sources.items()
    }
    return qualities, list(dict.fromkeys(notes))


def _sample_takes(takes: Sequence[Take], count: int | None) -> list[Take]:
    """Draw `count` distinct takes, or a number that follows the size of the test set. The seed is fixed."""
    takes = list(dict.fromkeys(takes))
    if count is None:
        count = min(max(ceil(_SAMPLE_FRACTION * len(takes)), _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE)
    return [takes[index] for index in np.random.default_rng(0).permutation(len(takes))[:count]]


@limit_blas_threads()
def _score_take(
    task: tuple[ConditionRenderer, Take, dict[tuple[object, ...], _SignalSource]],
) -> dict[object, SignalQuality] | str:
    """Return the measures of each source by key, or the error message if one of them fails."""
    renderer, take, sources = task
    try:
        with convert_memory_error(take.name):
            rendered = renderer.render_take(take, with_reference=True)
            assert rendered.reference
            return {
                key: measure_signal_quality(source.compute_signal(rendered.recording), rendered.reference)
                for key, source in sources.items()
            }
    except InputError as error:
        return str(error)


def _average_scores(label: str, scores: Sequence[SignalQuality]) -> MeanSignalQuality:
    """Average each measure over the takes for which it is defined."""
    stoi = [score.stoi for score in scores if score.stoi is not None]
    estoi = [score.estoi for score in scores if score.estoi is not None]
    return MeanSignalQuality(
        label,
        fmean(score.si_sdr for score in scores),
        fmean(score.sdr for score in scores),
        fmean(stoi) if stoi else None,
        fmean(estoi) if estoi else None,
        len(scores),
    )
