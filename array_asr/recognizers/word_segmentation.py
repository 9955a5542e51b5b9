"""Segmentation of a stream into words, by a loop over the word models of a recognizer's HMM."""

from dataclasses import replace
from weakref import WeakKeyDictionary

from array_asr.core.types import Array
from array_asr.frontend.stream import Stream
from array_asr.hmm.decoders import Decoder
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.grammar import WordLoop
from array_asr.hmm.graph import StateGraph
from array_asr.hmm.topology import build_word_graph
from array_asr.recognizers.ensemble import Ensemble
from array_asr.recognizers.hmm_base import HmmRecognizer
from array_asr.recognizers.hybrid import Hybrid
from array_asr.recognizers.phone_hmm import PhoneHmm
from array_asr.recognizers.protocol import Recognizer
from array_asr.recognizers.robust_word_hmm import RobustWordHmm
from array_asr.recognizers.word_hmm import WordHmm

_INSERTION_PENALTY = 120.0  # log-likelihood

_word_loops: WeakKeyDictionary[HmmRecognizer, tuple[list[str], WordLoop]] = WeakKeyDictionary()


def find_word_spans(recognizer: Recognizer, stream: Stream) -> list[slice]:
    """Divide the speech of a stream into the most likely sequence of the recognizer's words.

    Parameters
    ----------
    recognizer : Recognizer
    stream : Stream

    Returns
    -------
    list of slice
        Frame indices into `stream.power`, in order and within `stream.span`. Any speech is divided, even if
        it has none of those words. Empty if the recognizer has no HMM, or if no word fits.
    """
    hmm = recognizer.hmm if isinstance(recognizer, Ensemble | Hybrid) else recognizer
    if not isinstance(hmm, HmmRecognizer):
        return []
    loop, offset = _get_word_loop(hmm), hmm.get_decoding_window(stream).start
    spans = (
        slice(max(offset + span.start, stream.span.start), min(offset + span.stop, stream.span.stop))
        for span in loop.find_word_spans(*_compute_search_input(hmm, stream))
    )
    return [span for span in spans if span.start < span.stop]


def _get_word_loop(hmm: HmmRecognizer) -> WordLoop:
    """Return the loop over an HMM's words, which is cached until `use` replaces `hmm.words`."""
    cached = _word_loops.get(hmm)
    if cached is None or cached[0] is not hmm.words:
        # Inactive words and background sounds get their own spans, so that they are rejected separately.
        words = hmm.state_indices if isinstance(hmm, RobustWordHmm) else hmm.words
        graphs = [_build_disfluent_graph(hmm, word) for word in words]
        loop = WordLoop.from_word_graphs(graphs, len(hmm.gaussians.log_weights), _INSERTION_PENALTY)
        cached = _word_loops[hmm] = hmm.words, loop
    return cached[1]


def _build_disfluent_graph(hmm: HmmRecognizer, word: str) -> StateGraph:
    """Return a word's graph with false starts and pauses, which a plain model would take for more words."""
    if hmm.topology.false_start_probability or not isinstance(hmm, WordHmm | PhoneHmm):
        return hmm.build_word_graph(word)
    topology = replace(RobustWordHmm.topology, skip_probability=hmm.topology.skip_probability)
    return build_word_graph(hmm.get_state_sequences(word), hmm.self_loop_probabilities, topology)


def _compute_search_input(hmm: HmmRecognizer, stream: Stream) -> tuple[GaussianMixtures, Array]:
    """Return the emissions for a stream, and the (frames, 1, terms) terms of its decoding window."""
    # Boundaries need no warp search, which is left to the recognition of each word.
    decoder = Decoder("word-loop", time_scales=(hmm.time_scale,))
    return hmm.compute_search_input(stream, decoder)
