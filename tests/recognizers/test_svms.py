import subprocess
import sys

import numpy as np
import pytest

from array_asr import ArrayRecognizer
from array_asr.combiners import COMBINERS
from array_asr.core.errors import ChoiceError, InputError
from array_asr.recognizers import svm_base
from tests.factories import WORDS, simulate_recording, synthesize_word

RECOGNIZER_NAMES = ("word-svm", "feature-svm", "hybrid")
DIGITS = {
    "zero": "sio", "one": "uae", "two": "uu", "three": "sei", "four": "soa",
    "five": "ai", "six": "sis", "seven": "sea", "eight": "eis", "nine": "aia",
}  # fmt: skip


def make_takes(words, takes_per_word=2, seed=0, channels=1, **synthesis_options):
    rng = np.random.default_rng(seed)
    labels = [word for word in words for _ in range(takes_per_word)]
    return [
        simulate_recording(
            synthesize_word(DIGITS.get(label, label), rng, **synthesis_options), rng, channels=channels
        )
        for label in labels
    ], labels


@pytest.fixture(scope="module")
def array_takes():
    return make_takes(WORDS, channels=3), make_takes(WORDS, 1, seed=1, channels=3)


@pytest.mark.parametrize("combiner", COMBINERS)
@pytest.mark.parametrize("name", RECOGNIZER_NAMES)
def test_every_combiner_recognises_all_words(name, combiner, array_takes):
    train, test = array_takes
    assert ArrayRecognizer(name, combiner=combiner).fit(*train).score(*test) == 1


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("name", RECOGNIZER_NAMES)
def test_single_take_model_gives_same_candidates_after_reload(name, plain, tmp_path):
    estimator = ArrayRecognizer(name, plain=plain).fit(*make_takes(DIGITS, 1))
    estimator.save(tmp_path / "a.model")
    (recording,), _ = make_takes(["six"], 1, seed=1)
    result = ArrayRecognizer.load(tmp_path / "a.model").recognize(recording)
    assert result.best == "six"
    assert result.candidates == estimator.recognize(recording).candidates


def test_recognition_does_not_import_scikit_learn(tmp_path):
    ArrayRecognizer("word-svm").fit(*make_takes(WORDS)).save(tmp_path / "a.model")
    np.save(tmp_path / "oi.npy", make_takes(["oi"], 1, seed=1)[0][0].samples)
    script = (
        "import sys, numpy; from array_asr import ArrayRecognizer, Recording; "
        "result = ArrayRecognizer.load(sys.argv[1]).recognize(Recording(numpy.load(sys.argv[2]), 16000)); "
        "print(result.best, 'sklearn' in sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "a.model", tmp_path / "oi.npy"]
    )
    assert output.split() == [b"oi", b"False"]


def test_word_svm_truncates_long_words_with_note():
    words = ("aiaiaou", "aiaiaes", "oi")
    train, test = make_takes(words), make_takes(words[:2], 6, seed=1)
    truncating, complete = (ArrayRecognizer("word-svm", frames=frames).fit(*train) for frames in (None, 128))
    assert any("4 of 6 takes were cut short at word-svm's 64 frames" in note for note in truncating.notes_)
    assert "the word was cut short at word-svm's 64 frames" in truncating.recognize(test[0][0]).notes
    assert not any("cut short" in note for note in complete.notes_)
    assert truncating.score(*test) < complete.score(*test) == 1


def test_digit_vocabulary_gives_170_svms():
    recognizer = ArrayRecognizer("feature-svm").fit(*make_takes(DIGITS, 1)).model_.recognizer
    assert [len(bank.biases) for bank in recognizer.banks] == [17] * 10
    assert np.sign(recognizer.build_code_matrix(["one"])[0, 10:]).tolist() == [1, -1, -1, 1, -1, -1, 1]


def test_feature_svm_without_lexicon_rejects_untrained_words():
    estimator = ArrayRecognizer("feature-svm").fit(*make_takes(WORDS, 1))
    assert any("only its one-against-all" in note for note in estimator.notes_)
    with pytest.raises(ChoiceError, match="not trained on sa"):
        estimator.set_params(words=["sa", "oi"])


def test_feature_svm_with_lexicon_recognises_untrained_words(tmp_path):
    phones = {"s": "S", "a": "AA", "e": "EH", "i": "IY", "o": "AO", "u": "UW"}
    trained_words, untrained_words = (
        ("saa", "see", "suu", "soo", "sia", "aaa", "eee", "iii", "uuu", "ooa"),
        ("sii", "ooo", "aae"),
    )
    lines = [
        f"{word} {' '.join(map(phones.get, word))}" for word in (*trained_words, *untrained_words, "aao")
    ]
    (tmp_path / "words.dict").write_text("\n".join(lines))
    ArrayRecognizer("feature-svm", lexicon=tmp_path / "words.dict").fit(*make_takes(trained_words)).save(
        tmp_path / "a.model"
    )
    (tmp_path / "words.dict").unlink()
    estimator = ArrayRecognizer.load(tmp_path / "a.model").set_params(words=untrained_words)
    assert estimator.score(*make_takes(untrained_words, seed=1)) == 1
    assert (
        estimator.set_params(words=trained_words + untrained_words).score(
            *make_takes(trained_words, 1, seed=1)
        )
        == 1
    )
    ambiguous_result = estimator.set_params(words=["sii", "aae", "aao"]).recognize(
        make_takes(["aae"], 1)[0][0]
    )
    assert ambiguous_result.status == "rejected"
    assert any("aae, aao" in note for note in ambiguous_result.notes)
    with pytest.raises(InputError, match="no pronunciation for 'xyz'"):
        estimator.set_params(words=["xyz"])


def test_hybrid_rejects_trained_background_sound(tmp_path):
    train, (sound,) = make_takes(WORDS), make_takes(["aie"], 1, seed=1)[0]
    ArrayRecognizer("hybrid").fit(*train, background=make_takes(["aie"], 2, seed=2)[0]).save(
        tmp_path / "a.model"
    )
    result = ArrayRecognizer.load(tmp_path / "a.model").recognize(sound)
    assert result.status == "rejected"
    assert result.confidence < ArrayRecognizer("hybrid").fit(*train).recognize(sound).confidence


def test_single_word_vocabulary_is_rejected():
    with pytest.raises(InputError, match="at least two"):
        ArrayRecognizer("word-svm").fit(*make_takes(["oi"]))


def test_subsampling_keeps_one_stream_of_every_take(monkeypatch, array_takes):
    train, test = array_takes
    monkeypatch.setattr(svm_base, "_MAX_STREAM_COUNT", 12)
    estimator = ArrayRecognizer("feature-svm", combiner="vote").fit(*train)
    assert max(len(bank.support) for bank in estimator.model_.recognizer.banks) == 10
    assert estimator.score(*test) == 1


@pytest.mark.parametrize("name", ["word-svm", "feature-svm"])
def test_out_of_vocabulary_word_is_rejected(name):
    estimator = ArrayRecognizer(name).fit(*make_takes(WORDS))
    known, unknown = make_takes(WORDS, 1, seed=1)[0], make_takes(["esu", "usaso"], 1, seed=1)[0]
    assert {estimator.recognize(recording).status for recording in known} == {"accepted"}
    assert {estimator.recognize(recording).status for recording in unknown} == {"rejected"}
