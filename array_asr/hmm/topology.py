"""Construction of a word graph from sequences of emission indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

from array_asr.core.types import Array
from array_asr.hmm.graph import StateGraph

SILENCE_INDEX = 0
"""The emission index of the silence model."""

type StateSequences = Sequence[Sequence[Sequence[int]]]
"""Emission indices by part, alternative and state. Optional silence separates consecutive parts."""


@dataclass(frozen=True)
class Topology:
    """Probabilities of the arcs added to a left-to-right HMM. Zero omits the arcs."""

    skip_probability: float = 0.0
    """Of skipping one state, given that a state is left. It models fast speech and deleted consonants."""
    false_start_probability: float = 0.0
    """Of stopping in the first part of the word, pausing and restarting."""
    pause_probability: float = 0.0
    """Of a pause within the word."""


MAX_STATE_COUNT = 200
"""Per word. Alignment needs memory proportional to frames x states."""

_FALSE_START_FRACTION = 0.6
_STATES_PER_PAUSE = 3


def build_word_graph(state_sequences: StateSequences, self_loops: Array, topology: Topology) -> StateGraph:
    """Build the graph of one word, with optional leading and trailing silence.

    Parameters
    ----------
    state_sequences : StateSequences
    self_loops : ndarray of shape (emissions,)
        The self-loop probability of each emission index.
    topology : Topology

    Returns
    -------
    StateGraph
    """
    emission_indices: list[int] = []
    arcs: dict[tuple[int, int], float] = {}

    def add_silence() -> int:
        emission_indices.append(SILENCE_INDEX)
        arcs[len(emission_indices) - 1, len(emission_indices) - 1] = 0.0
        return len(emission_indices) - 1

    def add_chain(rows: Sequence[int]) -> range:
        states = range(len(emission_indices), len(emission_indices) + len(rows))
        emission_indices.extend(rows)
        for state, row in zip(states, rows, strict=True):
            arcs[state, state] = log(self_loops[row])
            if state + 1 in states:
                arcs[state, state + 1] = log((1 - self_loops[row]) * (1 - topology.skip_probability))
            if state + 2 in states and topology.skip_probability:
                arcs[state, state + 2] = log((1 - self_loops[row]) * topology.skip_probability)
        return states

    def connect_states(sources: dict[int, float], targets: dict[int, float]) -> None:
        arcs.update({(s, t): sources[s] + targets[t] for s in sources for t in targets})

    entry = {add_silence(): 0.0}
    ends = dict(entry)
    if topology.false_start_probability:
        attempts = [
            add_chain(rows[: max(1, round(_FALSE_START_FRACTION * len(rows)))]) for rows in state_sequences[0]
        ]
        restart_silence = add_silence()
        starts = {attempt[0]: log(topology.false_start_probability) for attempt in attempts}
        connect_states({0: 0.0, restart_silence: 0.0}, starts)
        connect_states({state: 0.0 for attempt in attempts for state in attempt[1:]}, {restart_silence: 0.0})
        entry |= starts
        ends[restart_silence] = 0.0
    for part_index, alternatives in enumerate(state_sequences):
        chains = [add_chain(rows) for rows in alternatives]
        starts = {chain[0]: 0.0 for chain in chains}
        connect_states(ends, starts)
        if part_index == 0:
            entry |= starts
        ends = {chain[-1]: log(1 - self_loops[emission_indices[chain[-1]]]) for chain in chains}
        trailing_silence = add_silence()
        connect_states(ends, {trailing_silence: 0.0})
        ends[trailing_silence] = 0.0
        for chain in chains if topology.pause_probability else ():
            for index in range(_STATES_PER_PAUSE, len(chain) - 1, _STATES_PER_PAUSE):
                pause, log_weight = {add_silence(): 0.0}, log(topology.pause_probability)
                connect_states(dict.fromkeys(chain[index - 1 : index + 1], log_weight), pause)
                connect_states(pause, dict.fromkeys(chain[index : index + 2], 0.0))
    return StateGraph.from_arcs(emission_indices, arcs, entry, ends)
