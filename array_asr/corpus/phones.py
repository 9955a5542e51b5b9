"""Natural classes of phones: ARPAbet in upper case, Spanish in lower case."""

import unicodedata
from collections.abc import Sequence
from functools import cache

_CLASS_MEMBERS = {
    "vowel": "AA AE AH AO AW AX AXR AY EH ER EY IH IX IY OW OY UH UW a e i o u",
    "high": "IH IX IY UH UW i u",
    "low": "AA AE AO AW AY a",
    "front": "AE EH EY IH IY e i",
    "back": "AA AO OW OY UH UW o u",
    "central": "AH AX AXR ER IX a",
    "round": "AO OW OY UH UW W o u w",
    "lax": "AE AH AX EH IH IX UH",
    "diphthong": "AW AY EY OW OY",
    "ends-front": "AY EY IY OY Y i j",
    "ends-round": "AW OW UW W u w",
    "rhotic": "AXR ER R r rr",
    "glide": "W Y j w",
    "liquid": "L R l r rr",
    "lateral": "L l",
    "nasal": "M N NG m n ny",
    "stop": "B D DX G K P T b d g k p t",
    "affricate": "CH JH ch",
    "fricative": "DH F HH S SH TH V Z ZH f s x y",
    "strident": "CH JH S SH Z ZH ch s",
    "voiceless": "CH F HH K P S SH T TH ch f k p s t x",
    "labial": "B F M P V W b f m p w",
    "dental": "DH TH",
    "alveolar": "D DX L N S T Z d l n r rr s t",
    "palatal": "CH JH SH Y ZH ch j ny y",
    "velar": "G K NG g k x",
    "glottal": "HH",
}
_BASE_CLASSES = {name: frozenset(members.split()) for name, members in _CLASS_MEMBERS.items()}
_KNOWN_PHONES = frozenset.union(*_BASE_CLASSES.values())
_SONORANTS = frozenset.union(*(_BASE_CLASSES[name] for name in ("vowel", "glide", "liquid", "nasal")))

PHONE_CLASSES: dict[str, frozenset[str]] = {
    **_BASE_CLASSES,
    "consonant": _KNOWN_PHONES - _BASE_CLASSES["vowel"],
    "sonorant": _SONORANTS,
    "fricated": _BASE_CLASSES["fricative"] | _BASE_CLASSES["affricate"],
    "voiced-obstruent": _KNOWN_PHONES - _SONORANTS - _BASE_CLASSES["voiceless"],
}
"""The phones of each natural class."""

DISTINCTIVE_FEATURES = ("sonorant", "fricated", "strident", "round", "high", "diphthong", "nasal")
"""Hasegawa-Johnson et al., section 3: three of the initial phone, three of the vowel, one of the final."""

_VOWEL_LETTERS = "aeiou@æɑɒɐɔəɚɛɜɝɪɨɯʊʌʏøœ"


@cache
def get_phone_classes(phone: str) -> frozenset[str]:
    """Return the natural classes of a phone.

    Parameters
    ----------
    phone : str
        A phone of an unknown alphabet is a vowel if it starts with a vowel letter.

    Returns
    -------
    frozenset of str
        Keys of `PHONE_CLASSES`.
    """
    if phone in _KNOWN_PHONES:
        return frozenset(name for name, members in PHONE_CLASSES.items() if phone in members)
    letter = unicodedata.normalize("NFD", phone.lower()).lstrip("'\u02c8\u02cc")[:1]
    return frozenset({"vowel", "sonorant"} if letter and letter in _VOWEL_LETTERS else {"consonant"})


def is_vowel(phone: str) -> bool:
    """Test whether a phone is in the class "vowel".

    Parameters
    ----------
    phone : str

    Returns
    -------
    bool
    """
    return "vowel" in get_phone_classes(phone)


def strip_stress(phone: str) -> str:
    """Remove the stress digit of an ARPAbet vowel.

    Parameters
    ----------
    phone : str

    Returns
    -------
    str
        Any other phone is unchanged.
    """
    return phone[:-1] if phone.endswith(("0", "1", "2")) and phone[:-1] in PHONE_CLASSES["vowel"] else phone


def count_syllables(phones: Sequence[str]) -> int:
    """Count the syllables of a pronunciation as its vowels.

    Parameters
    ----------
    phones : sequence of str

    Returns
    -------
    int
    """
    return sum(map(is_vowel, phones))


def compute_phone_distance(first: str, second: str) -> float:
    """Compute a smoothed Jaccard distance between the classes of two phones.

    Parameters
    ----------
    first, second : str

    Returns
    -------
    float
        From 0 for identical phones to 1 for phones with no class in common.
    """
    if first == second:
        return 0.0
    first_classes, second_classes = get_phone_classes(first), get_phone_classes(second)
    return 1 - len(first_classes & second_classes) / (len(first_classes | second_classes) + 1)


def compute_distinctive_features(phones: Sequence[str]) -> tuple[bool, ...]:
    """Compute the values of `DISTINCTIVE_FEATURES` for a pronunciation.

    The vowel features describe the first vowel. A preceding /w/ makes it round, as the paper labels "one",
    and a following glide makes it a diphthong.

    Parameters
    ----------
    phones : sequence of str

    Returns
    -------
    tuple of bool
    """
    index = next((index for index, phone in enumerate(phones) if is_vowel(phone)), 0)
    initial, vowel, final = map(get_phone_classes, (phones[0], phones[index], phones[-1]))
    return (
        "sonorant" in initial,
        "fricated" in initial,
        "strident" in initial,
        any("round" in get_phone_classes(phone) for phone in phones[max(0, index - 1) : index + 1]),
        "high" in vowel,
        "diphthong" in vowel or any(phone in ("j", "w") for phone in phones[index + 1 : index + 2]),
        "nasal" in final,
    )
