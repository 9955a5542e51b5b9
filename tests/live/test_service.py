import io
import json
import shutil
import sys

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from array_asr import ArrayRecognizer, ChoiceError, Corpus, InputError, Recording
from array_asr.audio.streams import AudioStream
from array_asr.cli.main import cli
from array_asr.live.service import ListeningService
from tests.factories import SAMPLE_RATE, WORDS, make_training_set
from tests.timelines import interleave_pauses, synthesize_timeline


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """Models of four-channel takes: `lower` of WORDS, and others in which all but "oi" are upper case."""
    directory = tmp_path_factory.mktemp("models")
    recordings, labels = make_training_set(np.random.default_rng(0), channels=4)
    estimator = ArrayRecognizer("word-hmm", threshold=0.0)
    estimator.fit(recordings, labels).save(directory / "lower")
    estimator.fit(recordings, [word if word == "oi" else word.upper() for word in labels])
    estimator.save(directory / "upper")
    estimator.model_.pause = 0.9
    estimator.save(directory / "long-pause")
    estimator.set_params(channels=[1, 2]).save(directory / "two-channels")
    (directory / "truncated").write_bytes((directory / "upper").read_bytes()[:5000])
    return directory


@pytest.fixture
def model_path(model_directory, tmp_path):
    return shutil.copy(model_directory / "lower", tmp_path / "ana.model")


def synthesize_words(words, channels=4):
    return synthesize_timeline(interleave_pauses(words), channels=channels)[0]


def write_actions(directory, *words):
    """Bind each word to a program that appends it to the file `actions.log`."""
    code = "import sys; open(sys.argv[1], 'a').write(sys.argv[2] + ' ')"
    command = [sys.executable, "-S", "-c", code, str(directory / "actions.log")]
    lines = [f"{word} = {json.dumps([*command, word])}" for word in words]
    (directory / "actions.toml").write_text("\n".join(["[actions]", *lines]))
    return directory / "actions.toml"


def listen_while_replacing(model_path, replacements, words=("sou",), **settings):
    """Say `words` before, between and after the replacements of the model. None deletes the file."""
    samples, notes = synthesize_words(words).samples, []

    def iter_blocks():
        yield samples
        for replacement in replacements:
            model_path.unlink(missing_ok=True)
            if replacement:
                shutil.copy(replacement, model_path)
            yield from np.array_split(samples, 5, axis=1)

    stream = AudioStream("room", SAMPLE_RATE, (1, 2, 3, 4), iter_blocks())
    service = ListeningService(model_path, stream, notify=notes.append, **settings)
    return [event.result.word for event in service.run()], [note for note in notes if "wake word" not in note]


def test_replaced_model_is_used_with_the_same_overrides(model_path, model_directory):
    replacements = [model_directory / "upper", model_directory / "two-channels"]
    words, notes = listen_while_replacing(model_path, replacements, params={"channels": [2, 3, 4]})
    assert words == ["sou", "SOU", "SOU"]
    assert sum("reloaded, with 5 words" in note for note in notes) == 2


def test_new_pause_is_reported_once(model_path, model_directory):
    notes = listen_while_replacing(model_path, [model_directory / "long-pause"])[1]
    assert len(notes) == 2 and "pause of 0.9 s" in notes[1]


@pytest.mark.parametrize(
    ("name", "cause"), [("truncated", "damaged"), (None, "ana.model"), ("two-channels", "other channels")]
)
def test_unusable_model_is_reported_once_and_a_later_one_is_loaded(model_path, model_directory, name, cause):
    unusable = name and model_directory / name
    words, notes = listen_while_replacing(model_path, [unusable, unusable, model_directory / "upper"])
    assert words == ["sou", "sou", "sou", "SOU"]
    assert "previous model stays" in notes[0] and cause in notes[0] and "reloaded, with" in notes[1]


