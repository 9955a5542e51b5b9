from collections import Counter

import numpy as np

from array_asr import Corpus
from array_asr.io.specs import SPECS_DIRECTORY


def test_demo_corpus_is_small_with_varied_durations():
    corpus = Corpus.load(SPECS_DIRECTORY / "demo")
    assert sum(path.stat().st_size for path in (SPECS_DIRECTORY / "demo").iterdir()) < 3e6
    assert set(Counter(take.word for take in corpus).values()) == {5}
    for word in corpus.words:
        durations = [take.load().duration for take in corpus if take.word == word]
        assert np.ptp(durations) > 0.1 * np.mean(durations)
