import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from scipy.signal import resample_poly

from array_asr import ArrayRecognizer
from array_asr.cli.main import cli
from array_asr.core.errors import ChoiceError
from array_asr.corpus.take import Take
from array_asr.encoders.checkpoint import load_encoder
from array_asr.frontend.spectra import Framing
from array_asr.frontend.stream import Stream
from array_asr.pipeline import speaker_embedding, speaker_verification
from array_asr.pipeline.speaker_embedding import compare_embeddings, compute_encoder_checksum
from array_asr.pipeline.speaker_verification import SPEAKER_SCHEMA, SpeakerVerifier
from array_asr.pipeline.voice_tracks import AlignedTracks
from array_asr.recognizers.schema import SchemaError, validate_value
from tests.factories import SAMPLE_RATE, WORDS, simulate_recording, synthesize_word


def record_word(word, rng, pitch_factor=1.0):
    """Return a mono recording whose pitch is scaled. As from men to women, its formants scale much less."""
    signal = synthesize_word(word, rng, tempo=pitch_factor, warp=pitch_factor**-0.8)
    return simulate_recording(resample_poly(signal, 10, round(10 * pitch_factor)), rng, channels=1)


def write_takes(directory, rng, voices):
    """Write one take of each word for each (speaker label, pitch factor)."""
    takes = []
    for index, (speaker, pitch_factor) in enumerate(voices):
        for word in WORDS:
            samples = record_word(word, rng, pitch_factor).samples[0]
            takes.append(Take(directory / f"{word}_{index}.wav", word, speaker))
            soundfile.write(takes[-1].path, 0.5 * samples / abs(samples).max(), SAMPLE_RATE)
    return takes


@pytest.fixture(scope="module")
def enrolment(tmp_path_factory):
    return write_takes(tmp_path_factory.mktemp("enrolment"), np.random.default_rng(1), [("ana", 1.0)] * 2)


@pytest.fixture(scope="module")
def model_path(enrolment, tmp_path_factory):
    path = tmp_path_factory.mktemp("speaker") / "ana.model"
    ArrayRecognizer("word-hmm").fit(enrolment).save(path)
    return path


@pytest.fixture(scope="module")
def impostor(model_path):
    """The word and recording of another voice that the recognizer matches best."""
    rng, estimator = np.random.default_rng(2), ArrayRecognizer.load(model_path).set_params(any_speaker=True)
    takes = [(word, record_word(word, rng, 2.0)) for word in WORDS]
    return max(takes, key=lambda take: estimator.recognize(take[1]).confidence)


def test_other_voice_is_rejected_and_best_is_filled(model_path, impostor):
    (word, recording), estimator = impostor, ArrayRecognizer.load(model_path)
    result = estimator.recognize(recording)
    assert (result.status, result.reason, result.best) == ("rejected", "other-speaker", word)
    assert result.candidates[0] == (word, pytest.approx(result.confidence))
    assert result.confidence < estimator.config.threshold
    assert estimator.set_params(any_speaker=True).recognize(recording).word == word


def test_enrolled_speaker_is_accepted(model_path, rng):
    estimator = ArrayRecognizer.load(model_path)
    assert [estimator.recognize(record_word(word, rng)).word for word in WORDS] == list(WORDS)


def test_threshold_0_accepts_any_voice(model_path, impostor):
    assert ArrayRecognizer.load(model_path).set_params(threshold=0).recognize(impostor[1]).word == impostor[0]


def test_plain_model_has_no_verifier(enrolment):
    assert ArrayRecognizer(plain=True).fit(enrolment).model_.speaker_verifier is None


def test_pooled_model_accepts_any_voice(enrolment, impostor):
    takes = [replace(take, speaker=("ana", "ben")[index % 2]) for index, take in enumerate(enrolment)]
    assert ArrayRecognizer("word-hmm").fit(takes).recognize(impostor[1]).word == impostor[0]


def test_unlabelled_takes_of_one_voice_are_verified(enrolment, impostor):
    estimator = ArrayRecognizer("word-hmm").fit([replace(take, speaker="") for take in enrolment])
    assert estimator.recognize(impostor[1]).reason == "other-speaker"


