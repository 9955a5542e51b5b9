"""The hmmlearn baseline, and imported models."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM, GaussianHMM
from scipy.fft import dct
from scipy.signal import spectrogram

from array_asr import ArrayRecognizer, ChoiceError, InputError, import_hmmlearn, word_features
from array_asr.frontend.feature_mapping import fit_feature_mapping
from array_asr.hmm.decoders import DECODERS
from tests.factories import SAMPLE_RATE, WORDS, simulate_recording, synthesize_word


def make_takes(seed, takes_per_word=1, words=WORDS, **synthesis_options):
    rng = np.random.default_rng(seed)
    labels = [word for word in words for _ in range(takes_per_word)]
    return [
        simulate_recording(
            synthesize_word(word, rng, **synthesis_options), rng, channels=2, lead=0.3, tail=0.3
        )
        for word in labels
    ], labels


def compute_external_features(signal, rate):
    """Return features that differ from the package's in window, shift, filters, scale and deltas."""
    power = spectrogram(2**15 * signal, rate, "hamming", 320, 320 - 192, 512)[2].T
    corners = np.geomspace(400, 8200, 22) - 300
    bank = [np.interp(np.fft.rfftfreq(512, 1 / rate), corners[n : n + 3], [0, 1, 0]) for n in range(20)]
    static = dct(10 * np.log10(power @ np.transpose(bank)))[:, :10]
    return np.hstack([static, np.gradient(static, axis=0)])


def fit_hmmlearn_model(sequences, state_count=5):
    model = GaussianHMM(state_count, init_params="c", params="mc", n_iter=2, covars_weight=20)
    frames = np.vstack(sequences)
    model.covars_prior = 10 * frames.var(axis=0)
    model.startprob_ = np.eye(state_count)[0]
    model.transmat_ = np.diag([0.9] * (state_count - 1) + [1]) + 0.1 * np.eye(state_count, k=1)
    model.means_ = np.array([part.mean(axis=0) for part in np.array_split(sequences[0], state_count)])
    return model.fit(frames, list(map(len, sequences)))


def fit_word_models(extract_features, recordings, labels):
    sequences = [
        (label, extract_features(recording)) for recording, label in zip(recordings, labels, strict=True)
    ]
    return {
        word: fit_hmmlearn_model([f for label, f in sequences if label == word])
        for word in dict.fromkeys(labels)
    }


def extract_first_channel_features(recording):
    return word_features(recording)[0]


@pytest.fixture(scope="module")
def training_set():
    return make_takes(0, 2)


@pytest.fixture(scope="module")
def word_models(training_set):
    return fit_word_models(extract_first_channel_features, *training_set)


@pytest.fixture(scope="module")
def mapped_estimator(training_set):
    models = fit_word_models(
        lambda take: compute_external_features(take.samples[0, 4000:-4000], SAMPLE_RATE), *training_set
    )
    return import_hmmlearn(models, compute_external_features, training_set[0])


def save_and_load(estimator, directory):
    estimator.save(directory / "saved.model")
    return ArrayRecognizer.load(directory / "saved.model")


@pytest.mark.parametrize(("mixtures", "model_class"), [(1, GaussianHMM), (2, GMMHMM)])
def test_baseline_is_trained_by_hmmlearn_and_survives_reload(mixtures, model_class, tmp_path, monkeypatch):
    calls, words = [], WORDS[:3]
    for name in ("fit", "decode"):
        method = getattr(model_class, name)
        monkeypatch.setattr(model_class, name, lambda *args, m=method: calls.append(m.__name__) or m(*args))
    estimator = ArrayRecognizer("hmmlearn", combiner="vote", states=4, mixtures=mixtures).fit(
        *make_takes(0, 2, words)
    )
    recordings, labels = make_takes(1, 1, words)
    assert estimator.predict(recordings).tolist() == labels and set(calls) == {"fit"}
    assert save_and_load(estimator, tmp_path).recognize(recordings[0]) == estimator.recognize(recordings[0])


def test_short_take_reduces_model_size_with_note():
    recordings, labels = make_takes(0, 1, ("a", "i"))
    estimator = ArrayRecognizer("hmmlearn", combiner="single", states=60, mixtures=8).fit(recordings, labels)
    assert (
        estimator.predict(make_takes(1, 1, labels)[0]).tolist() == labels
        and "support only" in estimator.notes_[-1]
    )


def test_imported_model_scores_match_hmmlearn(word_models):
    recording = make_takes(1)[0][0]
    features, estimator = extract_first_channel_features(recording), import_hmmlearn(word_models, "mfcc")
    recognizer = estimator.model_.recognizer
    stream = estimator.prepare_utterance(recording).streams[0]
    expected = [model.decode(features)[0] / len(features) for model in word_models.values()]
    np.testing.assert_allclose(recognizer.score(stream).values, expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["hmmlearn", "imported-projection"])
