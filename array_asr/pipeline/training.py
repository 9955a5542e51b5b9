"""Training of a recognizer on prepared utterances."""

import copy
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from array_asr.audio.recording import Recording
from array_asr.core.blas import limit_blas_threads
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import ProgressCallback, Seconds
from array_asr.corpus.lexicon import Lexicon
from array_asr.encoders.checkpoint import (
    DEFAULT_ENCODER,
    EncoderUnavailableError,
    load_checkpoint,
)
from array_asr.pipeline.config import get_component_name, resolve_config, select_recognizer
from array_asr.pipeline.preprocessing import PreparedUtterance, prepare_utterance
from array_asr.pipeline.speaker_verification import SpeakerVerifier, enrol_speaker
from array_asr.pipeline.take_screening import screen_saved_takes
from array_asr.pipeline.trained_model import MIN_PAUSE, TrainedModel
from array_asr.recognizers import DEFAULT_HMM_RECOGNIZER, DEFAULT_RECOGNIZER
from array_asr.recognizers.protocol import Example, Recognizer, SupportsBackgroundTraining
lazy from array_asr.recognizers.template_dtw import TemplateDtw

_PAUSE_MARGIN: Seconds = 0.2
_BACKGROUND_SEGMENT_DURATION: Seconds = 2.0
# The cause is omitted, because the note is stored in the model and the cause can contain a path.
_FALLBACK_NOTE = (
    f"using {DEFAULT_HMM_RECOGNIZER} instead of {DEFAULT_RECOGNIZER}, because the weights of "
    f"{DEFAULT_ENCODER} are unavailable; --recognizer {DEFAULT_RECOGNIZER} reports the cause"
)


@dataclass
class TrainingSet:
    """The training examples, and the statistics of their takes."""

    examples: list[Example] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    durations: dict[str, Seconds] = field(default_factory=dict)
    take_counts: Counter[str] = field(default_factory=Counter)
    pauses: list[Seconds] = field(default_factory=list)
    sample_rates: set[int] = field(default_factory=set)
    channel_count: int = 0


@limit_blas_threads()
def train_model(
    utterances: Iterable[tuple[str, PreparedUtterance]],
    background: Iterable[Recording],
    params: Mapping[str, Any],
    progress: ProgressCallback | None = None,
    speakers: Collection[str] = (),
    is_reviewed_by_name: Mapping[str, bool] | None = None,
) -> TrainedModel:
    """Fit a recognizer. Its dependencies are checked before the first utterance is requested.

    Parameters
    ----------
    utterances : iterable of (str, PreparedUtterance)
        Each take and its word.
    background : iterable of Recording
        Audio without commands, whose sounds the recognizer is trained to reject.
    params : mapping
        The estimator's parameters.
    progress : callable, optional
        Receives the completed and total steps of a recognizer that has an encoder.
    speakers : collection of str
        The speaker labels that occur in the takes, with "" for none.
    is_reviewed_by_name : mapping of str to bool, optional
        Has an entry for each utterance that `listen --save` stored. These are screened before training.

    Returns
    -------
    TrainedModel
    """
    config, selected = resolve_config(params), select_recognizer(params)
    config.check_training_dependencies()
    checkpoint, notes = None, []
    if "encoder" in config.recognizer_class.accepts and isinstance(selected, str | type):
        try:
            checkpoint = load_checkpoint(params["encoder"])
        except EncoderUnavailableError:
            if params["recognizer"] or params["encoder"] is not None:
                raise
            selected, notes = DEFAULT_HMM_RECOGNIZER, [_FALLBACK_NOTE]
            config = resolve_config({**params, "recognizer": selected})
            warnings.warn(_FALLBACK_NOTE, stacklevel=2)
    lexicon = None if params["lexicon"] is None else Lexicon.load(params["lexicon"])
    if is_reviewed_by_name:
        utterances, screening_notes = screen_saved_takes(
            list(utterances), is_reviewed_by_name, config.options.features
        )
        notes += screening_notes
    data = _collect_examples(utterances)
    features = config.options.features.limit_bandwidth(min(data.sample_rates))
    options = replace(config.options, features=features, lexicon=lexicon)
    recognizer: Recognizer
    if checkpoint:
        # A recognizer that accepts "encoder" has the signatures of TemplateDtw.
        recognizer = cast("type[TemplateDtw]", config.recognizer_class)(options, checkpoint)
        recognizer.fit(data.examples, progress)
    else:
        is_instance = not isinstance(selected, str | type)
        recognizer = copy.deepcopy(params["recognizer"]) if is_instance else config.recognizer_class(options)
        recognizer.fit(data.examples)
    if segments := list(_split_background_audio(background)):
        if not isinstance(recognizer, SupportsBackgroundTraining) or config.options.plain:
            raise ChoiceError(
                "background audio requires ensemble, encoder, word-hmm or hybrid, without --plain"
            )
        prepared = [prepare_utterance(segment, config.preprocessing) for segment in segments]
        recognizer.fit_background_models(
            [utterance.streams[0] for utterance in prepared if utterance.streams]
        )
    recognizer.use(config.options.decoder, config.words)
    pause = max(MIN_PAUSE, round(float(np.quantile(data.pauses, 0.97)) + _PAUSE_MARGIN, 2))
    verifier, speaker_notes = (
        (None, [])
        if options.plain
        else _enrol_speaker(data.examples, speakers, is_reviewed_by_name or (), recognizer)
    )
    return TrainedModel(
        recognizer,
        features,
        data.durations,
        pause,
        data.channel_count,
        [*notes, *data.notes, *recognizer.notes, *speaker_notes],
        data.skipped,
        default_recognizer=None if params["recognizer"] else get_component_name(selected),
        encoder_name=checkpoint.hub_name if checkpoint and params["encoder"] else None,
        speaker_verifier=verifier,
        take_counts=dict(data.take_counts),
    )


