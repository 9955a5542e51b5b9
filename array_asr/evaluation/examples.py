"""Selection and detailed analysis of individual recordings from a comparison."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from array_asr.audio.recording import Recording
from array_asr.beamforming.enhance import enhance
from array_asr.core.errors import InputError
from array_asr.corpus.take import Take
from array_asr.evaluation.comparison import Comparison
from array_asr.evaluation.condition_renderer import ConditionRenderer, RenderedTake
from array_asr.evaluation.conditions import Condition
from array_asr.frontend.scan import ScanResult, scan
from array_asr.frontend.stream import Stream
from array_asr.pipeline.estimator import ArrayRecognizer
from array_asr.pipeline.preprocessing import PreparedUtterance, prepare_utterance
from array_asr.pipeline.result import Result, WarpPath

_TRAINING_TAKES_PER_WORD = 2
_MAX_WORD_COUNT = 60


@dataclass(frozen=True, eq=False)
class RecordingExample:
    """The intermediate results for one test take in one condition."""

    take: Take
    condition: Condition
    scan_result: ScanResult
    enhanced_recording: Recording
    """The output of `enhance`, for playback. No system scores it."""
    best_combiner_name: str
    scored_streams: list[Stream]
    """The input of the best system's recognizer. Empty if its combiner detects no speech."""
    system_words: dict[str, str | None]
    """The predictions by system name, in the order of the ranking."""
    channel_words: dict[str, str]
    """Each channel's prediction, by microphone number."""
    warp_path: WarpPath | None


def select_examples(comparison: Comparison, count: int = 3) -> list[RecordingExample]:
    """Select takes of distinct words: the best system's largest gain, one of its errors, and an easy take.

    Parameters
    ----------
    comparison : Comparison
    count : int
        The maximum number of examples. The three criteria are applied cyclically.

    Returns
    -------
    list of RecordingExample
    """
    errors = comparison.error_mask[..., comparison.scored_mask]
    scored_indices = np.flatnonzero(comparison.scored_mask).tolist()
    error_counts, best_system_errors = errors.sum(axis=1), errors[:, comparison.best_system_index]
    priorities = [
        np.where(best_system_errors, -1, error_counts),
        np.where(best_system_errors, 1 / (1 + error_counts), -1),
        -error_counts,
    ]
    examples: dict[str, RecordingExample] = {}
    for priority in (priorities * count)[:count]:
        for flat_index in np.argsort(-priority, axis=None, kind="stable")[:100].tolist():
            condition_index, column = divmod(flat_index, len(scored_indices))
            if (word := comparison.items[scored_indices[column]].take.word) not in examples:
                with suppress(InputError, MemoryError):  # for example, every channel is silent
                    examples[word] = inspect(comparison, scored_indices[column], condition_index)
                    break
    return list(examples.values())


def inspect(comparison: Comparison, item: int, condition: int = 0) -> RecordingExample:
    """Recompute the intermediate results for one test take.

    Parameters
    ----------
    comparison : Comparison
    item : int
        An index into `comparison.items`.
    condition : int
        An index into `comparison.experiment.conditions`.

    Returns
    -------
    RecordingExample
    """
    experiment, (fold, take, is_seen_word, _) = comparison.experiment, comparison.items[item]
    renderer = ConditionRenderer.from_condition(experiment, experiment.conditions[condition])
    rendered = renderer.render_take(take)
    recording = rendered.recording
    enhanced_recording = enhance(recording).recording
    best_system = comparison.systems[comparison.best_system_index]
    predictions = [row[item] for row in comparison.predictions[condition]]
    ranked_indices = [entry.input_index for entry in comparison.condition_rankings[condition].entries]
    channel_words = next(
        (predictions[i].channel_words for i in ranked_indices if comparison.has_channel_predictions(i)), {}
    )
    # If a system has already decoded the channels, only the reference word needs a model, for its warps.
    words = list(dict.fromkeys([take.word, *(other.word for other in fold.train if not channel_words)]))
    result = _decode_with_mate(rendered, renderer, fold.train if is_seen_word else (), words)
    return RecordingExample(
        take,
        experiment.conditions[condition],
        scan(recording),
        enhanced_recording,
        best_system.column_values["combiner"],
        _prepare_take(ArrayRecognizer(**best_system.params), rendered).streams,
        {comparison.systems[i].name: predictions[i].best for i in ranked_indices},
        channel_words or {channel.name: channel.word for channel in result.channels},
        result.warp_path,
    )


def _prepare_take(estimator: ArrayRecognizer, rendered: RenderedTake) -> PreparedUtterance:
    """Preprocess a take as a trial of `estimator` does."""
    return prepare_utterance(rendered.recording, rendered.adapt_config(estimator.config.preprocessing))


def _decode_with_mate(
    rendered: RenderedTake, renderer: ConditionRenderer, training_takes: tuple[Take, ...], words: list[str]
) -> Result:
    """Train small word HMMs for `words`, and decode each channel of `rendered` with MATE."""
    estimator, utterances = ArrayRecognizer("word-hmm", "mate", "vote"), []
    for word in words[:_MAX_WORD_COUNT]:
        for take in [take for take in training_takes if take.word == word][:_TRAINING_TAKES_PER_WORD]:
            with suppress(InputError):
                training_take = renderer.render_take(take, is_training=True)
                utterances.append((word, _prepare_take(estimator, training_take)))
    try:
        return estimator.fit_prepared(utterances).recognize_prepared(_prepare_take(estimator, rendered))
    except InputError:
        return Result("no-speech")
