"""Trials, which train and test one system on one fold, and the preprocessing cache that they share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from array_asr.core.errors import ChoiceError, InputError, convert_memory_error
from array_asr.core.types import Seconds
from array_asr.corpus.splits import Fold
from array_asr.corpus.take import Take
from array_asr.evaluation.condition_renderer import ConditionRenderer
from array_asr.frontend.scan import scan
from array_asr.frontend.waveform_stream import WaveformStream
from array_asr.pipeline.config import PipelineConfig, PreprocessingConfig
from array_asr.pipeline.decision import decide_word, rank_streams
from array_asr.pipeline.estimator import ArrayRecognizer
from array_asr.pipeline.preprocessing import PreparedUtterance, prepare_utterance
from array_asr.pipeline.result import Result
from array_asr.pipeline.trained_model import TrainedModel
from array_asr.plugins.discovery import PluginError

MAX_CACHE_BYTES = 800_000_000
"""The limit per process on cached utterances. An utterance that does not fit is recomputed on each use."""

type _TimedUtterance = tuple[PreparedUtterance, Seconds]


class Prediction(NamedTuple):
    """One system's result for one test take."""

    status: str
    best: str | None
    confidence: float
    elapsed_seconds: Seconds
    """From samples in memory to the word."""
    channel_words: dict[str, str]
    """The top candidate of each decoded channel, by microphone number."""


class TrialResult(NamedTuple):
    """The predictions and diagnostics of one trial."""

    predictions: list[Prediction]
    take_errors: dict[int, str]
    """The error message of each unusable take, by its index in `fold.train + fold.test`."""
    no_speech_indices: list[int]
    """The indices of the training takes in which no speech was detected."""
    notes: list[str]
    supports_unseen_words: bool = False
    microphone_count: int = 0
    training_error: str = ""
    """Empty unless training, or a plug-in at any stage, failed."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One system's parameters and one fold."""

    key: str
    """A digest of all inputs, which identifies the result in the journal."""
    model_key: str
    """Equal for trials that differ only in how they merge the scores of the same streams."""
    fold: Fold
    params: dict[str, Any]
    preprocessing: PreprocessingConfig
    """Resolved from `params` by the caller, because a cache key can contain an address in that process."""
    vocabulary: Sequence[str] | None


@dataclass(frozen=True, eq=False)
class TrialBatch:
    """Trials that share rendered takes."""

    renderer: ConditionRenderer
    trials: Sequence[Trial]

    def group_by_preprocessing(self) -> dict[str, list[list[Trial]]]:
        """Group the trials that can share prepared utterances, and within them those that share a model.

        Returns
        -------
        dict of str to list of list of Trial
            Keyed by `PreprocessingConfig.cache_key`.
        """
        groups: dict[str, dict[str, list[Trial]]] = {}
        for trial in self.trials:
            groups.setdefault(trial.preprocessing.cache_key, {}).setdefault(trial.model_key, []).append(trial)
        return {cache_key: list(group.values()) for cache_key, group in groups.items()}

    def run_trials(self) -> Iterator[tuple[str, TrialResult]]:
        """Run the trials, one preprocessing group at a time.

        Yields
        ------
        key : str
        result : TrialResult
        """
        groups = self.group_by_preprocessing()
        cache = _PreprocessingCache(
            self.renderer, {trial.preprocessing.cache_key: trial.preprocessing for trial in self.trials}
        )
        for cache_key, group in groups.items():
            for trials in group:
                yield from zip((trial.key for trial in trials), _run_model_trials(trials, cache), strict=True)
            cache.evict_utterances(cache_key)

    def collect_results(self) -> list[tuple[str, TrialResult]]:
        """Run the trials eagerly, as a worker process must.

        Returns
        -------
        list of (str, TrialResult)
        """
        return list(self.run_trials())


class _PreprocessingCache:
    """Renders and scans a take once, and prepares it for all remaining configurations that fit in memory."""

    def __init__(self, renderer: ConditionRenderer, configs: dict[str, PreprocessingConfig]) -> None:
        self._renderer, self._configs = renderer, configs
        self._utterances: dict[str, dict[tuple[Take, bool], _TimedUtterance]] = {key: {} for key in configs}
        self._byte_counts = Counter[str]()

    def get_utterance(self, take: Take, cache_key: str, *, is_training: bool = False) -> _TimedUtterance:
        """Return the prepared utterance, and the seconds spent on scanning and preparing it."""
        take_key = take, is_training and self._renderer.train_simulator is not None
        if take_key in self._utterances[cache_key]:
            return self._utterances[cache_key][take_key]
        rendered = self._renderer.render_take(take, is_training=is_training)
        scan_start_time = perf_counter()
        scan_result = scan(rendered.recording, plain=self._configs[cache_key].plain)
        scan_seconds = perf_counter() - scan_start_time

        def prepare_and_store(key: str) -> _TimedUtterance:
            start_time = perf_counter()
            utterance = prepare_utterance(scan_result, rendered.adapt_config(self._configs[key]))
            entry = utterance, scan_seconds + perf_counter() - start_time
            if self._byte_counts.total() < MAX_CACHE_BYTES:
                self._utterances[key][take_key] = entry
                self._byte_counts[key] += sum(
                    stream.power.nbytes + (stream.samples.nbytes if isinstance(stream, WaveformStream) else 0)
                    for stream in utterance.streams
                )
            return entry

        requested_entry = prepare_and_store(cache_key)
        for other_key, utterances in self._utterances.items():
            # A quarter of the capacity is reserved for the current configuration.
            reserved_bytes = max(0, MAX_CACHE_BYTES / 4 - self._byte_counts[cache_key])
            if take_key not in utterances and MAX_CACHE_BYTES - self._byte_counts.total() > reserved_bytes:
                with suppress(InputError, ChoiceError):  # it recurs in that configuration's own trials
                    prepare_and_store(other_key)
        return requested_entry

    def evict_utterances(self, cache_key: str) -> None:
        """Release the utterances of a configuration whose trials are complete."""
        del self._utterances[cache_key], self._byte_counts[cache_key]


