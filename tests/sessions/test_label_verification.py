import pytest

from array_asr.corpus.textgrids import Interval
from array_asr.sessions import label_verification
from array_asr.sessions.prompt_alignment import PromptAlignment


@pytest.mark.parametrize(
    ("distance", "is_rejected", "note_count"), [(0.45, True, 0), (0.55, False, 1), (0.62, False, 0)]
)
def test_outcome_depends_on_the_distance_of_adjacent_words(monkeypatch, distance, is_rejected, note_count):
    def get_distance(first, second):
        return distance if (first, second) == (1, 2) else 1.0

    monkeypatch.setattr(label_verification, "_create_distance_function", lambda *arguments: get_distance)
    words, notes = [Interval(index, index + 0.5, label) for index, label in enumerate("abcd")], []
    result = label_verification.verify_labels(PromptAlignment(words), [], notes.append)
    assert (result.problem is not None, len(notes)) == (is_rejected, note_count)
