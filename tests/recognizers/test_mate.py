from dataclasses import replace

import numpy as np
import pytest

from array_asr import ArrayRecognizer, ChoiceError
from array_asr.hmm.decoders import DECODERS, Decoder
from tests.factories import WORDS, make_training_set, simulate_recording, synthesize_word


@pytest.mark.parametrize("decoder", ["vtln", "mate-freq", "mate"])
@pytest.mark.parametrize("warp", [0.86, 1.0, 1.16])
def test_decoder_recovers_known_frequency_warp(decoder, warp, rng):
    estimator = ArrayRecognizer(decoder=decoder, plain=True).fit(
        *make_training_set(rng, takes_per_word=3, channels=1)
    )
    result = estimator.recognize(simulate_recording(synthesize_word("uae", rng, warp=warp), rng, channels=1))
    path = result.warp_path
    is_in_word = (result.start < path.times) & (path.times < result.end)
    assert result.best == "uae"
    assert np.median(path.frequency[is_in_word]) == pytest.approx(warp, rel=0.06)
    assert decoder != "vtln" or len(set(path.frequency)) == 1


def test_time_scale_increases_with_word_duration(rng):
    estimator = ArrayRecognizer(decoder="mate-time", plain=True).fit(
        *make_training_set(rng, takes_per_word=3, channels=1)
    )

    def measure_time_scale(tempo):
        results = [
            estimator.recognize(simulate_recording(synthesize_word(word, rng, tempo=tempo), rng, channels=1))
            for word in WORDS
        ]
        return np.mean([result.warp_path.time_scale.mean() for result in results])

    assert measure_time_scale(0.5) < measure_time_scale(1.0) < measure_time_scale(1.8)


@pytest.mark.parametrize(("decoder", "plain"), [("mate", True), ("mate-freq", False)])
def test_shortlist_changes_at_most_4_percent_of_predictions(decoder, plain, rng):
    words = [first + second for first in "aeious" for second in "aeiou" if first != second]
    estimator = ArrayRecognizer(decoder=decoder, plain=plain).fit(*make_training_set(rng, words, channels=1))
    signals = [
        synthesize_word(word, rng, warp=rng.uniform(0.9, 1.1), tempo=rng.uniform(0.7, 1.5))
        for word in 3 * words
    ]
    recordings = [simulate_recording(signal, rng, channels=1, snr=15) for signal in signals]
    with_shortlist = estimator.predict(recordings)
    without_shortlist = estimator.set_params(decoder=replace(DECODERS[decoder], shortlist=None)).predict(
        recordings
    )
    assert np.mean(np.array(with_shortlist) != without_shortlist) <= 0.04


def test_warp_transition_rows_sum_to_one():
    chain = DECODERS["mate"].build_warp_chain(np.array([0.2, 0.05]))
    for weights in (chain.frequency_transitions, chain.time_transitions):
        np.testing.assert_allclose(np.exp(weights).sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("params", [{"frequency_warps": (1.1, 1.0)}, {"time_scales": ()}, {"shortlist": 1}])
def test_decoder_rejects_invalid_parameters(params):
    with pytest.raises(ChoiceError, match=next(iter(params))):
        Decoder("mine", **params)
