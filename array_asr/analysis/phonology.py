"""Classification of the errors in a misrecognised word (Hasegawa-Johnson et al., table 2)."""

from collections import Counter
from collections.abc import Sequence
from itertools import product

from array_asr.corpus.lexicon import Pronunciation
from array_asr.corpus.phones import compute_phone_distance, count_syllables, is_vowel

CONSONANT_POSITIONS = ("initial", "medial", "final")
EDIT_OPERATIONS = ("deletion", "insertion", "substitution")
ERROR_TYPES = (
    *(f"{position}_{operation}" for position in CONSONANT_POSITIONS for operation in EDIT_OPERATIONS),
    "vowel_substitution",
    "syllable_count",
    "word_deletion",
)

# The cumulative cost and the error types of a partial alignment.
type _EditPath = tuple[float, tuple[str, ...]]


def count_phonological_errors(
    references: Sequence[Pronunciation], hypotheses: Sequence[Pronunciation]
) -> Counter[str]:
    """Count the errors between a spoken word and a response.

    Homophones have none. Otherwise the closest two distinct pronunciations are aligned, so that a shared
    weak form, as of "are" and "or", does not make the words equal.

    Parameters
    ----------
    references, hypotheses : sequence of Pronunciation
        The pronunciations of the spoken word and of the response, with the primary one first.

    Returns
    -------
    Counter of str
        The count of each member of `ERROR_TYPES` that occurs.
    """
    if references[0] == hypotheses[0]:
        return Counter()
    pairs = product(references, hypotheses)
    return Counter(min(_align_phones(first, second) for first, second in pairs if first != second)[1])


def _align_phones(reference: Pronunciation, hypothesis: Pronunciation) -> _EditPath:
    """Return the minimum-cost edit path. Vowels substitute only for vowels, and their gaps cost double."""
    vowel_indices = [index for index, phone in enumerate(reference) if is_vowel(phone)] or [len(reference)]

    def get_position(index: int) -> str:
        return "initial" if index <= vowel_indices[0] else "final" if index > vowel_indices[-1] else "medial"

    def append_gap(path: _EditPath, phone: str, error: str) -> _EditPath:
        return (path[0] + 2, path[1]) if is_vowel(phone) else (path[0] + 1, (*path[1], error))

    best_paths: dict[tuple[int, int], _EditPath] = {}
    for i, j in product(range(len(reference) + 1), range(len(hypothesis) + 1)):
        candidates = []
        if i:
            error = f"{get_position(i - 1)}_deletion"
            candidates.append(append_gap(best_paths[i - 1, j], reference[i - 1], error))
        if j:
            error = f"{get_position(i)}_insertion"
            candidates.append(append_gap(best_paths[i, j - 1], hypothesis[j - 1], error))
        if i and j and is_vowel(reference[i - 1]) == is_vowel(hypothesis[j - 1]):
            cost, errors = best_paths[i - 1, j - 1]
            if reference[i - 1] != hypothesis[j - 1]:
                cost += 0.6 + 0.8 * compute_phone_distance(reference[i - 1], hypothesis[j - 1])
                errors += (f"{'vowel' if is_vowel(reference[i - 1]) else get_position(i - 1)}_substitution",)
            candidates.append((cost, errors))
        best_paths[i, j] = min(candidates, default=(0.0, ()))
    cost, errors = best_paths[len(reference), len(hypothesis)]
    return cost, errors + ("syllable_count",) * (count_syllables(reference) != count_syllables(hypothesis))
