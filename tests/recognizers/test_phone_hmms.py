import numpy as np
import pytest
from scipy.signal import resample_poly

from array_asr import ArrayRecognizer, Recording
from array_asr.analysis.alignment import ForcedAligner
from array_asr.combiners import COMBINERS
from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.lexicon import Lexicon
from array_asr.hmm.decoders import DECODERS
from array_asr.recognizers import triphone_hmm
from array_asr.recognizers.schema import SchemaError, validate_value
from tests.factories import WORDS, simulate_recording, synthesize_word

RECOGNIZER_NAMES = ("phone-hmm", "triphone-hmm")
TRAINED_WORDS = (*WORDS, "aso", "use", "eia")
UNSEEN_WORDS = ["sia", "eos", "ua", "isu"]
PRONUNCIATIONS = {word: [tuple(word)] for word in (*TRAINED_WORDS, *UNSEEN_WORDS)}
LEXICON = Lexicon(
    PRONUNCIATIONS | {"either": [tuple("ise"), tuple("asu")], "oy": [tuple("oi")], "cha": [("ch", "a")]}
)


def make_takes(words, takes_per_word=2, seed=0, channels=1, **synthesis_options):
    rng = np.random.default_rng(seed)
    labels = [word for word in words for _ in range(takes_per_word)]
    return [
        simulate_recording(synthesize_word(word, rng, **synthesis_options), rng, channels=channels)
        for word in labels
    ], labels


@pytest.fixture(scope="module")
def training_set():
    return make_takes(TRAINED_WORDS)


@pytest.fixture(scope="module")
def unseen_set():
    return make_takes(UNSEEN_WORDS, 1, seed=1)


@pytest.fixture(scope="module")
def array_takes():
    return make_takes(TRAINED_WORDS, 1, channels=3), make_takes(UNSEEN_WORDS, 1, seed=1, channels=3)


@pytest.fixture
def estimator(training_set):
    return ArrayRecognizer("phone-hmm", lexicon=LEXICON).fit(*training_set)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("name", RECOGNIZER_NAMES)
def test_every_decoder_recognises_unseen_words(name, decoder, training_set, unseen_set):
    assert (
        ArrayRecognizer(name, decoder, lexicon=LEXICON, words=UNSEEN_WORDS)
        .fit(*training_set)
        .score(*unseen_set)
        == 1
    )


@pytest.mark.parametrize("combiner", COMBINERS)
@pytest.mark.parametrize("name", RECOGNIZER_NAMES)
def test_every_combiner_recognises_unseen_words(name, combiner, array_takes):
    train, test = array_takes
    estimator = ArrayRecognizer(name, combiner=combiner, lexicon=LEXICON, words=UNSEEN_WORDS)
    assert estimator.fit(*train).score(*test) == 1


@pytest.mark.parametrize("params", [{}, {"plain": True, "features": "mfcc"}, {"mixtures": 64}])
@pytest.mark.parametrize("name", RECOGNIZER_NAMES)
def test_saved_model_contains_whole_lexicon(name, params, training_set, unseen_set, tmp_path):
    estimator = ArrayRecognizer(name, "mate", lexicon=LEXICON, **params).fit(*training_set)
    estimator.save(tmp_path / "model")
    loaded = ArrayRecognizer.load(tmp_path / "model").set_params(words=UNSEEN_WORDS)
    assert loaded.score(*unseen_set) == 1
    assert loaded.recognize(unseen_set[0][0]).candidates == (
        estimator.set_params(words=UNSEEN_WORDS).recognize(unseen_set[0][0]).candidates
    )


def test_triphones_separate_context_dependent_states(monkeypatch):
    monkeypatch.setattr(triphone_hmm, "_MIN_LEAF_FRAME_COUNT", 5)
    monkeypatch.setattr(triphone_hmm, "_MIN_SPLIT_GAIN", 20)
    # The lexicon has one vowel, which is realised as i after s and as u before s.
    lexicon = Lexicon({"si": [("s", "a")], "us": [("a", "s")]})
    training_set = make_takes(["si", "us"], 6)
    for name, is_tied in zip(RECOGNIZER_NAMES, (True, False), strict=True):
        model = ArrayRecognizer(name, lexicon=lexicon, plain=True).fit(*training_set).model_.recognizer
        after_s = model.get_state_sequences("si")[0][0][3:]
        before_s = model.get_state_sequences("us")[0][0][:3]
        assert (set(after_s) == set(before_s)) == is_tied


def test_only_triphones_depend_on_the_context_of_a_vowel():
    lexicon = Lexicon({"si": [("s", "a")], "us": [("a", "s")]})
    for name, is_tied in zip(RECOGNIZER_NAMES, (True, False), strict=True):
        model = ArrayRecognizer(name, lexicon=lexicon).fit(*make_takes(["si", "us"])).model_.recognizer
        after_s, before_s = (model.get_state_sequences(word)[0][0] for word in ("si", "us"))
        assert (after_s[3:] == before_s[:3]) == is_tied