def test_stored_model_scores_match_hmmlearn_when_its_import_is_blocked(name, tmp_path):
    model_path = Path(__file__).parents[1] / "models" / "format-1" / f"{name}.zip"
    (recording,), _ = make_takes(1, 1, ["sou"])
    np.save(tmp_path / "take.npy", recording.samples)
    script = """
import sys
sys.modules["hmmlearn"] = None
import json, numpy
from array_asr import ArrayRecognizer, Recording
estimator = ArrayRecognizer.load(sys.argv[1]).set_params(decoder="viterbi")
recording = Recording(numpy.load(sys.argv[2]), 16000)
scores = estimator.model_.recognizer.score(estimator.prepare_utterance(recording).streams[0])
print(json.dumps([estimator.recognize(recording).best, scores.values.tolist()]))
"""
    output = subprocess.check_output([sys.executable, "-c", script, model_path, tmp_path / "take.npy"])
    best, scores = json.loads(output)

    estimator = ArrayRecognizer.load(model_path)
    recognizer = estimator.model_.recognizer
    features = recognizer.extract_model_features(estimator.prepare_utterance(recording).streams[0])[:, 0]
    expected = [model.to_hmmlearn().decode(features)[0] for model in recognizer.models.values()]
    assert best == "sou"
    np.testing.assert_allclose(scores, np.divide(expected, len(features)), rtol=1e-4)


def test_training_without_hmmlearn_names_install_command(training_set, monkeypatch):
    monkeypatch.setitem(sys.modules, "hmmlearn", None)
    with pytest.raises(ChoiceError, match=r'pip install "\.\[hmmlearn\]"'):
        ArrayRecognizer("hmmlearn", combiner="single").fit(*training_set)


def test_dependency_check_needs_no_training_data(monkeypatch):
    monkeypatch.setitem(sys.modules, "hmmlearn", None)
    ArrayRecognizer().config.check_training_dependencies()
    with pytest.raises(ChoiceError, match="requires the hmmlearn package"):
        ArrayRecognizer("hmmlearn").config.check_training_dependencies()


@pytest.mark.parametrize("decoder", DECODERS)
def test_every_decoder_recognises_with_reloaded_imported_models(
    decoder, word_models, mapped_estimator, tmp_path
):
    recordings, labels = make_takes(1)
    for estimator in (import_hmmlearn(word_models, "mfcc"), mapped_estimator):
        assert (
            save_and_load(estimator, tmp_path).set_params(decoder=decoder).predict(recordings).tolist()
            == labels
        )


@pytest.mark.parametrize("warp", [0.85, 1.2])
def test_mate_recovers_known_warp_through_feature_mapping(warp, mapped_estimator, tmp_path):
    (recording,), _ = make_takes(1, 1, ["uae"], warp=warp)
    result = save_and_load(mapped_estimator, tmp_path).set_params(decoder="mate-freq").recognize(recording)
    assert result.best == "uae" and np.median(result.warp_path.frequency) == pytest.approx(warp, rel=0.06)


def test_feature_mapping_detects_frame_shift_and_delta_orders(training_set):
    mapping = fit_feature_mapping(
        lambda signal, rate: compute_external_features(signal, rate)[:, :10], training_set[0][:7]
    )
    assert (mapping.settings.shift, mapping.settings.delta_orders) == (0.012, 0)
    assert mapping.explained_variance > 0.9


def test_must_finish_lowers_score_of_word_prefix():
    models = fit_word_models(extract_first_channel_features, *make_takes(0, 2, ("aiu", "e")))
    (prefix,), _ = make_takes(1, 1, ["aa"])
    unconstrained, constrained = (
        import_hmmlearn(models, "mfcc", must_finish=finish) for finish in (False, True)
    )
    assert (
        constrained.recognize(prefix).channels[0].score
        < unconstrained.recognize(prefix).channels[0].score - 0.1
    )


def test_import_repairs_zero_transition_row_and_zero_variance(word_models, training_set):
    degenerate = fit_hmmlearn_model([extract_first_channel_features(training_set[0][0])])
    degenerate.transmat_[-1], degenerate._covars_[2, 3] = 0, 0
    assert import_hmmlearn(word_models | {"aia": degenerate}, "mfcc").predict(
        training_set[0][:1]
    ).tolist() == ["aia"]


def test_import_errors_name_the_cause(word_models, training_set):
    invalid, recordings = (
        fit_hmmlearn_model([extract_first_channel_features(training_set[0][0])]),
        training_set[0][:6],
    )
    invalid.means_[0, 0] = np.nan
    noise = np.random.default_rng(0)
    for error, cause, arguments in [
        (InputError, "no: only .* covariance_type", ({"no": GaussianHMM(covariance_type="full")}, "mfcc")),
        (InputError, "no: .* not been fitted", ({"no": GaussianHMM()}, "mfcc")),
        (InputError, "no: .* NaN", ({"no": invalid}, "mfcc")),
        (InputError, "39 dimensions, the features 13", (word_models, "mfcc:delta_orders=0")),
        (ChoiceError, "dict", (list(word_models.values()), "mfcc")),
        (ChoiceError, "requires examples", (word_models, compute_external_features)),
        (InputError, "give more", (word_models, compute_external_features, recordings[:1])),
        (
            ChoiceError,
            r"\(frames, dims\)",
            (word_models, lambda *args: compute_external_features(*args).T, recordings),
        ),
        (
            InputError,
            "cannot be imitated",
            (word_models, lambda s, _: noise.random((len(s) // 160, 39)), recordings),
        ),
    ]:
        with pytest.raises(error, match=cause):
            import_hmmlearn(*arguments)


def test_imported_model_has_zero_default_threshold(word_models):
    assert import_hmmlearn(word_models, "mfcc").config.threshold == 0
