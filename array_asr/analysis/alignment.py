"""Forced alignment of a transcript with a phone model."""

import os
from dataclasses import dataclass
from operator import attrgetter

from array_asr.analysis.result import Tiers, group_by_key
from array_asr.audio.recording import Recording
from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.textgrids import Interval
from array_asr.pipeline.estimator import ArrayRecognizer
from array_asr.recognizers.phone_hmm import PhoneHmm


@dataclass(frozen=True)
class ForcedAligner:
    """A callable that locates the words and phones of a transcript in a recording.

    Parameters
    ----------
    estimator : ArrayRecognizer
        A fitted estimator whose recognizer is phone-hmm or triphone-hmm.
    """

    estimator: ArrayRecognizer

    def __post_init__(self) -> None:
        self._get_phone_model()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ForcedAligner:
        """Load a phone model, without its microphone selection, which may belong to another corpus.

        Parameters
        ----------
        path : str or path-like
            A model file.

        Returns
        -------
        ForcedAligner
        """
        return cls(ArrayRecognizer.load(path).set_params(channels=None, array=None, direction=None))

    def __call__(self, recording: Recording, label: str) -> Tiers:
        """Align a transcript with the recording's stream of highest quality.

        Parameters
        ----------
        recording : Recording
        label : str
            The transcript, of one or more words.

        Returns
        -------
        dict of str to list of Interval
            The tiers `words` and `phones`, in seconds from the start of the file.
        """
        if not label:
            raise InputError("has no word to align; use a manifest with a word column")
        model, utterance = self._get_phone_model(), self.estimator.prepare_utterance(recording)
        if (max_frequency := self.estimator.model_.features.high) > recording.rate / 2:
            raise InputError(
                f"the sample rate must be at least {2 * max_frequency:.0f} Hz for a model whose features "
                f"extend to {max_frequency:.0f} Hz, got {recording.rate} Hz"
            )
        if not utterance.streams:
            raise InputError("contains no speech")
        stream = max(utterance.streams, key=attrgetter("quality"))
        phones = model.align_phones(stream, label)

        def create_interval(start_frame: int, stop_frame: int, text: str) -> Interval:
            start = (stream.first_frame + start_frame) * stream.framing.shift
            end = min((stream.first_frame + stop_frame) * stream.framing.shift, recording.duration)
            return Interval(recording.offset + start, recording.offset + end, text)

        words = model.lexicon.split_label(label)
        return {
            "words": [
                create_interval(word_phones[0].frames.start, word_phones[-1].frames.stop, words[word_index])
                for word_index, word_phones in group_by_key(phones, attrgetter("word")).items()
            ],
            "phones": [create_interval(frames.start, frames.stop, phone) for phone, _, frames in phones],
        }

    def _get_phone_model(self) -> PhoneHmm:
        """Return the estimator's recognizer, or raise ChoiceError if it has no phone models."""
        if not isinstance(model := self.estimator.model_.recognizer, PhoneHmm):
            raise ChoiceError(
                "forced alignment requires a model trained with --recognizer phone-hmm or triphone-hmm, "
                f"got {self.estimator.recognizer_name}"
            )
        return model
