import json

import pytest

from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.lexicon import Lexicon
from array_asr.corpus.phones import compute_distinctive_features, compute_phone_distance, count_syllables
from array_asr.corpus.spanish import transcribe_spanish
from array_asr.corpus.uaspeech import load_word_codes
from array_asr.io.specs import find_spec, read_text


def load_lexicon_text(tmp_path, text):
    (tmp_path / "my.dict").write_bytes(text.encode())
    return Lexicon.load(tmp_path / "my.dict")


@pytest.mark.parametrize(
    "text",
    [
        ";;; comment\nZERO  Z IH1 R OW0\nZERO(2)  Z IY1 R OW0\n",
        "zero Z IH1 R OW0 # a note\nzero(2) Z IY1 R OW0\nzero(3) Z IY2 R OW0",
        "\ufeffZero\tz ih r ow\r\n\r\nzero\tz iy r ow \r\n",
        '"zero"\t"Z IH R OW"\nzero\t0.9\t0.1\tZ\tIY\tR\tOW\n',
        "zero 1.0 Z IH R OW\nzero 0.25 Z IY R OW\n",
    ],
)
def test_lexicon_parses_cmudict_and_kaldi_formats(tmp_path, text):
    lexicon = load_lexicon_text(tmp_path, text)
    assert lexicon.get_pronunciations("ZeRo") == [("Z", "IH", "R", "OW"), ("Z", "IY", "R", "OW")]


def test_lexicon_preserves_non_arpabet_symbols(tmp_path):
    lexicon = load_lexicon_text(tmp_path, "ma m a1 S s a")
    assert lexicon.get_pronunciations("ma") == [("m", "a1", "S", "s", "a")]


@pytest.mark.parametrize("line", ["no", "no,N OW", "no;N OW", "no N, OW", "no\tN OW\tchecked", "no N OW\0"])
def test_lexicon_error_names_malformed_line(tmp_path, line):
    with pytest.raises(InputError, match=r"my\.dict, line 2"):
        load_lexicon_text(tmp_path, f"yes Y EH S\n{line}\n")


def test_lexicon_rejects_swapped_columns(tmp_path):
    with pytest.raises(InputError, match="phones first"):
        load_lexicon_text(tmp_path, "Y EH S\tyes\nN OW\tno")


def test_lexicon_splits_phrases_without_entry(tmp_path):
    lexicon = load_lexicon_text(tmp_path, "zoom Z UW M\nin IH N\nnew york\tN UW Y AO K\n")
    for label in ("Zoom in", "zoom_in", "zoom-in", "zoom,  in!"):
        assert lexicon.get_pronunciations(label) == [("Z", "UW", "M", "IH", "N")]
    assert lexicon.get_syllable_count("New York") == 2


def test_lexicon_error_names_all_missing_words(tmp_path):
    with pytest.raises(InputError, match="'stop', 'qzx'"):
        load_lexicon_text(tmp_path, "go G OW").require_pronunciations(["go", "stop", "go qzx"])
    assert Lexicon.load().find_missing_words(["", "qzx", "zzzzzz", "telephone"]) == ["", "qzx", "zzzzzz"]
    with pytest.raises(ChoiceError, match="english, spanish"):
        Lexicon.load("klingon")


def test_lexicon_json_round_trip(tmp_path):
    for lexicon in (
        load_lexicon_text(tmp_path, "a AH\na(2) EY\nb B IY"),
        Lexicon.load().copy_with_labels(["zero"]),
    ):
        assert Lexicon.from_json(json.loads(json.dumps(lexicon.to_json()))) == lexicon


@pytest.mark.parametrize(
    ("name", "word_count"), [("digits", 10), ("radio", 26), ("commands", 19), ("spanish", 57)]
)
def test_shipped_vocabularies_have_pronunciations(name, word_count):
    words = read_text(find_spec("vocabularies", name)).split()
    assert len(set(words)) == word_count
    assert not Lexicon.load("spanish" if name == "spanish" else None).find_missing_words(words)


def test_uaspeech_words_have_pronunciations():
    assert not Lexicon.load().find_missing_words(load_word_codes().values())


def test_spanish_rules_match_shipped_lexicon():
    for word, (phones,) in Lexicon.load("spanish").entries.items():
        assert transcribe_spanish(word) == phones


@pytest.mark.parametrize(
    ("word", "phones"),
    {
        "guerra": "g e rr a",
        "pingüino": "p i n g w i n o",
        "queso": "k e s o",
        "gente": "x e n t e",
        "acción": "a k s j o n",
        "honra": "o n rr a",
        "hielo": "y e l o",
        "ciudad": "s j u d a d",
        "día": "d i a",
        "rey": "rr e j",
        "y": "i",
        "Si\u0301": "s i",
        "taxi": "t a k s i",
        "r2d2": "",
    }.items(),
)
def test_transcribe_spanish_returns_expected_phones(word, phones):
    assert " ".join(transcribe_spanish(word)) == phones


def test_syllable_count_equals_vowel_count():
    english, spanish = Lexicon.load(), Lexicon.load("spanish")
    assert list(map(english.get_syllable_count, ("six", "seven", "paragraph", "X-ray"))) == [1, 2, 3, 2]
    assert list(map(spanish.get_syllable_count, ("pie", "toalla", "periódico"))) == [1, 3, 4]
    assert count_syllables(["\u0259", "b", "a\u028a", "t"]) == 2


def test_distinctive_features_match_published_example():
    assert compute_distinctive_features(["W", "AH", "N"]) == (True, False, False, True, False, False, True)
    expected = (False, True, True, False, True, False, False)
    assert compute_distinctive_features(["S", "IH", "K", "S"]) == expected


def test_phone_distance_increases_with_class_difference():
    same, similar, dissimilar = (compute_phone_distance("P", phone) for phone in ("P", "B", "AA"))
    assert 0 == same < similar < dissimilar <= 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("up 1 12 20\ndown 14 15", "1 12 20"),
        ("up 1 12 20\ndown 1 15", "1 12 20"),
        ("up 1 1 12\ndown 0.5 14 15", "1 12"),
        ("up 4 a\ndown d a", "4 a"),
        ("up 1 9 p\ndown 1 d 2", "9 p"),
        ("up 1 AH P\ndown D AW N", "AH P"),
        ("up 1 0,5 1 AH P\ndown 1e-05 D AW N", "AH P"),
    ],
)
def test_lexicon_distinguishes_integer_phones_from_probabilities(tmp_path, text, expected):
    assert load_lexicon_text(tmp_path, text).get_pronunciations("up") == [tuple(expected.split())]


def test_lexicon_accepts_latin1_entry(tmp_path):
    (tmp_path / "my.dict").write_bytes(b"CAF\xc9  K AE0 F EY1\n" + "sí  S IY1\n".encode())
    assert Lexicon.load(tmp_path / "my.dict").get_pronunciations("sí") == [("S", "IY")]
