"""Run times of single stages against equivalent libraries, on one word and on 30 s of audio."""

import numpy as np
import soundfile
from bench_hmmlearn import compute_kaldi_cepstra
lazy from nara_wpe.wpe import wpe

from array_asr import ArrayRecognizer, Recording
from array_asr.audio.writer import write_audio
from array_asr.beamforming.enhance import enhance
from array_asr.beamforming.wpe import select_tap_count
from array_asr.frontend.features import FeatureSettings, extract_features
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE, compute_istft, compute_power, compute_stft
from array_asr.hmm.graph import StateGraph
from array_asr.hmm.hmmlearn_models import build_search_model
from array_asr.hmm.search import compute_word_scores
from array_asr.recognizers.hmmlearn_hmm import HmmlearnRecognizer
from speed.measuring import format_verdict, measure_ms_per_item

SETTINGS = FeatureSettings()
WPE_TARGET_SPEEDUP = 3


def compute_mfcc(samples):
    """Return each channel's MFCC with deltas."""
    framing = SETTINGS.framing
    spectra = compute_stft(samples, framing.window_length, framing.hop_length, framing.fft_size)
    return [extract_features(power, SETTINGS) for power in compute_power(spectra)]


def compute_kaldi_mfcc(samples):
    """Return each channel's MFCC from kaldi-native-fbank, which computes no deltas."""
    return [compute_kaldi_cepstra(signal, WORKING_SAMPLE_RATE) for signal in samples]


def create_enhancers(benchmark):
    """Return file-to-file `wpe-mvdr` and nara_wpe; the latter uses the same STFT and does not beamform."""

    def enhance_file(path):
        write_audio(benchmark.create_path(".wav"), enhance(Recording.load(path), "wpe-mvdr").recording)

    def dereverberate_with_nara(path):
        samples = soundfile.read(path, dtype="float32")[0].T
        # nara_wpe's own STFT returns complex128.
        spectra = compute_stft(samples, 512, 128, 512).transpose(2, 0, 1).astype(complex)
        dereverberated = wpe(spectra, taps=select_tap_count(*spectra.shape[1:]), delay=3, iterations=2)
        soundfile.write(
            benchmark.create_path(".wav"),
            compute_istft(dereverberated[:, 0].T, 512, 128, samples.shape[1]),
            WORKING_SAMPLE_RATE,
        )

    return enhance_file, dereverberate_with_nara


def create_scorers(benchmark):
    """Return functions that score the same word models with array_asr and with hmmlearn."""
    recognizer = ArrayRecognizer("hmmlearn", combiner="single").fit(benchmark.train).model_.recognizer
    assert isinstance(recognizer, HmmlearnRecognizer)
    models = list(recognizer.models.values())
    (graphs, gaussians), hmmlearn_models = build_search_model(models), [hmm.to_hmmlearn() for hmm in models]
    graph = StateGraph.build_union(graphs)
    return (
        lambda frames: compute_word_scores(graph, gaussians, gaussians.expand_features(frames[:, None])),
        lambda frames: [hmm.decode(frames) for hmm in hmmlearn_models],
    )


def compare_with_libraries(benchmark):
    """Yield the time per input of each stage and of its peer library."""
    yield "Work", "Input", "Ours (ms)", "Peer", "ms", "Times as fast", "Target"
    words, long_path = benchmark.test[:10], benchmark.create_path(".wav")
    concatenated = np.hstack([take.load().samples for take in benchmark.test[:30]])[
        :, : 30 * WORKING_SAMPLE_RATE
    ]
    write_audio(long_path, Recording(concatenated, WORKING_SAMPLE_RATE))
    comparisons = [
        (
            "MFCC of 7 channels",
            "kaldi-native-fbank",
            (compute_mfcc, compute_kaldi_mfcc),
            lambda _, samples: samples,
            None,
        ),
        (
            "Viterbi, all words",
            "hmmlearn",
            create_scorers(benchmark),
            lambda _, samples: compute_mfcc(samples[:1])[0],
            None,
        ),
        (
            "`enhance` by `wpe-mvdr`",
            "nara_wpe",
            create_enhancers(benchmark),
            lambda path, _: path,
            WPE_TARGET_SPEEDUP,
        ),
    ]
    for task, peer, functions, get_input, target in comparisons:
        for size, paths in {"a word": [take.path for take in words], "30 s": [long_path]}.items():
            items = [get_input(path, Recording.load(path).samples) for path in paths]
            # The rounds alternate, so that load affects both functions equally.
            rounds = [[measure_ms_per_item(function, items, 1) for function in functions] for _ in range(2)]
            own_ms, peer_ms = np.min(rounds, axis=0)
            outcome = format_verdict(target, peer_ms / own_ms >= target) if target else ""
            yield task, size, f"{own_ms:.2f}", peer, f"{peer_ms:.1f}", f"{peer_ms / own_ms:.1f}", outcome
