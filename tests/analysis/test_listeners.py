import pytest

from array_asr.analysis.listeners import analyze_listeners
from array_asr.core.errors import InputError


def analyze_rows(tmp_path, *rows, header="speaker,listener,word,heard", extra_paths=()):
    (tmp_path / "answers.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return analyze_listeners(tmp_path / "answers.csv", *extra_paths)


@pytest.mark.parametrize(
    ("word", "response", "expected_errors"),
    [
        ("sport", "port", "initial_deletion"),
        ("on", "coin", "initial_insertion vowel_substitution"),
        ("for", "bore", "initial_substitution"),
        ("and", "end", "vowel_substitution"),
        ("window", "widow", "medial_deletion"),
        ("lucky", "lobby", "vowel_substitution medial_substitution"),
        ("sitter", "sister", "medial_insertion"),
        ("six", "sick", "final_deletion"),
        ("go", "goat", "final_insertion"),
        ("cat", "cap", "final_substitution"),
        ("stop", "op", "initial_deletion initial_deletion"),
        ("cough", "coffee", "syllable_count"),
        ("paper", "pay", "medial_deletion syllable_count"),
        ("tea", "eat", "initial_deletion final_insertion"),
        ("water", "", "word_deletion"),
        ("water", "???", "word_deletion"),
        ("two", "Too", ""),
        ("zoom in", "Zoom-in.", ""),
        ("qzx", "QZX", ""),
    ],
)
def test_error_types_are_classified(tmp_path, word, response, expected_errors):
    (answer,) = analyze_rows(tmp_path, f"F01,L1,{word},{response}").tables["answers"]
    assert (answer["errors"], answer["correct"]) == (expected_errors, not expected_errors)


def test_shared_weak_form_is_not_a_homophone(tmp_path):
    assert not analyze_rows(tmp_path, "F01,L1,are,or").tables["answers"][0]["correct"]


def test_listener_average_excludes_recognizers(tmp_path):
    predictions = tmp_path / "predictions.csv"
    predictions.write_text("recognizer,decoder,combiner,speaker,word,best\nword-hmm,mate,vote,F01,for,bore\n")
    rows = ["F01,L1,go,go", "F01,L2,go,go", "F01,L2,no,go", "M01,L1,no,"]
    tables = analyze_rows(tmp_path, *rows, extra_paths=[predictions]).tables
    assert [(row["speaker"], row["listener"], row["percent"]) for row in tables["intelligibility"]] == [
        ("F01", "L1", 100),
        ("F01", "L2", 50),
        ("F01", "average", 75),
        ("M01", "L1", 0),
        ("F01", "word-hmm mate vote", 0),
    ]
    counts = [(row["speaker"], row["initial_substitution"], row["word_deletion"]) for row in tables["errors"]]
    assert counts == [("all", 1, 1), ("F01", 1, 0), ("M01", 0, 1), ("F01", 1, 0)]


def test_unknown_words_and_invalid_rows_are_reported(tmp_path):
    result = analyze_rows(tmp_path, "F01,L1,go,qzx", "F01,L1,,go")
    assert "'qzx'" in result.notes[0]
    assert "row 3" in result.failures[0]
    assert result.tables["errors"][0]["unclassified"] == 1
    with pytest.raises(InputError, match="heard"):
        analyze_rows(tmp_path, "a.wav,go", header="path,word")


def test_each_condition_is_a_separate_judge_and_unscored_rows_are_skipped(tmp_path):
    rows = ["word-hmm,desk,0,go,no,1", "word-hmm,desk,20,go,go,1", "word-hmm,desk,20,up,go,0"]
    result = analyze_rows(tmp_path, *rows, header="recognizer,scene,snr,word,best,scored")
    percents = {row["listener"]: row["percent"] for row in result.tables["intelligibility"]}
    assert percents == {"word-hmm desk snr=0": 0, "word-hmm desk snr=20": 100}
    assert "outside the vocabulary" in result.notes[0]


def test_recognize_output_is_rejected(tmp_path):
    """Its `word` column is the accepted hypothesis, not the reference."""
    with pytest.raises(InputError, match="predictions"):
        analyze_rows(tmp_path, "a.wav,accepted,go,go", header="path,status,word,best")