def _run_model_trials(trials: Sequence[Trial], cache: _PreprocessingCache) -> list[TrialResult]:
    """Train the model that `trials` share, and predict the test takes of each, recording unusable takes."""
    trial = trials[0]
    fold, cache_key, estimator = trial.fold, trial.preprocessing.cache_key, ArrayRecognizer(**trial.params)
    # Rejecting the voices of a fold's other speakers would hide how well their words are recognised.
    if len({take.speaker for take in (*fold.train, *fold.test)}) > 1:
        estimator.set_params(any_speaker=True)
    take_errors: dict[int, str] = {}
    no_speech_indices: list[int] = []

    def iter_training_utterances() -> Iterator[tuple[str, PreparedUtterance]]:
        for index, take in enumerate(fold.train):
            try:
                with convert_memory_error(take.name):
                    utterance, _ = cache.get_utterance(take, cache_key, is_training=True)
            except PluginError:
                raise  # the system is at fault, so the take remains available to the others
            except InputError as error:
                take_errors[index] = str(error)
                continue
            if not utterance.streams:
                no_speech_indices.append(index)
            yield take.word, utterance

    try:
        with convert_memory_error("the training set"):
            estimator.fit_prepared(iter_training_utterances())
        supports_unseen_words = _set_vocabulary(estimator, trial.vocabulary)
    except (InputError, ChoiceError) as error:
        message = "no training take could be used" if len(take_errors) == len(fold.train) else str(error)
        return [TrialResult([], take_errors, no_speech_indices, [], training_error=message)] * len(trials)
    configs = [estimator.set_params(combiner=trial.params["combiner"]).config for trial in trials]
    predictions, note_counts = [list[Prediction]() for _ in trials], [Counter[str]() for _ in trials]
    notes, microphone_count = list(estimator.notes_), estimator.model_.channel_count
    for index, take in enumerate(fold.test, len(fold.train)):
        try:
            with convert_memory_error(take.name):
                utterance, seconds = cache.get_utterance(take, cache_key)
                results = list(_iter_timed_results(utterance, estimator.model_, configs))
        except PluginError as error:
            failure = TrialResult([], take_errors, no_speech_indices, [], training_error=str(error))
            return [failure] * len(trials)
        except InputError as error:
            take_errors[index] = str(error)
            for row in predictions:
                row.append(Prediction("error", None, 0.0, 0.0, {}))
            continue
        microphone_count = max(microphone_count, utterance.channel_count)
        notes += utterance.notes
        for row, counts, (result, result_seconds) in zip(predictions, note_counts, results, strict=True):
            counts.update(note for note in result.notes if note not in utterance.notes)
            words = {c.name: c.word for c in result.channels if c.channel is not None}
            row.append(
                Prediction(result.status, result.best, result.confidence, seconds + result_seconds, words)
            )
    return [
        TrialResult(
            row,
            take_errors,
            no_speech_indices,
            notes + [f"in {count} of {len(row)} test takes, {note}" for note, count in counts.items()],
            supports_unseen_words,
            microphone_count,
        )
        for row, counts in zip(predictions, note_counts, strict=True)
    ]


def _iter_timed_results(
    utterance: PreparedUtterance, model: TrainedModel, configs: Sequence[PipelineConfig]
) -> Iterator[tuple[Result, Seconds]]:
    """Yield the result of each configuration, and the time that it would take on its own."""
    start_time = perf_counter()
    rankings = rank_streams(utterance, model, 1)
    ranking_seconds = perf_counter() - start_time
    for config in configs:
        start_time = perf_counter()
        result = decide_word(utterance, rankings, model, config)
        yield result, ranking_seconds + perf_counter() - start_time


def _set_vocabulary(estimator: ArrayRecognizer, vocabulary: Sequence[str] | None) -> bool:
    """Activate `vocabulary` and return True, or else activate its trained words and return False."""
    if vocabulary is None:
        return False
    trained_words = set(estimator.words_)
    try:
        estimator.set_params(words=list(vocabulary))
    except ChoiceError:
        if not (supported_words := [word for word in vocabulary if word in trained_words]):
            raise
        estimator.set_params(words=supported_words)
        return False
    return True
