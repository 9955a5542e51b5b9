import numpy as np
import pytest
import soundfile

from array_asr.analysis.tokens import VowelToken, flag_outliers, is_token_file, read_tokens
from array_asr.analysis.vowel_space import summarize_vowels
from array_asr.analysis.vowels import analyze_vowels
from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.corpus import Corpus
from array_asr.corpus.textgrids import Interval, write_textgrid
from array_asr.io.csv_writer import write_csv
from tests.factories import SAMPLE_RATE, VOWEL_FORMANTS, simulate_recording, synthesize_word

PHONES = [Interval(0.4, 0.7, "S"), Interval(0.7, 1.0, "AA1"), Interval(1.3, 1.6, "EH0")]


@pytest.fixture
def row_analyzer(tmp_path):
    """A function that analyses manifest rows of one recording: s, a, s and e for 0.3 s each, from 0.4 s."""
    rng = np.random.default_rng(0)
    word = np.concatenate(
        [synthesize_word(letter, rng, tempo=3)[: int(0.3 * SAMPLE_RATE)] for letter in "sase"]
    )
    word[-int(0.3 * SAMPLE_RATE) :] /= 2
    samples = simulate_recording(word, rng, channels=4, snr=45).samples
    samples[0] = rng.uniform(-1, 1, samples.shape[1])
    soundfile.write(tmp_path / "take.wav", samples.T, SAMPLE_RATE)

    def analyze_rows(header, *rows, **options):
        lines = [f"path,word,{header}", *(f"take.wav,sase,{row}" for row in rows)]
        (tmp_path / "all.csv").write_text("\n".join(lines))
        return analyze_vowels(Corpus.load(tmp_path / "all.csv"), **options)

    return analyze_rows


def assert_vowels(result, labels, phones):
    tokens = result.tables["tokens"]
    assert [token["vowel"] for token in tokens] == labels
    formants = [(token["f1"], token["f2"]) for token in tokens]
    np.testing.assert_allclose(formants, [VOWEL_FORMANTS[phone][:2] for phone in phones], rtol=0.1)


def test_time_columns_are_relative_to_file_start(row_analyzer):
    """The second take starts at 1.1 s, and its steady_time of 1.45 s is still a time in the file."""
    result = row_analyzer("start,vowel,vowel_start,vowel_end,steady_time", ",,0.7,1.0,", "1.1,e,0.7,1.6,1.45")
    assert_vowels(result, ["sase", "e"], "ae")


def test_sidecar_textgrid_locates_every_vowel_in_time_range(row_analyzer, tmp_path):
    write_textgrid(tmp_path / "take.TextGrid", {"words": [Interval(0.4, 1.6, "sase")], "phones": PHONES}, 2)
    assert_vowels(row_analyzer("end", "", "1.1"), ["AA", "EH", "AA"], "aea")
    assert_vowels(row_analyzer("vowel", "eh"), ["eh"], "e")


def test_ambiguous_tiers_require_tier_parameter(row_analyzer, tmp_path):
    write_textgrid(tmp_path / "textgrids" / "take.TextGrid", {"Mary": PHONES[:1], "John": PHONES}, 2)
    with pytest.raises(InputError, match="'Mary', 'John'"):
        row_analyzer("group", "", textgrids=tmp_path / "textgrids")
    assert_vowels(
        row_analyzer("group", "", textgrids=tmp_path / "textgrids", tier="John"), ["AA", "EH"], "ae"
    )


def test_unannotated_take_is_measured_at_energy_peak_with_note(row_analyzer):
    result = row_analyzer("group", "")
    assert_vowels(result, ["sase"], "a")
    assert "energy peak" in result.notes[-1]


def test_invalid_times_are_reported_and_other_takes_measured(row_analyzer):
    result = row_analyzer("steady_time", "850", "soon", "0.85")
    assert_vowels(result, ["sase"], "a")
    assert "take.wav: the vowel at 850 s is outside" in result.failures[0]
    assert "steady_time must be a number of seconds, got 'soon'" in result.failures[1]


def make_tokens(group, f2_difference):
    offsets = (-50, 0, 50)
    return [
        VowelToken("", group, group, "", vowel, 500 + offset, f2 + offset)
        for vowel, f2 in (("a", 1000), ("e", 1000 + f2_difference))
        for offset in offsets
    ]


def test_changes_are_relative_to_reference_group():
    tokens = make_tokens("dysarthric", 100) + make_tokens("Control", 200)
    tables = summarize_vowels(tokens).tables
    assert [(row["kl"], row["kl_change_percent"]) for row in tables["distances"]] == [(2, -75), (8, None)]
    assert tables["changes"][0]["fisher_change_percent"] == -75
    changes = summarize_vowels(tokens, reference_group="dysarthric").tables["changes"]
    assert changes[0]["kl_change_percent"] == 300
    with pytest.raises(ChoiceError, match="dysarthric, Control"):
        summarize_vowels(tokens, reference_group="men")


def test_only_extreme_outlier_is_flagged_and_excluded():
    tokens = [
        VowelToken("", "s", "g", "", "a", 700 + index, f2)
        for index, f2 in enumerate([*range(1200, 1210), 1400, 2500])
    ]
    flagged = flag_outliers(tokens)
    assert [token.flag for token in flagged] == [""] * 11 + ["outlier"]
    assert summarize_vowels(flagged).tables["groups"][0]["tokens"] == 11


def test_read_tokens_applies_manual_corrections(tmp_path):
    rows = [
        "a;700;2500;outlier;700;2500",
        "a;700;1200,5;outlier;700;2500",
        "a;700;2500;;700;2500",
        "a;;900;;1;9",
    ]
    (tmp_path / "tokens.csv").write_text("\n".join(["Vowel;F1;F2;Flag;measured_f1;measured_f2", *rows]))
    assert [token.flag for token in read_tokens(tmp_path / "tokens.csv")] == ["outlier", "", "", "missing"]
    (tmp_path / "tokens.csv").write_text("vowel,f1,f2,flag\na,700,1.200,")
    with pytest.raises(InputError, match="row 2"):
        read_tokens(tmp_path / "tokens.csv")


def test_token_file_is_distinguished_from_manifest(tmp_path):
    for last_column, expected in (("flag", True), ("measured_f1", True), ("speaker", False)):
        (tmp_path / "table.csv").write_text(f"path,vowel,f1,f2,{last_column}\na.wav,a,700,1200,")
        assert is_token_file(tmp_path / "table.csv") == expected


def test_token_columns_round_trip_in_file_order(tmp_path):
    """Every field has a distinct value, so exchanging two columns fails."""
    token = VowelToken("a.wav", "ana", "g", "sas", "a", 700, 1200, "check", 0.5, 0.4, 0.6, "columns", 71, 121)
    (row,) = summarize_vowels([token]).tables["tokens"]
    write_csv(tmp_path / "tokens.csv", [row], list(row))
    assert (tmp_path / "tokens.csv").read_text().splitlines() == [
        "path,speaker,group,word,vowel,f1,f2,flag,time,vowel_start,vowel_end,located_by,"
        "measured_f1,measured_f2",
        "a.wav,ana,g,sas,a,700,1200,check,0.5,0.4,0.6,columns,71,121",
    ]
    assert read_tokens(tmp_path / "tokens.csv") == [token] == [VowelToken(**row)]
