"""Text-dependent speaker verification: a word is compared with the speaker's enrolment takes of that word."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from array_asr.core.types import Seconds
from array_asr.frontend.stream import Stream
from array_asr.pipeline.speaker_embedding import SpeakerEmbedder
from array_asr.pipeline.speaker_model import SpeakerModel, load_speaker_parameters
from array_asr.pipeline.voice_tracks import BAND_COUNT, VoiceTrack
from array_asr.recognizers.protocol import Example, Recognizer, State
from array_asr.recognizers.schema import ArrayOf, Constrained, Integer, ListOf, Omittable, Schema

DECISIVE_LOG_ODDS = 3.0
"""The first stage's log odds of the enrolled speaker from which the embeddings are skipped."""
_MAX_TAKES_PER_WORD = 4
_WINDOW_RANGE: tuple[Seconds, Seconds] = (0.02, 0.035)
"""A shorter window does not resolve the harmonics, and the weights were fitted at 25 ms."""
_MISMATCH_LOG_ODDS = 1.5
"""Above the operating point: mistaking one voice for several only disables verification."""
_MAX_MISMATCH_FRACTION = 0.25
_MAX_LOG_PITCH_RANGE = 0.45
"""Between the 15th and 85th percentiles of one speaker's takes. Men and women differ by about 0.55."""

# Each key is a field of `VoiceTrack`, concatenated or stacked over the takes.
_FRAME_FIELDS: dict[str, Schema] = {
    "speech": ArrayOf(("frames", BAND_COUNT), 0, 1e7, dtypes=("float32",)),
    "weights": ArrayOf(("frames",), 0.01, 1, dtypes=("float32",)),
    "log_pitch": ArrayOf(("frames",), 0, 10, dtypes=("float32",)),
    "salience": ArrayOf(("frames",), 0, 100, dtypes=("float32",)),
}
_TAKE_FIELDS: dict[str, Schema] = {
    "noise": ArrayOf(("takes", BAND_COUNT), 0, 1e7, dtypes=("float32",)),
    "coverage": ArrayOf(("takes", BAND_COUNT), 0, 1, dtypes=("float32",)),
}
# The discriminant is stored, because the takes' embeddings would not match a refitted one.
_SECOND_STAGE_SCHEMA: Schema = {
    "discriminant": ArrayOf(("channels", "dims"), -1e4, 1e4, dtypes=("float32",)),
    "embeddings": ArrayOf(("frames", "dims"), -1e6, 1e6, dtypes=("float32",)),
}
SPEAKER_SCHEMA: Schema = Constrained(
    {
        "words": ListOf(str),
        "frame_counts": ListOf(Integer(1)),
        **_FRAME_FIELDS,
        **_TAKE_FIELDS,
        "second_stage": Omittable(_SECOND_STAGE_SCHEMA),
    },
    {
        "frame_counts must sum to the length of speech": lambda state: (
            sum(state["frame_counts"]) == len(state["speech"])
        ),
        "words, frame_counts and noise must have equal lengths": lambda state: (
            len(state["words"]) == len(state["frame_counts"]) == len(state["noise"])
        ),
    },
)


