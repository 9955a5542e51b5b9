"""A set of word HMMs with noise compensation, from which subsets and coarser models are derived."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np

from array_asr.core.types import Array
from array_asr.hmm.compensation import CleanModel
from array_asr.hmm.estimation import compute_uniform_alignment
from array_asr.hmm.graph import StateGraph
from array_asr.hmm.topology import SILENCE_INDEX, Topology, build_word_graph

_MIN_SELF_LOOP_PROBABILITY = 0.2


@dataclass(frozen=True, eq=False)
class WordModels:
    """Left-to-right models whose emissions are consecutive: the silence, then each word's states."""

    word_rows: Sequence[range]
    """The emission indices of each word."""
    clean_model: CleanModel
    log_weights: Array
    """(emissions, mixtures)"""
    self_loop_probabilities: Array
    source_rows: Array
    """(emissions,) ascending. The emission indices in the complete set, of which this may be a subset."""
    word_graphs: Sequence[StateGraph]
    """Their emission indices are among `source_rows`."""

    @cached_property
    def graph(self) -> StateGraph:
        """The union of the word graphs."""
        return StateGraph.build_union(self.word_graphs, self.source_rows)

    def select_words(self, word_indices: Sequence[int]) -> WordModels:
        """Return the silence and a subset of the words.

        Parameters
        ----------
        word_indices : sequence of int
            In ascending order.

        Returns
        -------
        WordModels
        """
        selected = [self.word_rows[index] for index in word_indices]
        rows = np.concatenate([[SILENCE_INDEX], *(np.arange(one.start, one.stop) for one in selected)])
        word_rows = allocate_word_rows(map(len, selected))
        clean, mixture_count = self.clean_model, self.log_weights.shape[1]
        components = (mixture_count * rows[:, None] + np.arange(mixture_count)).ravel()
        offsets = np.array([SILENCE_INDEX, *(mixture_count * one.start for one in word_rows)])
        return WordModels(
            word_rows,
            CleanModel(clean.log_bands[components], clean.frame_counts[components], offsets, clean.floor),
            self.log_weights[rows],
            self.self_loop_probabilities[rows],
            self.source_rows[rows],
            [self.word_graphs[index] for index in word_indices],
        )

    def merge_states(self, factor: int, topology: Topology) -> WordModels:
        """Build models for every `factor`-th frame, with one Gaussian for each `factor` adjacent states.

        Parameters
        ----------
        factor : int
        topology : Topology

        Returns
        -------
        WordModels
        """
        word_rows = allocate_word_rows(-(-len(rows) // factor) for rows in self.word_rows)
        labels = [
            merged.start + compute_uniform_alignment(len(rows), len(merged))
            for rows, merged in zip(self.word_rows, word_rows, strict=True)
        ]
        starts = np.flatnonzero(np.diff(np.concatenate([[SILENCE_INDEX], *labels]), prepend=-1))
        clean, component_starts = self.clean_model, starts * self.log_weights.shape[1]
        counts = clean.frame_counts + np.float32(1e-3)
        frame_counts = np.add.reduceat(counts, component_starts)
        sums = np.add.reduceat(counts[:, None, None] * clean.log_bands, component_starts)
        offsets = np.array([SILENCE_INDEX, *(rows.start for rows in word_rows)])
        durations = np.add.reduceat(1 / (1 - self.self_loop_probabilities), starts) / factor
        self_loops = np.maximum(1 - 1 / durations, _MIN_SELF_LOOP_PROBABILITY)
        return WordModels(
            word_rows,
            CleanModel(sums / frame_counts[:, None, None], frame_counts, offsets, clean.floor),
            np.zeros((len(starts), 1), np.float32),
            self_loops,
            np.arange(len(starts)),
            [build_word_graph([[rows]], self_loops, topology) for rows in word_rows],
        )


def allocate_word_rows(state_counts: Iterable[int]) -> list[range]:
    """Assign consecutive emission indices, after that of the silence, to the states of each word.

    Parameters
    ----------
    state_counts : iterable of int

    Returns
    -------
    list of range
    """
    return list(starmap(range, pairwise(accumulate(state_counts, initial=SILENCE_INDEX + 1))))
