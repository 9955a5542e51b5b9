import math

import pytest

from array_asr import ChoiceError, Result
from array_asr.live.wake_gate import WakeGate


def admit_words(gate, timeline):
    """Return the admitted start times of `timeline`, which maps them to words. None is a rejected result."""
    results = [
        Result("accepted" if word else "rejected", word, 1, start, start + 1)
        for start, word in timeline.items()
    ]
    return [result.start for result in results if gate.admit_result(result)]


def test_default_admits_one_accepted_word_within_ten_seconds():
    timeline = {0: "up", 2: "hello", 4: None, 6: "up", 8: "up", 20: "hello", 32: "up"}
    assert admit_words(WakeGate("hello"), timeline) == [4, 6]


def test_accepted_words_renew_timeout_and_rejected_results_do_not():
    timeline = {0: "hello", 5: "up", 10: "up", 15: None, 17: "up"}
    assert admit_words(WakeGate("hello", 5), timeline) == [5, 10, 15]


@pytest.mark.parametrize(("timeout", "expected"), [(30, [2, 4, 14]), (None, [2, 4, 14, 900])])
def test_sleep_word_closes_gate_and_is_not_admitted(timeout, expected):
    timeline = {0: "hello", 2: "up", 4: "up", 6: "bye", 8: "up", 10: "bye", 12: "hello", 14: "up", 900: "up"}
    notes = []
    assert admit_words(WakeGate("hello", timeout, "bye", notes.append), timeline) == expected
    assert [note.split()[0] for note in notes] == ["wake", "sleep", "wake"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((None, 5), "--wake-timeout requires --wake"),
        ((None, None, "bye"), "--sleep requires --wake"),
        (("hello", 0), "positive"),
        (("hello", math.nan), "positive"),
        (("hello", 5, "hello "), "different"),
    ],
)
def test_invalid_combination_is_refused(arguments, cause):
    with pytest.raises(ChoiceError, match=cause):
        WakeGate(*arguments)
