import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from array_asr import Corpus, InputError
from array_asr.cli.main import cli
from array_asr.corpus.textgrids import read_tiers, write_textgrid
from array_asr.sessions.splitting import split_session
from tests.factories import SAMPLE_RATE, WORDS
from tests.timelines import DTMF_FREQUENCIES, interleave_pauses, synthesize_timeline

PROMPTS = [*WORDS, "aia"]
BEEP_FREQUENCIES = (1000,)


def write_session(directory, items, name="s.wav", **options):
    recording, words, tones = synthesize_timeline(items, **options)
    soundfile.write(directory / name, recording.samples.T, SAMPLE_RATE)
    return directory / name, words, tones


def interleave_tones(words, tone_position="before", dtmf=False):
    items = [0.5]
    for index, word in enumerate(words):
        signal = DTMF_FREQUENCIES[index % 4] if dtmf else BEEP_FREQUENCIES
        items += (
            [signal] * (tone_position != "after") + [0.3, word, 0.3] + [signal] * (tone_position != "before")
        )
        items += [0.6] * (tone_position == "both")
    return [*items, 0.5]


def get_word_intervals(result):
    return [(float(take.extra["session_start"]), float(take.extra["session_end"])) for take in result.takes]


@pytest.mark.parametrize("tone_channel", [False, True])
@pytest.mark.parametrize(("tone_position", "dtmf"), [("before", False), ("after", True), ("both", False)])
def test_clips_contain_whole_words_and_no_tones(tmp_path, tone_position, dtmf, tone_channel):
    path, words, tones = write_session(
        tmp_path, interleave_tones(PROMPTS, tone_position, dtmf), tone_channel=tone_channel
    )
    result = split_session(path, tmp_path / "out", prompts=PROMPTS)
    assert [take.word for take in Corpus.load(tmp_path / "out")] == PROMPTS
    session_bytes = soundfile.read(path, dtype="float32")[0][:, -1].tobytes()
    for take, (start, end) in zip(result.takes, words, strict=True):
        clip = take.load()
        clip_start = session_bytes.index(clip.samples[-1].tobytes()) / 4 / SAMPLE_RATE
        assert clip_start < start and end < clip_start + clip.duration
        assert not ((tones[:, 0] < clip_start + clip.duration) & (tones[:, 1] > clip_start)).any()
        assert len(clip.samples) == 3 - tone_channel


def test_split_without_tones_bridges_intraword_pause(tmp_path):
    path, words, _ = write_session(tmp_path, [1.0, "aia", 2.0, "oi", 0.7, "uae", 2.0, "sou", 2.0, "ies", 1.0])
    result = split_session(path, tmp_path / "out")
    expected = [words[0], (words[1, 0], words[2, 1]), words[3], words[4]]
    np.testing.assert_allclose(get_word_intervals(result), expected, atol=0.06)
    assert [take.word for take in result.takes] == [""] * 4


def test_skipped_prompt_between_tones_does_not_shift_labels(tmp_path):
    path, _, _ = write_session(tmp_path, interleave_tones([*PROMPTS[:2], 0.5, *PROMPTS[3:]]))
    result = split_session(path, tmp_path / "out", prompts=PROMPTS)
    assert [take.word for take in result.takes] == PROMPTS[:2] + PROMPTS[3:]
    assert any("word 3 (ies)" in note and "no speech detected" in note for note in result.notes)


def test_missed_tone_is_corrected_with_note(tmp_path):
    items = interleave_tones(PROMPTS)
    items[9] = 0.12
    path, words, _ = write_session(tmp_path, items)
    result = split_session(path, tmp_path / "out", prompts=PROMPTS)
    np.testing.assert_allclose(get_word_intervals(result), words, atol=0.06)
    assert any("word 2 (sou)" in note and "2 utterances" in note for note in result.notes)


def test_false_start_does_not_compensate_for_missed_tone(tmp_path):
    spoken_words = [["oi"], ["aia", 0.45, "sou"], ["ies"], ["u", 0.7, "u"], ["uae"]]
    path, _, _ = write_session(
        tmp_path, [item for words in spoken_words for item in (0.3, BEEP_FREQUENCIES, 0.3, *words, 0.3)]
    )
    result = split_session(path, tmp_path / "out", prompts=["oi", "aia", "sou", "ies", "u", "uae"], pause=0.6)
    assert "all labels are tentative" in result.problem and "word 2 (aia)" in result.problem


def test_intraword_pause_does_not_compensate_for_skipped_prompt(tmp_path):
    path, _, _ = write_session(
        tmp_path,
        [*interleave_pauses(["aia", "ies"], 1.5), "u", 0.45, *interleave_pauses(["uae", "oi"], 1.5)[1:]],
    )
    assert "4 words for 5 prompts" in split_session(path, tmp_path / "out", prompts=WORDS).problem


