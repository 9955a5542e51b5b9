import pytest

from array_asr import InputError
from array_asr.corpus.word_lists import read_word_list


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("words.txt", "\ufeff# mine\r\nword \r\n\r\nzoom  in\r\nsi\u0301\r\nword"),
        ("words.csv", 'Word\n"word"\nzoom in\nsí\n'),
        ("words.txt", "n\tword\n1\tword\n2\tzoom in\n3\tsí\n"),
    ],
)
def test_word_list_parses_text_and_table_formats(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_word_list(tmp_path / name) == ["word", "zoom in", "sí"]


def test_keep_duplicates_preserves_repeated_words(tmp_path):
    (tmp_path / "prompts.txt").write_text("up\ndown\nup\n")
    assert read_word_list(tmp_path / "prompts.txt", keep_duplicates=True) == ["up", "down", "up"]


def test_word_list_resolves_shipped_name():
    assert len(read_word_list("digits")) == 10


@pytest.mark.parametrize(("text", "cause"), [("\n", "no words"), ("up, down, left\n", "line 1: has several")])
def test_word_list_rejects_empty_file_and_multiple_cells(tmp_path, text, cause):
    (tmp_path / "words.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_word_list(tmp_path / "words.txt")
