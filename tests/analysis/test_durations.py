import numpy as np
import pytest
import soundfile

from array_asr.analysis.durations import analyze_durations
from array_asr.corpus.corpus import Corpus
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word


def make_corpus(directory, takes):
    """Write a take for each pair of manifest cells and duration in seconds; duration 0 is silence."""
    rng, lines = np.random.default_rng(0), ["path,word,speaker,group,syllables"]
    for index, (labels, duration) in enumerate(takes):
        signal = synthesize_word("aia", rng, tempo=3)[: int(duration * SAMPLE_RATE)]
        samples = (
            simulate_recording(signal, rng, channels=3).samples if duration else np.zeros((3, SAMPLE_RATE))
        )
        soundfile.write(directory / f"{index}.wav", samples.T, SAMPLE_RATE)
        lines.append(f"{index}.wav,{labels}")
    (directory / "all.csv").write_text("\n".join(lines))
    return Corpus.load(directory / "all.csv")


def test_deviation_is_computed_per_word_before_averaging(tmp_path):
    takes = [("six,ana,a,", 0.4), ("six,ben,a,", 0.6), ("one,ana,a,", 1.0), ("one,ana,a,", 1.0)]
    tables = analyze_durations(make_corpus(tmp_path, [*takes, ("seven,eva,b,", 0.7)])).tables
    one_syllable, two_syllables = tables["groups"]
    assert (
        one_syllable["syllables"],
        one_syllable["words"],
        one_syllable["takes"],
        two_syllables["syllables"],
    ) == (1, 2, 4, 2)
    assert (one_syllable["mean_ms"], two_syllables["mean_ms"]) == pytest.approx((750, 700), abs=30)
    assert one_syllable["deviation_percent"] == pytest.approx(
        100 * np.std([0.4, 0.6], ddof=1) / 0.5 / 2, abs=2
    )
    assert two_syllables["deviation_percent"] is None
    assert tables["speakers"][0]["deviation_percent"] == pytest.approx(0, abs=2)


def test_syllables_column_overrides_lexicon_and_skipped_takes_are_reported(tmp_path):
    takes = [("six,,,3", 0.5), ("qzx,,,", 0.5), ("one,,,", 0), ("two,,,many", 0.5)]
    result = analyze_durations(make_corpus(tmp_path, takes))
    assert [row["syllables"] for row in result.tables["groups"]] == [3, None]
    assert "2.wav: no speech" in result.notes[0]
    assert "'qzx'" in result.notes[1]
    assert "3.wav: syllables must be a positive integer, got 'many'" in result.failures[0]