def _enrol_speaker(
    examples: Sequence[Example],
    speakers: Collection[str],
    saved_names: Collection[str],
    recognizer: Recognizer,
) -> tuple[SpeakerVerifier | None, list[str]]:
    """Call `enrol_speaker`, but exclude the saved takes from the test for several voices."""
    # Takes from other days differ from the enrolment more than that test allows.
    enrolment = [example for example in examples if example.stream.recording_name not in saved_names]
    verifier, notes = enrol_speaker(enrolment or examples, speakers, recognizer)
    if verifier and saved_names:
        verifier = SpeakerVerifier.from_examples(examples, verifier.embedder)
    return verifier, notes


def _collect_examples(utterances: Iterable[tuple[str, PreparedUtterance]]) -> TrainingSet:
    """Return one example for each stream, skipping takes without speech."""
    data = TrainingSet()
    for index, (word, utterance) in enumerate(utterances):
        data.notes += utterance.notes
        if utterance.start is None or utterance.end is None:
            data.skipped.append(
                f"{utterance.name}: looks empty, with no speech for {word!r}; record it again"
            )
            continue
        data.examples += [
            Example(word, index, replace(stream, recording_name=utterance.name))
            for stream in utterance.streams
        ]
        data.durations[word] = max(data.durations.get(word, 0.0), utterance.end - utterance.start)
        data.take_counts[word] += 1
        data.channel_count = max(data.channel_count, utterance.channel_count)
        data.pauses.append(utterance.longest_pause)
        data.sample_rates.add(utterance.rate)
    if not data.pauses:
        raise InputError("\n".join(["no take contains speech", *data.skipped[:5]]))
    return data


def _split_background_audio(recordings: Iterable[Recording]) -> Iterator[Recording]:
    """Yield segments about as long as a take, in which the detector may find a word-like sound."""
    for recording in recordings:
        segment_count = max(1, round(recording.duration / _BACKGROUND_SEGMENT_DURATION))
        for samples in np.array_split(recording.samples, segment_count, axis=1):
            yield replace(recording, samples=samples)
