"""State tying by phonetic decision trees (Young, Odell and Woodland 1994).

Each state of each phone has a tree of questions about the adjacent phones, so a context that is absent from
the training data still reaches a leaf. A monophone model is the case where every tree is a leaf.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from array_asr.core.types import Array
from array_asr.corpus.phones import PHONE_CLASSES, compute_phone_distance, get_phone_classes, is_vowel

STATES_PER_PHONE = 3
WORD_BOUNDARY = ""
"""The context at either end of a word."""

_BEFORE_R = " before R"
# An untrained vowel is approximated better by an adjacent vowel than by its own rhotic variant.
_RHOTIC_DISTANCE = 0.4

type DecisionTree = int | list[Any]
"""The emission index of a leaf, or [side, class or phone, subtree if true, subtree if false]."""


class Triphone(NamedTuple):
    """A phone with its left and right context."""

    left: str
    phone: str
    right: str


def build_triphones(phones: Sequence[str], *, split_rhotic_vowels: bool = False) -> list[Triphone]:
    """Attach the context to each phone of a word.

    Parameters
    ----------
    phones : sequence of str
    split_rhotic_vowels : bool
        Treat a vowel before English R as a separate phone: the vowels of "four" and "off" differ.

    Returns
    -------
    list of Triphone
    """
    right_contexts = [*phones[1:], WORD_BOUNDARY]
    centres = [
        phone + _BEFORE_R * (split_rhotic_vowels and right == "R" and is_vowel(phone))
        for phone, right in zip(phones, right_contexts, strict=True)
    ]
    return list(map(Triphone, [WORD_BOUNDARY, *phones], centres, right_contexts, strict=False))


@dataclass(frozen=True)
class StateTying:
    """The mapping from triphones to emission indices."""

    trees: Mapping[str, Sequence[DecisionTree]]
    """For each phone, a tree for each of its states."""

    @classmethod
    def from_monophones(
        cls, phones: Iterable[str], state_count: int, first_emission_index: int
    ) -> StateTying:
        """Assign consecutive emission indices to the states of each phone, regardless of context.

        Parameters
        ----------
        phones : iterable of str
        state_count : int
            States per phone.
        first_emission_index : int

        Returns
        -------
        StateTying
        """
        emission_counter = count(first_emission_index)
        return cls({phone: [next(emission_counter) for _ in range(state_count)] for phone in sorted(phones)})

    def find_nearest_phone(self, phone: str) -> str:
        """Return `phone` if it was trained, otherwise the most similar trained phone.

        Parameters
        ----------
        phone : str

        Returns
        -------
        str
        """
        if phone in self.trees:
            return phone
        return min(self.trees, key=partial(compute_allophone_distance, phone))

    def get_emission_indices(self, triphone: Triphone) -> list[int]:
        """Look up the emission index of each state of a triphone.

        Parameters
        ----------
        triphone : Triphone

        Returns
        -------
        list of int
        """
        rows = []
        for tree in self.trees[self.find_nearest_phone(triphone.phone)]:
            while not isinstance(tree, int):
                side, name, yes, no = tree
                tree = yes if _answer_question(getattr(triphone, side), name) else no
            rows.append(tree)
        return rows


@dataclass(frozen=True)
class UntiedStates(StateTying):
    """Separate emission indices for every triphone."""

    rows_by_triphone: dict[Triphone, list[int]]

    def get_emission_indices(self, triphone: Triphone) -> list[int]:
        return self.rows_by_triphone[triphone]


def build_decision_trees(
    moments: Mapping[Triphone, Array], first_emission_index: int, *, min_frame_count: float, min_gain: float
) -> StateTying:
    """Grow a tree for each state of each phone by greedy splitting.

    Parameters
    ----------
    moments : mapping of Triphone to ndarray of shape (states, 3, dims)
        The sums of 1, x and x squared over the frames of each state.
    first_emission_index : int
    min_frame_count : float
        The minimum on each side of a split.
    min_gain : float
        The minimum log-likelihood gain of a split.

    Returns
    -------
    StateTying
    """
    emission_counter = count(first_emission_index)
    total = np.sum(list(moments.values()), axis=(0, 1))
    variance_floor = 0.05 * (total[2] / total[0] - (total[1] / total[0]) ** 2) + 1e-8
    compute_score = partial(_compute_log_likelihood, variance_floor=variance_floor)

    def grow_tree(sums: Array, answers: Array, questions: list[tuple[str, str]]) -> DecisionTree:
        node_sums = sums.sum(axis=0)
        yes_sums = np.tensordot(answers, sums, 1)
        gains = compute_score(yes_sums) + compute_score(node_sums - yes_sums) - compute_score(node_sums)
        gains[np.minimum(yes_sums[:, 0, 0], node_sums[0, 0] - yes_sums[:, 0, 0]) < min_frame_count] = -np.inf
        # Rounding resolves ties in favour of the first question, so classes precede single phones.
        if gains[best := np.round(gains, 4).argmax()] < min_gain:
            return next(emission_counter)
        branches = (
            grow_tree(sums[mask], answers[:, mask], questions) for mask in (answers[best], ~answers[best])
        )
        return [*questions[best], *branches]

    trees = {}
    for phone in sorted({triphone.phone for triphone in moments}):
        triphones = [triphone for triphone in moments if triphone.phone == phone]
        neighbours = {other for triphone in triphones for other in (triphone.left, triphone.right)}
        names = [*PHONE_CLASSES, *sorted(neighbours)]
        questions = [(side, name) for name in names for side in ("left", "right")]
        table = {other: np.array([_answer_question(other, name) for name in names]) for other in neighbours}
        answers = np.array([(table[left], table[right]) for left, _, right in triphones]).T
        answers = answers.reshape(len(questions), -1)
        sums = np.array([moments[triphone] for triphone in triphones])
        trees[phone] = [grow_tree(sums[:, state], answers, questions) for state in range(sums.shape[1])]
    return StateTying(trees)


def compute_allophone_distance(first: str, second: str) -> float:
    """Compute the phone distance, plus a penalty if only one of the phones is rhotic.

    Parameters
    ----------
    first, second : str
        Any part of a `Triphone`. `WORD_BOUNDARY` has the distance 1 from every phone.

    Returns
    -------
    float
    """
    if WORD_BOUNDARY in (first, second):
        return float(first != second)
    differ_in_rhoticity = first.endswith(_BEFORE_R) != second.endswith(_BEFORE_R)
    base_phones = (phone.removesuffix(_BEFORE_R) for phone in (first, second))
    return compute_phone_distance(*base_phones) + _RHOTIC_DISTANCE * differ_in_rhoticity


def _answer_question(neighbour: str, name: str) -> bool:
    """Return whether a context is the phone `name` or belongs to the class `name`."""
    return neighbour == name or (neighbour != WORD_BOUNDARY and name in get_phone_classes(neighbour))


def _compute_log_likelihood(sums: Array, variance_floor: Array) -> Array:
    """Return the log-likelihood of frames under their own diagonal Gaussian, minus a constant per frame."""
    frame_counts = np.maximum(sums[..., 0, :], 1e-9)
    variances = sums[..., 2, :] / frame_counts - (sums[..., 1, :] / frame_counts) ** 2
    return -0.5 * (frame_counts * np.log(np.maximum(variances, variance_floor))).sum(axis=-1)
