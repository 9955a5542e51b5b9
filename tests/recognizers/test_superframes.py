import numpy as np
import pytest

from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.spectra import Framing
from array_asr.frontend.stream import Stream
from array_asr.recognizers.superframes import FeatureTrack, Superframe

RAMP = FeatureTrack(np.arange(20.0)[:, None], {"onset": 5, "offset": 15, "peak": 8.2})


@pytest.mark.parametrize(
    ("superframe", "frames"),
    [
        (Superframe("onset", 0, 3), [5, 6, 7]),
        (Superframe("offset", -3, 3), [12, 13, 14]),
        (Superframe("peak", -1, 3), [7, 8, 9]),
        (Superframe("offset", 3, 4), [18, 19, 19, 19]),
        (Superframe("onset", -7, 4), [0, 0, 0, 1]),
    ],
)
def test_superframe_frames_are_relative_to_anchor(superframe, frames):
    assert superframe.extract_vectors(RAMP).tolist() == [frames]


def test_alignment_scales_about_anchor_and_shifts():
    assert Superframe("onset", 0, 6).extract_vectors(RAMP, 2, np.array([[2, 0], [1, -4]])).tolist() == [
        [5, 9, 13],
        [1, 3, 5],
    ]


def test_feature_track_is_invariant_to_gain_and_surrounding_frames():
    power = np.random.default_rng(0).uniform(0.5, 1, (60, len(Framing().frequencies))).astype(np.float32)
    power[29:32] *= 30
    padded, trimmed = (
        FeatureTrack.from_stream(
            Stream(part, span, 0 * power[0], 0, Framing(), 0, "1"), FeatureSettings("plp"), plain=True
        )
        for part, span in ((power, slice(20, 50)), (100 * power[20:50], slice(0, 30)))
    )
    np.testing.assert_allclose(padded.features, trimmed.features, atol=1e-3)
    assert padded.anchors["peak"] - padded.anchors["onset"] == pytest.approx(10, abs=0.2)
