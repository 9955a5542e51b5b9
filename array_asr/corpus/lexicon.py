"""Pronunciation lexicons: a file in CMUdict or Kaldi format, or the shipped English and Spanish ones."""

import gzip
import os
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile, filterfalse, islice, product
from pathlib import Path
from typing import Any

from array_asr.core.errors import InputError
from array_asr.corpus.phones import PHONE_CLASSES, count_syllables, strip_stress
from array_asr.corpus.spanish import transcribe_spanish
from array_asr.io.specs import SPECS_DIRECTORY, find_spec, read_text

type Pronunciation = tuple[str, ...]

MAX_FILE_BYTES = 50_000_000
# The variants of a phrase are the Cartesian product of its words' variants, so their count is capped.
_MAX_PHRASE_VARIANT_COUNT = 16
_PUNCTUATION = '.,;:!?¿¡"'
_VARIANT_SUFFIX = re.compile(r"(?<=.)\(\d+\)$")
_QUOTED_CELL = re.compile(r'^"(.*)"$')
_FORBIDDEN_CHARACTER = re.compile(r"[,;\x00-\x1f]")
_NUMBER = re.compile(r"(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Lexicon:
    """A case-insensitive mapping from words to pronunciations.

    A label without an entry is split into words at spaces, underscores and hyphens.
    """

    entries: Mapping[str, Sequence[Pronunciation]]
    """The pronunciation variants of each word, keyed by `normalize_word(word)`."""
    name: str = "lexicon"
    language: str | None = None
    """Selects the fallback for words not in `entries`: CMUdict for "english", rules for "spanish"."""

    @classmethod
    def load(cls, source: str | os.PathLike[str] | Lexicon | None = None) -> Lexicon:
        """Read a lexicon.

        Parameters
        ----------
        source : path-like, Lexicon or None
            A file, "english" (also None) or "spanish". A Lexicon is returned unchanged.

        Returns
        -------
        Lexicon
        """
        if isinstance(source, Lexicon):
            return source
        path = find_spec("lexicons", source) if source else SPECS_DIRECTORY / "lexicons" / "english.dict"
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: is larger than {MAX_FILE_BYTES // 10**6} MB, the limit for a lexicon")
        # cmudict-0.7b has one Latin-1 entry. Escapes keep undecodable symbols distinct.
        entries = _parse_entries(read_text(path, errors="backslashreplace").splitlines(), path)
        if path.parent == SPECS_DIRECTORY / "lexicons":
            return cls(entries, path.stem, path.stem)
        return cls(entries, path.name)

    def __contains__(self, label: str) -> bool:
        return not self.find_missing_words([label])

    def split_label(self, label: str) -> list[str]:
        """Split a label into words, preferring an entry for the whole label.

        Parameters
        ----------
        label : str

        Returns
        -------
        list of str
            Normalized words.
        """
        normalized = normalize_word(label)
        for spelling in (normalized, normalized.replace(" ", "_"), normalized.replace(" ", "-")):
            if self._look_up_word(spelling):
                return [spelling]
        for separator in " _-":
            if len(parts := [part for part in normalized.split(separator) if part.strip(_PUNCTUATION)]) > 1:
                return [word for part in parts for word in self.split_label(part)]
        return [normalized.strip(_PUNCTUATION + " ") or normalized]

    def find_missing_words(self, labels: Iterable[str]) -> list[str]:
        """Find the words that have no pronunciation.

        Parameters
        ----------
        labels : iterable of str

        Returns
        -------
        list of str
            Distinct normalized words, in order of occurrence.
        """
        words = dict.fromkeys(word for label in dict.fromkeys(labels) for word in self.split_label(label))
        return [word for word in words if not self._look_up_word(word)]

    def require_pronunciations(self, labels: Iterable[str]) -> None:
        """Check that every word has a pronunciation.

        Parameters
        ----------
        labels : iterable of str

        Raises
        ------
        InputError
            Names all missing words.
        """
        if missing := self.find_missing_words(labels):
            raise InputError(
                f"the lexicon {self.name} has no pronunciation for {', '.join(map(repr, missing))}; "
                "supply a lexicon with a line of the form 'WORD PH O NE S' for each word"
            )

    def get_word_variants(self, label: str) -> list[Sequence[Pronunciation]]:
        """Return the pronunciation variants of each word of a label.

        Parameters
        ----------
        label : str

        Returns
        -------
        list of sequence of Pronunciation
            One sequence per word.
        """
        self.require_pronunciations([label])
        return [self._look_up_word(word) for word in self.split_label(label)]

    def get_pronunciations(self, label: str) -> list[Pronunciation]:
        """Return the pronunciation variants of a whole label.

        Parameters
        ----------
        label : str

        Returns
        -------
        list of Pronunciation
            The primary variant first.
        """
        words = self.get_word_variants(label)
        max_variant_count = max(_MAX_PHRASE_VARIANT_COUNT, len(words[0]))
        return [sum(parts, ()) for parts in islice(product(*words), max_variant_count)]

    def get_syllable_count(self, label: str) -> int:
        """Return the number of syllables in the primary pronunciation.

        Parameters
        ----------
        label : str

        Returns
        -------
        int
        """
        return count_syllables(self.get_pronunciations(label)[0])

    def copy_with_labels(self, labels: Iterable[str]) -> Lexicon:
        """Return a copy with explicit entries for words that the `language` fallback supplies.

        Parameters
        ----------
        labels : iterable of str

        Returns
        -------
        Lexicon
        """
        words = (word for label in labels for word in self.split_label(label))
        entries = {
            **self.entries,
            **{word: variants for word in words if (variants := self._look_up_word(word))},
        }
        return Lexicon(entries, self.name, self.language)

    def to_json(self) -> dict[str, Any]:
        """Serialize the lexicon for a model file, without the shipped fallback data.

        Returns
        -------
        dict
            Keys `name`, `language` and `entries`.
        """
        entries = {word: list(map(" ".join, variants)) for word, variants in self.entries.items()}
        return {"name": self.name, "language": self.language, "entries": entries}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Lexicon:
        """Deserialize a lexicon.

        Parameters
        ----------
        data : mapping
            The result of `to_json`.

        Returns
        -------
        Lexicon
        """
        entries = {word: [tuple(text.split()) for text in texts] for word, texts in data["entries"].items()}
        return cls(entries, data["name"], data["language"])

    def _look_up_word(self, word: str) -> Sequence[Pronunciation]:
        """Return the variants of a normalized word from `entries` or the fallback; empty if unknown."""
        if word in self.entries:
            return self.entries[word]
        if self.language == "english":
            return _look_up_cmudict(word)
        if self.language == "spanish" and (phones := transcribe_spanish(word)):
            return [phones]
        return []


def normalize_word(text: str) -> str:
    """Normalize a word for comparison: NFC, case-folded, single spaces and ASCII apostrophes.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
    """
    return " ".join(unicodedata.normalize("NFC", text).casefold().replace("\u2019", "'").split())


def _parse_entries(lines: Iterable[str], path: Path) -> dict[str, list[Pronunciation]]:
    """Parse lexicon lines into the distinct variants of each normalized word."""
    rows = []
    for line_number, line in enumerate(lines, 1):
        line = line.partition(" # ")[0].strip()
        if not line or line.startswith((";;;", "#")):
            continue
        # A word can contain spaces only if a tab delimits it.
        cells = [_QUOTED_CELL.sub(r"\1", cell.strip()) for cell in line.split("\t")]
        word, *phones = [cells[0], *" ".join(cells[1:]).split()] if len(cells) > 1 else line.split()
        entry_text = "".join([word.rstrip(",;")[1:], *filterfalse(_NUMBER.fullmatch, phones)])
        has_extra_column = any(" " in cell for cell in cells[1:-1])
        if not phones or has_extra_column or _FORBIDDEN_CHARACTER.search(entry_text):
            raise InputError(
                f"{path}, line {line_number}: expected a word and its phones, separated by spaces or a tab, "
                f"got {line[:60]!r}"
            )
        rows.append((normalize_word(_VARIANT_SUFFIX.sub("", word.strip())), phones))
    if not rows:
        raise InputError(f"{path}: contains no pronunciations")
    _remove_probabilities([phones for _, phones in rows])
    if all(len(phones) == 1 for _, phones in rows) and any(" " in word for word, _ in rows):
        raise InputError(f"{path}: seems to have the phones first; each line must begin with its word")
    symbols = _normalize_phone_symbols({phone for _, phones in rows for phone in phones})
    entries: dict[str, dict[Pronunciation, None]] = {}
    for word, phones in rows:
        entries.setdefault(word, {})[tuple(symbols[phone] for phone in phones)] = None
    return {word: list(variants) for word, variants in entries.items()}


def _remove_probabilities(rows: list[list[str]]) -> None:
    """Delete the leading probabilities of Kaldi's lexiconp.txt from each row, but not integer phones."""
    has_probability_column = all(len(row) > 1 and _NUMBER.fullmatch(row[0]) for row in rows) and not all(
        symbol.isdecimal() for row in rows for symbol in row
    )
    has_integer_phones = any(
        symbol.isdecimal() for row in rows for symbol in (*dropwhile(_NUMBER.fullmatch, row), row[-1])
    )
    for row in rows:
        if has_probability_column:
            del row[0]
        while len(row) > 1 and _NUMBER.fullmatch(row[0]):
            if row[0].isdecimal() and (has_integer_phones or row[0] not in ("0", "1")):
                break
            del row[0]


def _normalize_phone_symbols(phones: set[str]) -> dict[str, str]:
    """Map ARPAbet symbols to upper case without stress, and other alphabets to themselves."""
    arpabet = {phone: phone if phone.isdecimal() else strip_stress(phone.upper()) for phone in phones}
    if PHONE_CLASSES["vowel"] & set(arpabet.values()) and not phones & set("aeiou"):
        return arpabet
    return {phone: phone for phone in phones}


@cache
def _load_cmudict_lines() -> list[str]:
    """Return the sorted lines of the shipped CMUdict."""
    path = SPECS_DIRECTORY / "cmudict" / "cmudict.txt.gz"
    return gzip.decompress(path.read_bytes()).decode().splitlines()


def _look_up_cmudict(word: str) -> list[Pronunciation]:
    """Return CMUdict's variants of `word`; empty if it has no entry."""
    # Bisecting the sorted lines avoids parsing all 126,000 entries.
    lines = _load_cmudict_lines()
    index = bisect_left(lines, word + "\t")
    headword, _, variants = lines[min(index, len(lines) - 1)].partition("\t")
    return [tuple(variant.split()) for variant in variants.split("\t")] if headword == word else []
