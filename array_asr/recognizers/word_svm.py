"""A multiclass SVM on the frames that follow the word onset (Hasegawa-Johnson, section 3)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from array_asr.frontend.stream import Stream
from array_asr.recognizers.kernel_svm import solve_dual_with_scikit_learn
from array_asr.recognizers.protocol import Example, Options, Scores
from array_asr.recognizers.superframes import Superframe
from array_asr.recognizers.svm_base import SvmRecognizer


class WordSvm(SvmRecognizer):
    """One-against-all SVMs on a single superframe of `frames` frames."""

    accepts: ClassVar[frozenset[str]] = frozenset({"frames"})
    score_scale = 5.0
    rejection_margin = 0.5
    solver = staticmethod(solve_dual_with_scikit_learn)

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.frames = options.frames or 64
        self.superframes = [Superframe("onset", 0, self.frames)]

    def fit(self, examples: Sequence[Example]) -> None:
        super().fit(examples)
        frame_counts = {example.take: _count_word_frames(example.stream) for example in examples}
        if truncated_count := sum(count > self.frames for count in frame_counts.values()):
            self.notes.append(
                f"{truncated_count} of {len(frame_counts)} takes were cut short "
                f"at word-svm's {self.frames} frames; "
                f"--frames {max(frame_counts.values())} would avoid truncation"
            )

    def score(self, stream: Stream) -> Scores:
        scores = super().score(stream)
        if _count_word_frames(stream) <= self.frames:
            return scores
        return replace(scores, notes=(f"the word was cut short at word-svm's {self.frames} frames",))


def _count_word_frames(stream: Stream) -> int:
    """Return the length of the detected word in frames."""
    return stream.span.stop - stream.span.start