def test_long_intraword_pause_is_bridged_with_note_if_counts_agree(tmp_path):
    path, words, _ = write_session(
        tmp_path, [*interleave_pauses(["aia"], 1.4), "so", 0.8, *interleave_pauses(["u", "ies"], 1.4)[1:]]
    )
    result = split_session(path, tmp_path / "out", prompts=WORDS[:3])
    assert tuple(take.word for take in result.takes) == WORDS[:3]
    assert any(f"merged at {words[2, 0]:.1f} s" in note for note in result.notes)


def test_speech_before_first_tone_requires_tone_position(tmp_path):
    path, words, _ = write_session(tmp_path, [0.5, "uae", *interleave_tones(PROMPTS)])
    assert "--tones" in split_session(path, tmp_path / "out", prompts=PROMPTS).problem
    result = split_session(path, tmp_path / "out", prompts=PROMPTS, tones="before")
    np.testing.assert_allclose(get_word_intervals(result), words[1:], atol=0.06)
    assert [take.word for take in Corpus.load(tmp_path / "out")] == PROMPTS


def test_speech_before_first_tone_does_not_compensate_for_skipped_prompt(tmp_path):
    path, _, _ = write_session(tmp_path, [0.5, "uae", *interleave_tones([*PROMPTS[:2], 0.5, *PROMPTS[3:]])])
    assert "--tones" in split_session(path, tmp_path / "out", prompts=PROMPTS).problem


def test_count_mismatch_is_located_and_corrected_by_textgrid(tmp_path):
    path, _, _ = write_session(tmp_path, interleave_pauses([*PROMPTS[:3], 0.4, *PROMPTS[4:]]))
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    command, textgrid_path = ["split", str(path), "-o", str(tmp_path / "out")], tmp_path / "out/s.TextGrid"
    outcome = CliRunner().invoke(cli, [*command, "--prompts", str(tmp_path / "prompts.txt")])
    assert outcome.exit_code == 1
    assert "5 words for 6 prompts" in outcome.stderr and "are:\n  word 4 (uae)" in outcome.stderr
    assert Corpus.load(tmp_path / "out").words == []

    spoken_words = PROMPTS[:3] + PROMPTS[4:]
    corrected = [
        word._replace(text=text)
        for word, text in zip(read_tiers(textgrid_path)["words"], spoken_words, strict=True)
    ]
    write_textgrid(textgrid_path, {"words": corrected}, 20.0)
    corrected_bytes = textgrid_path.read_bytes()
    assert "--labels" in CliRunner().invoke(cli, command).stderr
    assert CliRunner().invoke(cli, [*command, "--labels", str(textgrid_path)]).exit_code == 0
    assert [take.word for take in Corpus.load(tmp_path / "out")] == spoken_words
    assert textgrid_path.read_bytes() == corrected_bytes
    assert len(list((tmp_path / "out").glob("*.wav"))) == 5


def test_audacity_labels_set_intervals_and_prompts_fill_empty_labels(tmp_path):
    path, _, _ = write_session(tmp_path, interleave_pauses(WORDS[:2]))
    (tmp_path / "labels.txt").write_text("1.1\t1.7\t\n2.8\t3.4\t../mine\n")
    result = split_session(path, tmp_path / "out", labels=tmp_path / "labels.txt", prompts=["a", "b"])
    assert get_word_intervals(result) == [(1.1, 1.7), (2.8, 3.4)]
    assert [take.word for take in result.takes] == ["a", "../mine"]


def test_sessions_accumulate_in_manifest_unless_it_was_edited(tmp_path):
    for seed, name in enumerate(("a.wav", "b.wav")):
        path, _, _ = write_session(tmp_path, interleave_pauses(WORDS[:2]), name, seed=seed)
        result = split_session(path, tmp_path / "out", prompts=WORDS[:2])
    assert [take.take for take in Corpus.load(result.manifest_path)] == ["1", "1", "2", "2"]
    result.manifest_path.write_text("path,word\nmine.wav,mine\n")
    with pytest.raises(InputError, match="will not be overwritten"):
        split_session(path, tmp_path / "out")


def test_repeat_does_not_compensate_for_skipped_prompt(tmp_path):
    path, _, _ = write_session(tmp_path, interleave_pauses([WORDS[0], *WORDS[2:4], *WORDS[3:]]))
    result = split_session(path, tmp_path / "out", prompts=WORDS)
    assert "word 4 (uae)" in result.problem and "repeat" in result.problem
    assert {take.word for take in result.takes} == {""}
    confirmed = split_session(path, tmp_path / "out", prompts=WORDS, labels=result.textgrid_path)
    assert tuple(take.word for take in confirmed.takes) == WORDS


def test_extra_word_does_not_compensate_for_skipped_prompt(tmp_path):
    prompts = [*WORDS, *WORDS[::-1][1:], *WORDS[1:]]
    path, _, _ = write_session(tmp_path, interleave_pauses(prompts))
    result = split_session(path, tmp_path / "correct", prompts=prompts)
    assert result.problem is None and not any("resembles" in note for note in result.notes)
    path, _, _ = write_session(tmp_path, interleave_pauses([*prompts[:9], *prompts[10:], "ese"]))
    assert "resemble the following prompts" in split_session(path, tmp_path / "out", prompts=prompts).problem
