import numpy as np
import pytest
from scipy.stats import norm

from array_asr.hmm.tying import WORD_BOUNDARY, StateTying, Triphone, build_decision_trees, build_triphones


def make_frames_by_context(shifts, frame_count=200):
    """Return frames of one state of AA for each left context, with the mean given in `shifts`."""
    rng = np.random.default_rng(0)
    return {
        Triphone(left, "AA", "T"): rng.normal(shift, 1, (frame_count, 2)) for left, shift in shifts.items()
    }


def build_tying(frames, min_frame_count=50, min_gain=20):
    moments = {key: np.array([[(x**n).sum(axis=0) for n in range(3)]]) for key, x in frames.items()}
    return build_decision_trees(moments, 1, min_frame_count=min_frame_count, min_gain=min_gain)


def test_unseen_context_uses_leaf_of_its_phone_class():
    tying = build_tying(make_frames_by_context({"M": 3, "N": 3, "S": 0, "B": 0, "L": 0, WORD_BOUNDARY: 0}))
    assert tying.trees == {"AA": [["left", "nasal", 1, 2]]}
    indices = [tying.get_emission_indices(Triphone(left, "AA", "K")) for left in ("NG", "Z", "?")]
    assert indices == [[1], [2], [2]]


def test_unknown_phones_get_identity_questions():
    assert build_tying(make_frames_by_context({"q1": 3, "q2": 0, "q3": 0})).trees == {
        "AA": [["left", "q1", 1, 2]]
    }


def test_split_requires_min_frame_count_and_min_gain():
    frames = make_frames_by_context({"M": 1, "S": 0})

    def compute_log_likelihood(x):
        return norm(x.mean(axis=0), x.std(axis=0)).logpdf(x).sum()

    gain = sum(map(compute_log_likelihood, frames.values())) - compute_log_likelihood(
        np.vstack(list(frames.values()))
    )
    assert build_tying(frames, 200, gain - 0.01).trees != {"AA": [1]}
    assert build_tying(frames, 200, gain + 0.01).trees == build_tying(frames, 201, 0.1).trees == {"AA": [1]}


@pytest.mark.parametrize(
    ("phone", "expected"),
    {"S": "S", "Z": "S", "AO": "AA", "AO before R": "AO before R", "IY before R": "IY"}.items(),
)
def test_find_nearest_phone_returns_most_similar_trained_phone(phone, expected):
    trained = [
        triphone.phone
        for word in ("F AO R", "S IY", "AA N")
        for triphone in build_triphones(word.split(), split_rhotic_vowels=True)
    ]
    assert StateTying.from_monophones(trained, 3, 1).find_nearest_phone(phone) == expected