class SpeakerVerifier:
    """One speaker's enrolment takes.

    Parameters
    ----------
    tracks : dict of str to list of VoiceTrack
        The takes of each word.
    embedder : SpeakerEmbedder, optional
        The source of the tracks' embeddings. Without it there is no second stage.
    """

    def __init__(self, tracks: dict[str, list[VoiceTrack]], embedder: SpeakerEmbedder | None = None) -> None:
        self.tracks, self.embedder = tracks, embedder

    @cached_property
    def _model(self) -> SpeakerModel:
        return SpeakerModel(self.tracks, load_speaker_parameters())

    @classmethod
    def from_examples(cls, examples: Sequence[Example], embedder: SpeakerEmbedder | None = None) -> Self:
        """Select evenly spaced takes of each word, and the stream of each with the highest SNR.

        Parameters
        ----------
        examples : sequence of Example
        embedder : SpeakerEmbedder, optional

        Returns
        -------
        SpeakerVerifier
        """
        streams: dict[str, dict[int, Stream]] = {}
        for word, take, stream in sorted(examples, key=lambda example: example.stream.quality):
            streams.setdefault(word, {})[take] = stream
        tracks: dict[str, list[VoiceTrack]] = {word: [] for word in sorted(streams)}
        for word, takes in streams.items():
            # The first and the last take are included, since they are the likeliest to differ.
            positions = np.linspace(0, len(takes) - 1, min(len(takes), _MAX_TAKES_PER_WORD)).round()
            for take in np.take(sorted(takes), positions.astype(int)):
                track = VoiceTrack.from_stream(takes[take])
                tracks[word].append(embedder.add_embeddings(track, takes[take]) if embedder else track)
        return cls(tracks, embedder)

    @classmethod
    def from_state(cls, state: State, recognizer: Recognizer) -> Self:
        """Restore a verifier.

        Parameters
        ----------
        state : State
            The result of `get_state`, valid under `SPEAKER_SCHEMA`.
        recognizer : Recognizer
            Provides the encoder.

        Returns
        -------
        SpeakerVerifier
        """
        boundaries = np.cumsum(state["frame_counts"])[:-1]
        fields = {key: np.split(state[key], boundaries) for key in _FRAME_FIELDS}
        fields |= {key: state[key] for key in _TAKE_FIELDS}
        embedder = None
        if second_stage := state.get("second_stage"):
            embedder = SpeakerEmbedder.from_recognizer(recognizer, second_stage["discriminant"])
            fields["embeddings"] = np.split(second_stage["embeddings"], boundaries)
        tracks: dict[str, list[VoiceTrack]] = {}
        for index, word in enumerate(state["words"]):
            tracks.setdefault(word, []).append(VoiceTrack(**{key: fields[key][index] for key in fields}))
        return cls(tracks, embedder)

    def get_state(self) -> State:
        """Return the takes for the model file."""
        takes = [track for tracks in self.tracks.values() for track in tracks]
        state = {
            "words": [word for word, tracks in self.tracks.items() for _ in tracks],
            "frame_counts": [len(track.weights) for track in takes],
            **{key: np.concatenate([getattr(track, key) for track in takes]) for key in _FRAME_FIELDS},
            **{key: np.stack([getattr(track, key) for track in takes]) for key in _TAKE_FIELDS},
        }
        if self.embedder:
            embeddings = np.concatenate([np.asarray(track.embeddings) for track in takes])
            state["second_stage"] = {"discriminant": self.embedder.discriminant, "embeddings": embeddings}
        return state

    def compute_log_odds(self, stream: Stream, word: str) -> float:
        """Compute the log odds that the enrolled speaker said a word.

        Parameters
        ----------
        stream : Stream
        word : str

        Returns
        -------
        float
            Infinite for a word without enrolment takes, which only phone models have.
        """
        if word not in self.tracks:
            return np.inf
        track = VoiceTrack.from_stream(stream)
        log_odds = self._model.compute_log_odds(track, word)
        if self.embedder is None or log_odds >= DECISIVE_LOG_ODDS:
            return log_odds
        return self._model.compute_log_odds(self.embedder.add_embeddings(track, stream), word)

    def has_several_voices(self) -> bool:
        """Return whether the pitch varies widely, or a model of the first takes rejects many others."""
        low, high = np.quantile(self._model.log_pitches, [0.15, 0.85])
        first_takes = {word: tracks[:1] for word, tracks in self.tracks.items()}
        model = SpeakerModel(first_takes, load_speaker_parameters())
        mismatches = [
            model.compute_log_odds(track, word) < _MISMATCH_LOG_ODDS
            for word, tracks in self.tracks.items()
            for track in tracks[1:]
        ]
        # The minimum of 1 prevents a single odd take from disabling verification in a small enrolment.
        max_count = max(1, _MAX_MISMATCH_FRACTION * len(mismatches))
        return bool(high - low > _MAX_LOG_PITCH_RANGE) or sum(mismatches) > max_count


def enrol_speaker(
    examples: Sequence[Example], speakers: Collection[str], recognizer: Recognizer
) -> tuple[SpeakerVerifier | None, list[str]]:
    """Build a verifier if the takes are those of one speaker.

    Parameters
    ----------
    examples : sequence of Example
    speakers : collection of str
        The speaker labels that occur in the takes, with "" for none. Unless every take has a label, the
        voices are compared.
    recognizer : Recognizer
        Fitted. Its encoder, if it has the default one, provides the second stage.

    Returns
    -------
    verifier : SpeakerVerifier or None
        None if the model is to accept any voice.
    notes : list of str
        The cause, unless it is that there are several labels.
    """
    labels, window = set(speakers) or {""}, examples[0].stream.framing.window
    if len(labels - {""}) > 1:
        return None, []
    if not _WINDOW_RANGE[0] <= window <= _WINDOW_RANGE[1]:
        limits = " to ".join(map(str, _WINDOW_RANGE))
        return None, [f"the model accepts any voice: verification needs a window of {limits} s, got {window}"]
    verifier = SpeakerVerifier.from_examples(examples, SpeakerEmbedder.from_recognizer(recognizer))
    if "" in labels and verifier.has_several_voices():
        return None, [
            "the model accepts any voice, because the takes sound like several speakers; "
            "if they are one speaker's, give each the same speaker label in a manifest"
        ]
    return verifier, []
