import json
from dataclasses import replace

import numpy as np
import pytest

from array_asr.core.errors import ChoiceError, InputError
from array_asr.io.specs import list_spec_names
from array_asr.simulation.scene import Scene, move_talkers

ROOM = """
room = [4, 7, 2.8]
rt60 = 0.4
array = "monitor-line"
array_position = [2, 1, 1.2]
talkers = [[2, 3, 1.2]]
"""


def load_scene_text(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return Scene.load(tmp_path / "mine.toml")


@pytest.mark.parametrize("name", list_spec_names("scenes"))
def test_shipped_scene_serializes_to_json(name):
    assert json.loads(json.dumps(Scene.load(name).to_dict(), allow_nan=False))["name"] == name


def test_scene_error_names_microphone_outside_room(tmp_path):
    with pytest.raises(InputError, match=r"outside the room.*microphone 7 at \[2, 7.05, 1.2\]"):
        load_scene_text(tmp_path, ROOM.replace("[2, 1, 1.2]", "[2, 6.9357, 1.2]"))


def test_replace_rejects_rt60_in_milliseconds():
    with pytest.raises(InputError, match="seconds, not 300"):
        replace(Scene.load("desk"), rt60=300)


def test_replace_converts_numeric_types():
    changes = {"snr": np.int64(5), "microphones": np.int64(4), "faults": 2.0, "room": np.full(3, 5)}
    scene = replace(Scene.load("desk"), **changes)
    assert repr((scene.snr, scene.microphones, scene.faults, scene.room)) == "(5.0, 4, 2, (5.0, 5.0, 5.0))"


def test_array_file_is_resolved_relative_to_scene_and_rotated(tmp_path):
    (tmp_path / "pair.toml").write_text("positions = [[0, 0], [0.1, 0]]")
    scene = load_scene_text(tmp_path, ROOM.replace("monitor-line", "pair.toml") + "array_azimuth = 90")
    assert scene.microphone_positions[1] == pytest.approx([2, 1.1, 1.2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROOM + "srn = 3", "unknown key 'srn'"),
        (ROOM + "snr = 'loud'", "snr must be a number"),
        (ROOM + "snr = nan", "snr must be a number"),
        (ROOM + "faults = 1.5", "faults must be an integer"),
        (ROOM + "fault_kinds = ['melted']", "fault_kinds.*dead, hiss"),
        (ROOM + "microphones = 9", "from 1 to 7"),
        (ROOM + "noises = [{ kind = 'diffuse' }]", "snr"),
        (ROOM + "noises = ['diffuse']", r"noises\[0\] must be a non-empty table"),
        (ROOM + "noises = [{}]", "non-empty table"),
        (ROOM + "noises = [{ knid = 'point' }]", r"noises\[0\].*unknown key 'knid'.*kind, level"),
        (ROOM + "noises = [{ kind = 'sensor', level = 500 }]", r"noises\[0\].*level must be a number"),
        (ROOM + "noises = [{ kind = 'sensor', colour = 'blue' }]", "colour.*'pink'"),
        (ROOM + "name = 'other'", "unknown key 'name'"),
        (ROOM + "margin = '0.3'", "margin must be a number.*the text '0.3'"),
        (ROOM + "faults = true", "faults must be an integer"),
        (ROOM + "fault_kinds = []", "fault_kinds must"),
        (ROOM + "responses = 'a.wav'", "responses must be a list"),
        (ROOM + "noises = [{ kind = 'point' }]", "needs a position"),
        (ROOM + "noises = [{ kind = 'diffuse', position = [1, 1, 1] }]", "cannot use a position"),
        (ROOM + "noises = [{ position = [1, 1, 1], file = 'fan.wav' }]", "fan.wav does not exist"),
        (ROOM + "snr = 5\nnoises = [{ position = [1, 9, 1] }]", "outside the room.*point noise at"),
        (ROOM.replace("[[2, 3, 1.2]]", "[2, 3, 1.2]"), r"\[x, y, z\]"),
        (ROOM.replace("[[2, 3, 1.2]]", "[[2, 1, 1.2]]"), "within 2 cm"),
        (ROOM.replace("[4, 7, 2.8]", "[400, 700, 280]"), "metres"),
        (ROOM.replace("rt60 = 0.4", ""), "needs rt60"),
        (ROOM.replace("monitor-line", "ring"), "shipped arrays"),
        ("", "expected a table"),
        ("rt60 = 0.4", "needs a simulated room"),
    ],
)
def test_load_error_names_file_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"mine.toml.*{cause}"):
        load_scene_text(tmp_path, text)


def test_unknown_array_is_a_choice_error_only_as_an_argument(tmp_path):
    with pytest.raises(ChoiceError, match="shipped arrays"):
        replace(Scene.load("desk"), array="unknown")
    with pytest.raises(InputError, match=r"mine\.toml: array unknown"):
        load_scene_text(tmp_path, ROOM.replace("monitor-line", "unknown"))


@pytest.mark.parametrize("name", ["desk", "television"])
def test_move_talkers_sets_distance_and_preserves_directions(name):
    scene = Scene.load(name)
    moved, centre = move_talkers(scene, 0.4), scene.all_microphone_positions.mean(axis=0)
    offsets = np.array(scene.talkers) - centre
    expected = centre + 0.4 * offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    np.testing.assert_allclose(moved.talkers, expected)
    assert (moved.noises, moved.snr) == (scene.noises, scene.snr)


def test_move_talkers_error_gives_the_attainable_distance(tmp_path):
    scene = load_scene_text(tmp_path, ROOM)
    with pytest.raises(ChoiceError, match=r"talker position 1 is outside .* the limit is 5\.99 m"):
        move_talkers(scene, 6)
    assert move_talkers(scene, 5.99).talkers[0] == pytest.approx((2, 6.99, 1.2))


@pytest.mark.parametrize(
    ("scene", "distance", "message"),
    [
        (Scene(responses=["chair.wav"]), 1, "measured responses"),
        ("dry", 1, "needs a simulated room"),
        ("desk", -1, "positive"),
        ("desk", float("nan"), "positive"),
        ("desk", 0.005, "within 2 cm of a microphone"),
    ],
)
def test_move_talkers_refuses_invalid_scene_or_distance(scene, distance, message):
    with pytest.raises(ChoiceError, match=message):
        move_talkers(Scene.load(scene), distance)
