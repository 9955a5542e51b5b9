"""Removal of the saved takes whose audio shows that training on them would do harm."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from array_asr.core.messages import format_truncated_list
from array_asr.dtw.alignment import WeightedSequence, compute_dtw_distance, normalize_rows
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm.decoders import get_decoder
from array_asr.pipeline.preprocessing import PreparedUtterance
from array_asr.recognizers.protocol import Example, Options
from array_asr.recognizers.robust_word_hmm import RobustWordHmm
from array_asr.recognizers.superframes import FeatureTrack

type LabelledUtterance = tuple[str, PreparedUtterance]

# Copies of one utterance are about 0.005 apart, and repetitions of a word about 0.07.
_MAX_DUPLICATE_DISTANCE = 0.02
# The log odds of another word against the label. About 1% of correct labels exceed each limit.
_MAX_UNREVIEWED_LOG_ODDS, _MAX_REVIEWED_LOG_ODDS = 3.5, 7.0


def screen_saved_takes(
    utterances: Sequence[LabelledUtterance],
    is_reviewed_by_name: Mapping[str, bool],
    features: FeatureSettings,
) -> tuple[list[LabelledUtterance], list[str]]:
    """Remove the saved takes that have no speech, repeat another take's audio, or seem mislabelled.

    Parameters
    ----------
    utterances : sequence of (str, PreparedUtterance)
        Each take and its word.
    is_reviewed_by_name : mapping of str to bool
        Has an entry for each saved take. Other takes are never removed.
    features : FeatureSettings
        Only the framing applies.

    Returns
    -------
    utterances : list of (str, PreparedUtterance)
        In the given order.
    notes : list of str
    """
    speech = {index: pair for index, pair in enumerate(utterances) if pair[1].streams}
    saved = {
        index for index, (_, utterance) in enumerate(utterances) if utterance.name in is_reviewed_by_name
    }
    reviewed = {index for index in saved if is_reviewed_by_name[utterances[index][1].name]}
    settings, decoder, _ = RobustWordHmm.defaults(False)
    settings = replace(settings, window=features.window, shift=features.shift)
    settings = settings.limit_bandwidth(min((utterance.rate for _, utterance in utterances), default=16_000))
    examples = [
        Example(
            word, index, replace(max(item.streams, key=lambda one: one.quality), recording_name=str(index))
        )
        for index, (word, item) in speech.items()
    ]
    duplicates = _find_duplicates(examples, saved, reviewed, settings)
    examples = [example for example in examples if example.take not in duplicates]
    options = Options(settings, get_decoder(decoder) if decoder else None)
    mislabelled = _find_mislabelled(examples, saved, reviewed, options) if saved & speech.keys() else {}

    def format_names(indices: set[int]) -> str:
        return format_truncated_list([utterances[index][1].name for index in sorted(indices)], 3)

    causes = {
        "contain no speech": saved - speech.keys(),
        "repeat the audio of another take": duplicates,
        "are unreviewed and sound like another word": mislabelled.keys() - reviewed,
    }
    notes = [
        f"left out {len(indices)} saved take(s) that {cause}: {format_names(indices)}"
        for cause, indices in causes.items()
        if indices
    ]
    notes += [
        f"{utterances[index][1].name}: left out; it is reviewed as {utterances[index][0]!r}, "
        f"but sounds like {word!r}"
        for index, word in mislabelled.items()
        if index in reviewed
    ]
    removed = set(mislabelled).union(*causes.values())
    return [pair for index, pair in enumerate(utterances) if index not in removed], notes


def _find_duplicates(
    examples: Sequence[Example], saved: set[int], reviewed: set[int], settings: FeatureSettings
) -> set[int]:
    """Return the saved takes that copy an earlier or more trusted take, as two listeners in a room do."""
    # A copy would confirm its own label, and make the word's variation seem small, which lowers confidences.
    retained: dict[str, list[WeightedSequence]] = defaultdict(list)
    duplicates = set()
    for word, take, stream in sorted(examples, key=lambda one: (one.take in saved, one.take not in reviewed)):
        sequence = _extract_cepstra(stream, settings)
        if take in saved and any(
            compute_dtw_distance(sequence, other) < _MAX_DUPLICATE_DISTANCE for other in retained[word]
        ):
            duplicates.add(take)
        else:
            retained[word].append(sequence)
    return duplicates


def _extract_cepstra(stream: Stream, settings: FeatureSettings) -> WeightedSequence:
    """Return the word's MFCCs without their mean, as unit vectors."""
    shared = {name: getattr(settings, name) for name in ("window", "shift", "high")}
    settings = FeatureSettings(delta_orders=0, floor=30.0, **shared)
    frames = FeatureTrack.from_stream(stream, settings, plain=False).word_features.astype(np.float32)
    return WeightedSequence(normalize_rows(frames - frames.mean(axis=0)), np.ones(len(frames), np.float32))


def _find_mislabelled(
    examples: Sequence[Example], saved: set[int], reviewed: set[int], options: Options
) -> dict[int, str]:
    """Return the saved takes that cross-validation assigns to another word, and that word."""
    hmm = RobustWordHmm(options)
    hmm.fit(examples)
    mislabelled = {}
    for _, take, stream in examples:
        word, log_odds = hmm.held_out_competitors.get(stream.recording_name, ("", 0.0))
        if take in saved and log_odds > (
            _MAX_REVIEWED_LOG_ODDS if take in reviewed else _MAX_UNREVIEWED_LOG_ODDS
        ):
            mislabelled[take] = word
    # If every take of a word fails, none is shown to be the wrong one.
    supported_words = {word for word, take, _ in examples if take not in mislabelled}
    return {
        take: mislabelled[take]
        for word, take, _ in examples
        if take in mislabelled and word in supported_words
    }