def test_model_without_wake_word_or_bound_word_is_refused(model_path, model_directory, tmp_path):
    for settings in ({"wake": "aia"}, {"wake": "oi", "actions": write_actions(tmp_path, "ies")}):
        shutil.copy(model_directory / "lower", model_path)
        spoken = [settings["wake"], "sou"]
        words, (note,) = listen_while_replacing(model_path, [model_directory / "upper"], spoken, **settings)
        assert words == ["sou", "sou"] and "previous model stays" in note


@pytest.mark.parametrize(
    ("word", "settings", "error", "cause"),
    [
        ("up", {}, InputError, "no word 'up'"),
        ("oi", {"wake": "oi"}, InputError, "wake word runs no action"),
        ("oi", {"wake": "aia", "sleep": "bye"}, ChoiceError, "sleep must be one of"),
    ],
)
def test_settings_are_validated_before_anything_is_opened(model_path, tmp_path, word, settings, error, cause):
    settings = settings | {"actions": write_actions(tmp_path, word), "save": tmp_path / "saved"}
    with pytest.raises(error, match=cause):
        ListeningService(model_path, "absent.wav", **settings)
    assert not (tmp_path / "saved").exists()


def test_dead_microphone_is_reported_and_words_are_still_recognised(model_path):
    samples, notes = synthesize_words(WORDS * 2).samples, []
    samples[2, 3 * SAMPLE_RATE : 10 * SAMPLE_RATE] = 0
    service = ListeningService(model_path, Recording(samples, SAMPLE_RATE, "room"), notify=notes.append)
    assert tuple(event.result.word for event in service.run() if event.result.word) == WORDS * 2
    assert notes == ["room: channel 3 is dead", "room: channel 3 has recovered"]


def test_command_acts_on_and_saves_only_the_printed_rows_of_raw_pcm(model_path, tmp_path):
    """The device has six channels, of which the enrolment has the four microphones."""
    file, spoken = io.BytesIO(), ["sou", "oi", "sou", "ies", "uae", "sou"]
    soundfile.write(file, synthesize_words(spoken, 6).samples.T, SAMPLE_RATE, "PCM_24", "LITTLE", "RAW")
    options = "--raw s24le --rate 16000 --channel-count 6 --array respeaker-4 --format json"
    options += " --wake oi --wake-timeout 30 --sleep uae"
    arguments = [model_path, "-", "--actions", write_actions(tmp_path, "sou"), "--save", tmp_path / "saved"]
    result = CliRunner().invoke(cli, ["listen", *map(str, arguments), *options.split()], file.getvalue())
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["word"] for row in rows] == ["sou", "ies"] and "time" not in rows[0]
    assert (tmp_path / "actions.log").read_text() == "sou "
    takes = Corpus.load(tmp_path / "saved")
    assert [(take.word, len(take.load().samples)) for take in takes] == [("sou", 4), ("ies", 4)]
    assert list(ArrayRecognizer.load(model_path).predict(takes)) == ["sou", "ies"]


def test_connected_commands_are_saved_separately(model_path, tmp_path):
    source = synthesize_timeline([2.0, "oi", 0.1, "sou", 0.1, "aia", 1.0], channels=4)[0]
    list(ListeningService(model_path, source, wake="oi", wake_timeout=5, save=tmp_path / "saved").run())
    results = ArrayRecognizer.load(model_path).recognize_all(Corpus.load(tmp_path / "saved"))
    assert [(result.word, result.end - result.start < 0.7) for result in results] == [
        ("sou", True),
        ("aia", True),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("- --raw s16le --rate 16000", "missing: --channel-count"),
        ("- --rate 16000 --channel-count 2", "missing: --raw"),
        ("--raw s16le --rate 16000 --channel-count 2", "an input is required"),
        ("- --wake-timeout 5", "requires --wake"),
    ],
)
def test_incomplete_options_are_a_usage_error(model_path, options, cause):
    result = CliRunner().invoke(cli, ["listen", str(model_path), *options.split()])
    assert result.exit_code == 2 and cause in result.stderr and not result.stdout
