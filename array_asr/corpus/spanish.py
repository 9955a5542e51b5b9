"""Spanish grapheme-to-phoneme rules, for the Canaries and the Americas: z is /s/ and ll is /y/."""

import re
import unicodedata

_VOWEL = "[aeiouáéíóú]"
_FRONT_VOWEL = "[eiéí]"
# The first rule that matches at a position applies.
_RULES = [
    (re.compile(pattern), phones.split())
    for pattern, phones in (
        ("ch", "ch"),
        ("ll", "y"),
        ("rr|(?<![^lns])r", "rr"),
        ("qu|k", "k"),
        (f"gu(?={_FRONT_VOWEL})", "g"),
        (f"g(?={_FRONT_VOWEL})|j", "x"),
        (f"c(?={_FRONT_VOWEL})|z", "s"),
        ("c|q", "k"),
        ("^x", "s"),
        ("x", "k s"),
        (f"^hi(?={_VOWEL})|y(?={_VOWEL})", "y"),
        ("h", ""),
        ("n(?=[bpv])", "m"),
        ("ñ", "ny"),
        ("v", "b"),
        # An unaccented i or u beside another vowel is a glide; in "iu" and "ui", only the first is.
        (f"[uü](?=h?{_VOWEL}|y$)(?<!mu)|u(?={_VOWEL})|(?<=[aeoáéó])u|w", "w"),
        (f"i(?=h?{_VOWEL})|(?<=[aeoáéó])i|(?<={_VOWEL})y", "j"),
        ("y", "i"),
    )
]
_DEFAULT_PHONES = dict(zip("abdefgilmnoprstuáéíóúü", "abdefgilmnoprstuaeiouu", strict=True))


def transcribe_spanish(word: str) -> tuple[str, ...]:
    """Convert a Spanish word to phones.

    Parameters
    ----------
    word : str

    Returns
    -------
    tuple of str
        Empty if `word` has a character outside the Spanish alphabet.
    """
    word = unicodedata.normalize("NFC", word.lower())
    phones: list[str] = []
    position = 0
    while position < len(word):
        for pattern, replacement in _RULES:
            if match := pattern.match(word, position):
                phones += replacement
                position = match.end()
                break
        else:
            if word[position] not in _DEFAULT_PHONES:
                return ()
            phones.append(_DEFAULT_PHONES[word[position]])
            position += 1
    return tuple(phones)
