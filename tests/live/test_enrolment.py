import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate, resample_poly

from array_asr import ChoiceError, Corpus, InputError, Recording
from array_asr.audio.channel_selection import extract_raw_microphones
from array_asr.audio.geometry import MicrophoneArray
from array_asr.cli.prompt_display import render_banner_text
from array_asr.live.enrolment import Enrolment
from tests.factories import SAMPLE_RATE, WORDS, simulate_recording, synthesize_word, write_corpus
from tests.rooms import OTHER_POSITION, TALKER_POSITION, render_room
from tests.timelines import interleave_pauses, synthesize_timeline


def run_enrolment(enrolment, items=None):
    """Return the prompts of a run on timeline `items`, by default the prompted words."""
    recording = synthesize_timeline(interleave_pauses(items or enrolment.remaining_words, 1.3))[0]
    return list(enrolment.run(recording))


def test_prompt_rounds_are_shuffled_without_consecutive_repeats(tmp_path):
    order = Enrolment(WORDS, tmp_path, takes=20).remaining_words
    rounds = [tuple(order[index : index + 5]) for index in range(0, 100, 5)]
    assert all(sorted(words) == sorted(WORDS) for words in rounds) and len(set(rounds)) > 10
    assert all(order[index] != order[index + 1] for index in range(99))