def test_unlabelled_takes_of_two_voices_accept_both(tmp_path, rng):
    estimator = ArrayRecognizer("word-hmm").fit(write_takes(tmp_path, rng, [("", 1.0), ("", 2.0)]))
    assert any("several speakers" in note for note in estimator.notes_)
    for pitch_factor in (1.0, 2.0):
        assert estimator.recognize(record_word(WORDS[0], rng, pitch_factor)).word == WORDS[0]


def test_saved_model_verifies_identically(enrolment, model_path, impostor):
    expected = ArrayRecognizer("word-hmm").fit(enrolment).recognize(impostor[1]).confidence
    assert ArrayRecognizer.load(model_path).recognize(impostor[1]).confidence == pytest.approx(expected)


def test_any_speaker_is_stored_and_validated(model_path, tmp_path):
    estimator = ArrayRecognizer.load(model_path)
    assert estimator.any_speaker is False
    estimator.set_params(any_speaker=True).save(tmp_path / "any.model")
    assert ArrayRecognizer.load(tmp_path / "any.model").any_speaker is True
    with pytest.raises(ChoiceError, match="any_speaker must be True or False, got 'yes'"):
        estimator.set_params(any_speaker="yes")


@pytest.mark.parametrize(("options", "reason"), [([], "other-speaker"), (["--any-speaker"], "")])
def test_recognize_option(model_path, impostor, tmp_path, options, reason):
    samples = impostor[1].samples[0]
    soundfile.write(tmp_path / "take.wav", 0.5 * samples / abs(samples).max(), SAMPLE_RATE)
    arguments = ["recognize", str(model_path), str(tmp_path / "take.wav"), "--format", "json", *options]
    row = json.loads(CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout)
    assert (row["best"], row["reason"]) == (impostor[0], reason)


def test_unlabelled_voices_with_separate_words_are_detected(tmp_path, rng):
    takes = write_takes(tmp_path, rng, [("", 1.0), ("", 2.0)])
    estimator = ArrayRecognizer("word-hmm").fit(takes[:3] + takes[len(WORDS) + 3 :])
    assert estimator.model_.speaker_verifier is None


def test_short_window_disables_verification_with_a_note(enrolment):
    estimator = ArrayRecognizer(features="mfcc:window=0.016").fit(enrolment)
    assert estimator.model_.speaker_verifier is None
    assert any("needs a window of 0.02 to 0.035 s, got 0.016" in note for note in estimator.notes_)


def test_log_odds_do_not_depend_on_gain(model_path, impostor):
    estimator = ArrayRecognizer.load(model_path)
    verifier, (stream,) = estimator.model_.speaker_verifier, estimator.prepare_utterance(impostor[1]).streams
    quiet_stream = replace(stream, power=1e-6 * stream.power, noise=1e-6 * stream.noise)
    expected = verifier.compute_log_odds(stream, impostor[0])
    assert verifier.compute_log_odds(quiet_stream, impostor[0]) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("frame_count", "level"), [(1, 1.0), (3, 0.0), (40, 0.0)])
def test_log_odds_are_finite_for_degenerate_streams(model_path, frame_count, level):
    power = np.full((frame_count, len(Framing().frequencies)), level, np.float32)
    stream = Stream(power, slice(0, frame_count), power[0], 0.0, Framing(), 0, "1")
    verifier = ArrayRecognizer.load(model_path).model_.speaker_verifier
    assert np.isfinite(verifier.compute_log_odds(stream, WORDS[0]))


def test_alignment_separates_gain_and_pitch_shift_from_residuals(model_path):
    track = ArrayRecognizer.load(model_path).model_.speaker_verifier.tracks[WORDS[0]][0]
    track = track._replace(speech=track.speech + 1000)  # far above the floor
    pair = AlignedTracks.from_tracks(
        track._replace(speech=2 * track.speech, log_pitch=track.log_pitch + 0.1), track
    )
    assert pair.compute_pitch_shift() == pytest.approx(0.1, abs=1e-5)
    # The orthonormal DCT maps a constant to its first coefficient, times the root of the band count.
    assert pair.mean_difference[0] == pytest.approx(np.log(2) * np.sqrt(track.speech.shape[1]), rel=0.01)
    assert abs(pair.compute_residual_covariance()).max() < 1e-4