@pytest.mark.parametrize("name", RECOGNIZER_NAMES)
def test_compensation_reduces_errors_in_noise(name, training_set):
    rng, labels = np.random.default_rng(5), UNSEEN_WORDS * 3
    takes = [simulate_recording(synthesize_word(word, rng), rng, channels=1, snr=3.0) for word in labels]
    compensated, plain = (
        ArrayRecognizer(name, lexicon=LEXICON, words=UNSEEN_WORDS, plain=plain).fit(*training_set)
        for plain in (False, True)
    )
    assert plain.score(takes, labels) < compensated.score(takes, labels) == 1


def test_only_compensated_model_accepts_lower_sample_rate(estimator, training_set, unseen_set):
    takes = [Recording(resample_poly(take.samples, 1, 2, axis=1), 8000) for take in unseen_set[0]]
    assert estimator.set_params(words=UNSEEN_WORDS).score(takes, unseen_set[1]) == 1
    with pytest.raises(InputError, match="8000 Hz is too low"):
        estimator.set_params(plain=True).fit(*training_set).recognize(takes[0])


@pytest.mark.parametrize("key", ["log_bands", "floor"])
def test_inconsistent_clean_model_is_refused(estimator, key):
    recognizer = estimator.model_.recognizer
    state = recognizer.state()
    state["clean"][key] = state["clean"][key][:-1]
    with pytest.raises(SchemaError, match=f"clean.{key}"):
        validate_value(state, recognizer.build_state_schema(), "state", {})


def test_pronunciation_variants_and_phrases_are_recognised(estimator):
    estimator.set_params(words=["Either", "sou", "ua sia", "sia ua"])
    assert estimator.predict(make_takes(["ise", "asu", "uasia", "siaua"], 1)[0]).tolist() == [
        "Either", "Either", "ua sia", "sia ua",
    ]  # fmt: skip


def test_missing_pronunciation_error_names_word(estimator, training_set):
    with pytest.raises(InputError, match="'qzx'"):
        estimator.set_params(words=["sou", "qzx"])
    assert estimator.words_ == sorted(TRAINED_WORDS)
    with pytest.raises(InputError, match="'aia'"):
        ArrayRecognizer("phone-hmm").fit(*training_set)


def test_homophones_and_untrained_phones_produce_notes(estimator):
    (oi, sa), _ = make_takes(["oi", "sa"], 1)
    estimator.set_params(words=["oi", "oy", "cha"])
    assert "'oi', 'oy' have identical state sequences" in estimator.recognize(oi).notes[0]
    assert "s for ch" in estimator.recognize(sa).notes[0]


@pytest.mark.parametrize("name", RECOGNIZER_NAMES)
def test_take_too_short_for_transcript_is_reported(name, training_set):
    recordings, labels = training_set
    long_label = " ".join(["ies"] * 30)
    estimator = ArrayRecognizer(name, lexicon=LEXICON).fit(
        [*recordings, recordings[0]], [*labels, long_label]
    )
    assert sum("too short" in note for note in estimator.notes_) == 1
    assert estimator.score(*training_set) == 1
    with pytest.raises(InputError, match="too short"):
        ArrayRecognizer(name, lexicon=LEXICON).fit(recordings[:1], [long_label])


@pytest.mark.parametrize("decoder", ["viterbi", "mate"])
def test_out_of_vocabulary_word_is_rejected(estimator, decoder):
    estimator.set_params(decoder=decoder, words=["sou", "ies"])
    statuses = [
        estimator.recognize(take).status for take in make_takes(["sou", "ies", "aia", "uae"], 1, seed=3)[0]
    ]
    assert statuses == ["accepted", "accepted", "rejected", "rejected"]


def test_false_start_is_excluded_from_alignment(estimator):
    rng = np.random.default_rng(4)
    false_start = np.concatenate([synthesize_word("s", rng), np.zeros(3200)])
    take = simulate_recording(np.concatenate([false_start, false_start, synthesize_word("sou", rng)]), rng)
    assert estimator.recognize(take).best == "sou"
    (word,) = ForcedAligner(estimator)(take, "sou")["words"]
    assert word.start == pytest.approx(0.4 + 2 * len(false_start) / 16e3, abs=0.05)


def test_states_parameter_is_rejected(training_set):
    with pytest.raises(ChoiceError, match="states"):
        ArrayRecognizer("phone-hmm", states=24).fit(*training_set)


def test_forced_alignment_locates_words_and_phones(estimator):
    rng = np.random.default_rng(2)
    first, second = synthesize_word("asu", rng), synthesize_word("ies", rng)
    tiers = ForcedAligner(estimator)(
        simulate_recording(np.concatenate([first, np.zeros(4800), second]), rng), "Either ies"
    )
    assert [interval.text for interval in tiers["words"]] == ["either", "ies"]
    assert "".join(interval.text for interval in tiers["phones"]) == "asuies"
    starts = [*np.arange(3) * len(first) / 3, *(len(first) + 4800 + np.arange(3) * len(second) / 3)]
    errors = np.abs([interval.start for interval in tiers["phones"]] - (0.4 + np.array(starts) / 16e3))
    # The transition from i to e is a glide, so any time between their midpoints is a valid boundary.
    np.testing.assert_array_less(errors, [0.03, 0.03, 0.03, 0.03, len(second) / 6 / 16e3, 0.03])
    assert tiers["words"][0].end == pytest.approx(0.4 + len(first) / 16e3, abs=0.05)
