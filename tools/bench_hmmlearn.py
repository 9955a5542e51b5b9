"""Measure the word error rate of hmmlearn models with another library's MFCC, before and after import.

    python tools/bench_hmmlearn.py TRAIN.csv TEST.csv

It requires the bench extra, and also measures python_speech_features and librosa if they are installed.
"""

import argparse
import logging
from importlib.util import find_spec

import numpy as np
from hmmlearn.hmm import GaussianHMM
from scipy.signal import savgol_filter
lazy import kaldi_native_fbank
lazy import librosa
lazy import python_speech_features

from array_asr import Corpus, import_hmmlearn
from array_asr.hmm.decoders import DECODERS

STATE_COUNT = 8


def append_deltas(static, width):
    """Append first and second derivatives, estimated over `width` frames."""
    deltas = savgol_filter(static, width, 1, deriv=1, axis=0, mode="nearest")
    return np.hstack([static, deltas, savgol_filter(deltas, width, 1, deriv=1, axis=0, mode="nearest")])


def compute_kaldi_cepstra(signal, rate):
    """Return kaldi-native-fbank's MFCC without dither, shaped (frames, cepstra)."""
    options = kaldi_native_fbank.MfccOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = rate, 0
    computer = kaldi_native_fbank.OnlineMfcc(options)
    computer.accept_waveform(rate, (2**15 * signal).tolist())
    computer.input_finished()
    return np.array([computer.get_frame(frame) for frame in range(computer.num_frames_ready)])


def extract_kaldi_features(signal, rate):
    """Return kaldi-native-fbank's MFCC with mean removal and deltas."""
    static = compute_kaldi_cepstra(signal, rate)
    return append_deltas(static - static.mean(axis=0), 5)


def extract_psf_features(signal, rate):
    """Return python_speech_features' MFCC with deltas."""
    return append_deltas(python_speech_features.mfcc(2**15 * signal, rate), 5)


def extract_librosa_features(signal, rate):
    """Return librosa's MFCC with deltas."""
    return append_deltas(librosa.feature.mfcc(y=signal, sr=rate, n_mfcc=13, n_fft=512, hop_length=160).T, 9)


def extract_take_features(extractor, take):
    """Apply `extractor` to the first channel of a take."""
    recording = take.load()
    return extractor(recording.samples[0], recording.rate)


def train_word_model(sequences):
    """Fit a left-to-right GaussianHMM, initialised from a uniform alignment."""
    state_frames = zip(*(np.array_split(sequence, STATE_COUNT) for sequence in sequences), strict=True)
    model = GaussianHMM(STATE_COUNT, init_params="c", params="mct")
    model.startprob_ = np.eye(STATE_COUNT)[0]
    model.transmat_ = np.diag([0.8] * (STATE_COUNT - 1) + [1]) + 0.2 * np.eye(STATE_COUNT, k=1)
    model.means_ = np.array([np.vstack(state).mean(axis=0) for state in state_frames])
    return model.fit(np.vstack(sequences), list(map(len, sequences)))


def main():
    """Parse the command line and print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs=2)
    train, test = map(Corpus.load, parser.parse_args().corpora)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print(f"| Features | Mapping fit | In hmmlearn | {' | '.join(DECODERS)} |")
    print(f"{'| --- ' * (3 + len(DECODERS))}|")
    extractors = {
        "kaldi_native_fbank": extract_kaldi_features,
        "python_speech_features": extract_psf_features,
        "librosa": extract_librosa_features,
    }
    for library, extractor in extractors.items():
        if not find_spec(library):
            continue
        models = {
            word: train_word_model(
                [extract_take_features(extractor, take) for take in train if take.word == word]
            )
            for word in train.words
        }
        is_correct = []
        for take in test:
            features = extract_take_features(extractor, take)
            log_likelihoods = {word: model.score(features) for word, model in models.items()}
            is_correct.append(max(log_likelihoods, key=log_likelihoods.__getitem__) == take.word)
        estimator = import_hmmlearn(models, extractor, train)
        scores = [np.mean(is_correct), *(estimator.set_params(decoder=name).score(test) for name in DECODERS)]
        mapping_fit = next(part for part in estimator.notes_[0].split() if part.endswith("%"))
        print(f"| {library} | {mapping_fit} | {' | '.join(f'{100 - 100 * score:.1f}' for score in scores)} |")


if __name__ == "__main__":
    main()