def test_inconsistent_state_is_refused(model_path):
    state = ArrayRecognizer.load(model_path).model_.speaker_verifier.get_state()
    state["frame_counts"][0] += 1
    with pytest.raises(SchemaError, match="frame_counts must sum"):
        validate_value(state, SPEAKER_SCHEMA, "speaker_", {})


@pytest.fixture(scope="module")
def two_stage_estimator(enrolment, checkpoint_directory, tmp_path_factory):
    """An estimator with the small encoder, for which a random discriminant replaces the shipped one."""
    encoder, path = load_encoder(checkpoint_directory), tmp_path_factory.mktemp("weights") / "random.npz"
    discriminant = np.random.default_rng(3).normal(size=(len(encoder.weights["conv2.bias"]) + 1, 8))
    np.savez(path, discriminant=discriminant, encoder_checksum=compute_encoder_checksum(encoder))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(speaker_embedding, "DISCRIMINANT_PATH", path)
        return ArrayRecognizer("ensemble", encoder=checkpoint_directory).fit(enrolment)


def test_other_encoder_has_no_second_stage(two_stage_estimator):
    assert speaker_embedding.SpeakerEmbedder.from_recognizer(two_stage_estimator.model_.recognizer) is None


def test_second_stage_runs_only_below_decisive_log_odds(two_stage_estimator, impostor, monkeypatch):
    verifier = two_stage_estimator.model_.speaker_verifier
    (stream,), word = two_stage_estimator.prepare_utterance(impostor[1]).streams, impostor[0]
    first_stage_log_odds = SpeakerVerifier(verifier.tracks).compute_log_odds(stream, word)
    assert verifier.compute_log_odds(stream, word) != pytest.approx(first_stage_log_odds)
    monkeypatch.setattr(speaker_verification, "DECISIVE_LOG_ODDS", first_stage_log_odds - 1)
    assert verifier.compute_log_odds(stream, word) == first_stage_log_odds


def test_saved_second_stage_verifies_identically(two_stage_estimator, impostor, tmp_path):
    two_stage_estimator.save(tmp_path / "ana.model")
    (stream,) = two_stage_estimator.prepare_utterance(impostor[1]).streams
    expected, actual = (
        estimator.model_.speaker_verifier.compute_log_odds(stream, impostor[0])
        for estimator in (two_stage_estimator, ArrayRecognizer.load(tmp_path / "ana.model"))
    )
    assert actual == pytest.approx(expected)


def test_discriminant_of_wrong_shape_is_refused(two_stage_estimator):
    model = two_stage_estimator.model_
    state = model.speaker_verifier.get_state()
    state["second_stage"]["discriminant"] = state["second_stage"]["discriminant"][:3]
    with pytest.raises(ValueError, match=r"discriminant must have \d+ rows, got 3"):
        SpeakerVerifier.from_state(state, model.recognizer)


def test_embedding_offset_ignores_zero_mean_differences(two_stage_estimator, rng):
    track = two_stage_estimator.model_.speaker_verifier.tracks[WORDS[0]][0]
    pair, noise = AlignedTracks.from_tracks(track, track), rng.normal(size=track.embeddings.shape)
    noise -= pair.weights @ noise[pair.rows]
    features = compare_embeddings(track.embeddings + noise + 2, track.embeddings, pair)
    squared_offset = 4 * noise.shape[1]
    assert features["embedding_offset"] == pytest.approx(np.log(squared_offset), abs=1e-3)
    expected = squared_offset + pair.weights @ np.square(noise[pair.rows]).sum(axis=1)
    assert features["embedding_distance"] == pytest.approx(np.log(expected), abs=1e-3)
