"""Training on the takes of `listen --save`."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from array_asr import ArrayRecognizer, Corpus, InputError, Recording, Result, Take
from array_asr.cli.main import cli
from array_asr.live.review import ReviewSession
from array_asr.live.utterance_log import UtteranceLog
from array_asr.pipeline import take_screening
from array_asr.pipeline.speaker_verification import SpeakerVerifier
from array_asr.pipeline.take_selection import select_takes
from tests.factories import WORDS, simulate_recording, synthesize_word


@pytest.fixture
def create_take(tmp_path):
    def create(day, word="a", *, name=None, speaker="", **columns):
        (path := tmp_path / (name or f"{day}.wav")).touch()
        extra = {"best": word, "confidence": "0.9", "recorded": f"2027-01-{day:02}T09:00:00+01:00"}
        return Take(path, word, speaker, extra=extra | {"reviewed": ""} | columns)

    return create


def get_days(selection):
    return [int(take.path.stem) for take in selection.sources]


def record_word(word, rng, **params):
    return simulate_recording(synthesize_word(word, rng, **params), rng, channels=1)


@pytest.fixture
def enrolment(tmp_path, rng):
    log = UtteranceLog(tmp_path / "enrolment")
    paths = [(log.save(Result("rejected"), record_word(word, rng)), word) for word in [*WORDS] * 2]
    return [Take(path, word) for path, word in paths]


@pytest.fixture
def keep_similar_takes(monkeypatch):
    """Synthetic takes of a word are as similar as copies."""
    monkeypatch.setattr(take_screening, "_MAX_DUPLICATE_DISTANCE", 0)


def test_latest_takes_are_selected_for_each_word_and_speaker(create_take):
    takes = [create_take(day) for day in range(20, 2, -1)]
    selection = select_takes([*takes, create_take(1, "b"), create_take(2, speaker="other")])
    assert get_days(selection) == [1, 2, *range(13, 21)]


@pytest.mark.parametrize("columns", [{"reviewed": "yes"}, {"reviewed": "WAHR"}, {"best": "other"}])
def test_reviewed_takes_displace_later_ones_but_not_the_latest(create_take, columns):
    reviewed = [create_take(day, **columns) for day in range(1, 9)]
    unreviewed = [create_take(day, reviewed="FALSE") for day in range(9, 21)]
    assert get_days(select_takes(reviewed + unreviewed)) == [4, 5, 6, 7, 8, 18, 19, 20]


def test_file_names_give_the_order_if_a_spreadsheet_reformats_the_dates(create_take):
    names = [f"202701{day:02}T090000000000Z-0000.wav" for day in range(1, 13)]
    takes = [create_take(1, name=name, recorded="1/2/27 9:00") for name in reversed(names)]
    assert [take.path.name for take in select_takes(takes).sources] == names[4:]


def test_enrolment_is_never_limited_and_unusable_saved_rows_are_skipped(create_take):
    enrolment = [replace(create_take(day), extra={"reviewed": "yes"}) for day in range(1, 13)]
    unusable = [create_take(13, ""), create_take(14)]
    unusable[1].path.unlink()
    assert select_takes(unusable + enrolment).sources == enrolment
    with pytest.raises(InputError, match="none of the 2 saved takes"):
        select_takes(unusable)


@pytest.mark.usefixtures("keep_similar_takes")
@pytest.mark.parametrize("is_reviewed", [False, True])
def test_mislabelled_take_leaves_the_model_unchanged(enrolment, tmp_path, rng, is_reviewed):
    log = UtteranceLog(tmp_path / "saved")
    for word in WORDS:
        log.save(Result("accepted", word), record_word(word, rng, tempo=1.2))
    expected = ArrayRecognizer("word-hmm").fit([*enrolment, *Corpus.load(tmp_path / "saved")])
    path = log.save(Result("accepted", WORDS[0]), record_word(WORDS[1], rng))
    if is_reviewed:
        session = ReviewSession(tmp_path / "saved")
        session.set_word(session.pending_takes[-1], WORDS[0])
    estimator = ArrayRecognizer("word-hmm").fit([*enrolment, *Corpus.load(tmp_path / "saved")])
    assert estimator.model_.take_counts == dict.fromkeys(WORDS, 3)
    query = record_word(WORDS[1], rng)
    assert estimator.recognize(query).word_scores == expected.recognize(query).word_scores
    (note,) = (note for note in estimator.notes_ if path.name in note)
    assert ("unreviewed" not in note) == is_reviewed and str(tmp_path) not in note


def test_copies_of_a_take_count_once(enrolment, tmp_path, rng):
    log, recording = UtteranceLog(tmp_path / "saved"), record_word(WORDS[0], rng, warp=1.1)
    for shift in (0, 77, 1234):
        log.save(Result("accepted", WORDS[0]), Recording(recording.samples[:, shift:], recording.rate))
    estimator = ArrayRecognizer("word-hmm").fit([*enrolment, *Corpus.load(tmp_path / "saved")])
    assert estimator.model_.take_counts[WORDS[0]] == 3


@pytest.mark.usefixtures("keep_similar_takes")
@pytest.mark.parametrize(
    ("enrolled_label", "saved_label", "is_pooled"),
    [("", "", False), ("s1", "", False), ("", "s1", False), ("s1", "s2", True)],
)
def test_only_two_different_labels_pool_the_model(
    enrolment, tmp_path, rng, monkeypatch, enrolled_label, saved_label, is_pooled
):
    monkeypatch.setattr(SpeakerVerifier, "has_several_voices", lambda self: len(self.tracks[WORDS[0]]) > 2)
    log = UtteranceLog(tmp_path / "saved", speaker=saved_label)
    log.save(Result("accepted", WORDS[0]), record_word(WORDS[0], rng))
    takes = [*(replace(take, speaker=enrolled_label) for take in enrolment), *Corpus.load(tmp_path / "saved")]
    verifier = ArrayRecognizer("word-hmm").fit(takes).model_.speaker_verifier
    assert verifier is None if is_pooled else len(verifier.tracks[WORDS[0]]) == 3


@pytest.mark.usefixtures("keep_similar_takes")
def test_train_succeeds_with_rejected_and_silent_takes(enrolment, tmp_path, rng):
    manifest, model = tmp_path / "enrolment.csv", tmp_path / "model.asr"
    manifest.write_text("path,word\n" + "".join(f"{take.path},{take.word}\n" for take in enrolment))
    log = UtteranceLog(tmp_path / "saved")
    log.save(Result("accepted", WORDS[0]), record_word(WORDS[0], rng))
    log.save(Result("rejected", WORDS[0]), record_word(WORDS[0], rng))
    log.save(Result("accepted", WORDS[0]), Recording(np.zeros(16_000), 16_000))
    with warnings.catch_warnings(action="ignore"):
        result = CliRunner().invoke(cli, ["train", str(manifest), str(tmp_path / "saved"), "-o", str(model)])
    assert result.exit_code == 0, result.output
    assert f"from {len(enrolment) + 1} takes" in result.stderr
    assert ArrayRecognizer.load(model).model_.take_counts == dict.fromkeys(WORDS, 2) | {WORDS[0]: 3}