def test_enrolment_waits_through_silence_and_retries_clipped_or_empty_take(tmp_path):
    rng = np.random.default_rng(0)
    clipped = np.clip(30 * synthesize_word("oi", rng), -1, 1)
    noise_burst = 0.2 * rng.standard_normal(SAMPLE_RATE // 16)
    prompts = run_enrolment(Enrolment(["../oi"], tmp_path, takes=1), [20.0, clipped, noise_burst, "oi"])
    assert [prompt.word for prompt in prompts] == ["../oi"] * 3
    assert "clipped" in prompts[1].retry_reason and "no word" in prompts[2].retry_reason
    (take,) = Corpus.load(tmp_path)
    assert (take.word, take.path.parent) == ("../oi", tmp_path)
    assert 0.1 < np.abs(take.load().samples).max() < 0.9


def test_enrolment_saves_each_take_and_resumes_with_added_words(tmp_path):
    interrupted = Enrolment(WORDS[:2], tmp_path)
    with pytest.raises(InputError, match="1 takes still to record"):
        run_enrolment(interrupted, interrupted.remaining_words[:3])
    assert len(Corpus.load(tmp_path)) == 3
    assert len(run_enrolment(Enrolment(WORDS[:3], tmp_path))) == 3
    assert sorted((take.word, take.take) for take in Corpus.load(tmp_path)) == sorted(
        (word, take) for word in WORDS[:3] for take in "12"
    )


def test_redo_replaces_manifest_rows_and_keeps_files(tmp_path):
    run_enrolment(Enrolment(WORDS[:2], tmp_path))
    original_files = {path: path.read_bytes() for path in tmp_path.glob("*.wav")}
    run_enrolment(Enrolment(WORDS[:2], tmp_path, redo=["sou"]))
    rows = [(take.word, take.path in original_files) for take in Corpus.load(tmp_path)]
    assert rows == 2 * [("aia", True)] + 2 * [("sou", False)]
    assert all(path.read_bytes() == data for path, data in original_files.items())
    with pytest.raises(ChoiceError, match="cannot redo 'so'"):
        Enrolment(WORDS, tmp_path, redo=["so"])


def test_extract_raw_microphones_handles_rotated_channels():
    samples = np.random.default_rng(0).standard_normal((8, 100)).astype("f4")
    selected = extract_raw_microphones(
        Recording(samples[:6], SAMPLE_RATE), MicrophoneArray.load("respeaker-4")
    )
    np.testing.assert_array_equal(selected.samples, samples[1:5])
    samples[6:] = 0
    unrotated = extract_raw_microphones(
        Recording(np.roll(samples, 4, axis=0), SAMPLE_RATE), MicrophoneArray.load("respeaker-6")
    )
    np.testing.assert_array_equal(unrotated.samples, samples[:6])


@pytest.mark.parametrize(
    ("channel_count", "message"), [(2, "has 2 channels"), (6, "only 1 different signal")]
)
def test_extract_raw_microphones_reports_missing_raw_channels(channel_count, message):
    with pytest.raises(InputError, match=f"{message}.*firmware"):
        extract_raw_microphones(
            Recording(np.tile(np.arange(50.0), (channel_count, 1)), SAMPLE_RATE),
            MicrophoneArray.load("respeaker-4"),
        )


def test_banner_fits_width_or_is_empty():
    lines = render_banner_text("backspace", 78)
    assert len(lines) >= 5 and 60 < len(lines[0]) <= 78
    assert render_banner_text("backspace", 20) == render_banner_text("نعم", 78) == []


def test_release_directory_is_resumed(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "release_directories/enrolment", tmp_path, dirs_exist_ok=True)
    (original,) = Corpus.load(tmp_path)
    original_bytes = original.path.read_bytes()
    assert len(run_enrolment(Enrolment(["aia"], tmp_path))) == 1
    assert [(take.speaker, take.take) for take in Corpus.load(tmp_path)] == [("ana", "1"), ("ana", "2")]
    assert original.path.read_bytes() == original_bytes


def test_overlapping_runs_lose_no_rows(tmp_path):
    first, second = (Enrolment([word], tmp_path, takes=1) for word in WORDS[:2])
    prompts = first.run(synthesize_timeline(interleave_pauses(WORDS[:1], 1.3))[0])
    next(prompts)
    with pytest.raises(InputError, match="locked by another run"):
        run_enrolment(second)
    list(prompts)
    run_enrolment(second)
    assert tuple(take.word for take in Corpus.load(tmp_path)) == WORDS[:2]
    assert not list(tmp_path.glob(".*"))


def run_in_room(directory, commands, duration, **room_params):
    """Enrol `WORDS` once; return the retry reasons, and the start of the command in each saved take."""
    recording, _ = render_room(commands, duration, **room_params)
    prompts = list(Enrolment(WORDS, directory, takes=1).run(recording))
    starts = []
    for take in Corpus.load(directory):
        samples = take.load().samples[0]
        correlation = correlate(recording.samples[0], samples, "valid", "fft")
        centre = (correlation.argmax() + len(samples) / 2) / SAMPLE_RATE
        starts += [start for start, *_ in commands if abs(start + 0.2 - centre) < 0.3] or [None]
    return [prompt.retry_reason for prompt in prompts if prompt.retry_reason], starts


def test_television_is_not_saved_as_a_take(tmp_path):
    """The television is as loud as the speaker, who repeats the first word."""
    commands = [(7.0 + 2.5 * index, word) for index, word in enumerate(["aia", *WORDS])]
    reasons, starts = run_in_room(tmp_path, commands, 22.0, channel_count=6, television=(0, 22))
    assert starts == [start for start, _ in commands[1:]] and "other sound" in reasons[-1]


def test_other_position_is_saved_only_when_the_word_is_repeated(tmp_path):
    positions = [TALKER_POSITION, OTHER_POSITION, OTHER_POSITION, TALKER_POSITION, *[OTHER_POSITION] * 4]
    words = ["aia", "sou", "uae", "sou", "ies", "ies", "uae", "oi"]
    commands = [(2.0 + 2 * index, *pair) for index, pair in enumerate(zip(words, positions, strict=True))]
    reasons, starts = run_in_room(tmp_path, commands, 18.0)
    assert starts == [2, 8, 12, 14, 16] and reasons == ["that came from another position"] * 3


@pytest.mark.parametrize("channels", [1, 3])
def test_other_voice_is_retried_after_resuming(tmp_path, rng, channels):
    def run_with_words(words, items):
        recording = synthesize_timeline(interleave_pauses(items, 1.3), channels=channels)[0]
        return [prompt.retry_reason for prompt in Enrolment(words, tmp_path, takes=1).run(recording)]

    run_with_words(WORDS[:2], WORDS[:2])
    higher_voice = resample_poly(synthesize_word("oi", rng, tempo=1.8, warp=0.6), 5, 9)
    assert run_with_words(WORDS[:3], [higher_voice, WORDS[2]]) == [None, "that sounded like another voice"]


def test_diagnosis_names_only_the_bad_takes(tmp_path, rng):
    takes = list(
        Corpus.load(write_corpus(tmp_path, channels=1, takes_per_word=3, manifest_name="manifest.csv"))
    )
    assert Enrolment(WORDS, tmp_path).diagnose_takes() == []
    replacements = {
        0: simulate_recording(synthesize_word("ies", rng), rng, channels=1),
        3: simulate_recording(synthesize_word("sou", rng), rng, channels=1, snr=3),
        6: simulate_recording(
            resample_poly(synthesize_word("ies", rng, tempo=1.8, warp=0.6), 5, 9), rng, channels=1
        ),
    }
    for index, recording in replacements.items():
        soundfile.write(takes[index].path, recording.samples.T, SAMPLE_RATE)
    takes[9].path.write_bytes(b"")
    notes = Enrolment(WORDS, tmp_path).diagnose_takes()
    expected = {0: "mislabelled", 3: "above the background", 6: "another person", 9: "empty"}
    for index, take in enumerate(takes):
        text = " ".join(note for note in notes if take.path.name in note)
        assert expected[index] in text if index in expected else not text, notes
