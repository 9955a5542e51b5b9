"""Scene definitions: the room, the array, talker positions, noises and microphone faults."""

import math
import os
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, InstanceOf, WrapValidator

from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.limits import MAX_CHANNEL_COUNT
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array, Decibels, Seconds
from array_asr.io.specs import (
    define_schema,
    describe_constraint,
    find_spec,
    read_toml,
    require_integer,
    require_number,
)
from array_asr.simulation.faults import FAULT_INJECTORS
from array_asr.simulation.room import MAX_RT60, Point

COLOUR_EXPONENTS = {"white": 0.0, "pink": 0.5, "brown": 1.0}
"""For each colour, the exponent a of the amplitude spectrum 1 / f ** a."""
_MIN_DISTANCE_METRES = 0.02
_WALL_CLEARANCE_METRES = 1e-4
_MAX_SOURCE_COUNT = 200

type _Coordinate = Annotated[float, *require_number(-1000, 1000)]
type _Position = Annotated[
    tuple[_Coordinate, _Coordinate, _Coordinate], describe_constraint("[x, y, z] in metres")
]
type _Dimension = Annotated[float, *require_number(1, 50)]
type _Dimensions = Annotated[
    tuple[_Dimension, _Dimension, _Dimension], describe_constraint("[x, y, z], each from 1 to 50 metres")
]
type _FaultKinds = Annotated[
    tuple[Literal[*FAULT_INJECTORS], ...],  # type: ignore[valid-type]
    Field(min_length=1),
    describe_constraint(f"a list of some of {', '.join(FAULT_INJECTORS)}"),
]
type _Snr = Annotated[
    Decibels,
    *require_number(-40, 120, "dB"),
    WrapValidator(lambda value, validate: value if value == math.inf else validate(value)),
]


@define_schema
class Noise:
    """One noise of a scene."""

    kind: Literal["point", "talker", "diffuse", "sensor"] = "point"
    level: Annotated[Decibels, *require_number(-120, 120, "dB")] = 0.0
    """Relative to the scene's other noises. The scene's SNR sets the level of their sum."""
    position: _Position | None = None
    response: Path | None = None
    """A measured impulse response, instead of `position`."""
    file: Path | None = None
    """The source signal of a point or talker noise."""
    colour: Literal["white", "pink", "brown"] | None = None
    """The spectrum of generated noise. The default is white for sensor noise, and otherwise pink."""

    @property
    def is_point_source(self) -> bool:
        """Whether the noise has a single position."""
        return self.kind in ("point", "talker")


def _parse_noise(value: object) -> Noise:
    """Convert a TOML table to a Noise; return a Noise unchanged."""
    if isinstance(value, Noise):
        return value
    if not isinstance(value, dict) or not value:
        raise InputError(f"must be a non-empty table, not {value!r}")
    return Noise(**value)


def _parse_array(value: object) -> MicrophoneArray:
    """Load an array by name or path; return a MicrophoneArray unchanged."""
    return MicrophoneArray.load(value if isinstance(value, MicrophoneArray) else str(value))


@define_schema
class Scene:
    """A simulated `room`, measured `responses`, or neither, which is one microphone without reverberation.

    The constructor and `dataclasses.replace` validate all fields. Positions are in metres from a corner.
    """

    name: str = "scene"
    note: str = ""
    room: _Dimensions | None = None
    rt60: Annotated[Seconds, *require_number(0, MAX_RT60, "seconds")] | None = None
    array: Annotated[InstanceOf[MicrophoneArray], BeforeValidator(_parse_array)] | None = None
    array_position: _Position | None = None
    array_azimuth: Annotated[float, *require_number(-360, 360, "degrees")] = 0.0
    """Anticlockwise rotation of the array about the z axis."""
    talkers: tuple[_Position, ...] = ()
    """Talker positions; one is drawn for each take."""
    responses: tuple[Path, ...] = ()
    """Measured impulse responses, instead of `room` and `talkers`."""
    microphones: Annotated[int, *require_integer(1, MAX_CHANNEL_COUNT)] | None = None
    """Size of the recorded subarray, which has the largest possible aperture."""
    snr: _Snr = math.inf
    noises: tuple[Annotated[Noise, BeforeValidator(_parse_noise)], ...] = ()
    gain_mismatch: Annotated[Decibels, *require_number(0, 20, "dB")] = 0.0
    """Standard deviation of the microphone gains."""
    faults: Annotated[int, *require_integer(0, MAX_CHANNEL_COUNT)] = 0
    """Number of faulty microphones, which are drawn for each take."""
    fault_kinds: _FaultKinds = tuple(FAULT_INJECTORS)
    margin: Annotated[Seconds, *require_number(0, 10, "seconds")] = 0.4
    """Mean padding before and after the take."""

    @classmethod
    def load(cls, name: str | os.PathLike[str] | Scene) -> Scene:
        """Read a scene. Paths in it are relative to the scene file.

        Parameters
        ----------
        name : path-like or Scene
            A shipped name or a TOML file. A Scene is returned unchanged.

        Returns
        -------
        Scene
        """
        if isinstance(name, Scene):
            return name
        path = find_spec("scenes", name)
        table, resolve_path = read_toml(path), partial(_resolve_audio_path, path)
        if "array" in table and (array_path := path.parent / str(table["array"])).is_file():
            table["array"] = array_path
        try:
            scene = cls(str(path), **table)
        except ChoiceError as error:  # the unknown array name is in the file, and not an argument
            raise InputError(str(error)) from error
        noises = tuple(
            replace(
                noise,
                file=noise.file and resolve_path(noise.file),
                response=noise.response and resolve_path(noise.response),
            )
            for noise in scene.noises
        )
        if noises and "snr" not in table:
            raise InputError(f"{path}: has noises but no snr to set their level")
        responses = tuple(map(resolve_path, scene.responses))
        return replace(scene, name=path.stem, noises=noises, responses=responses)

    def __post_init__(self) -> None:
        # These checks involve several fields. `define_schema` prefixes their messages with `name`.
        max_count = len(self.array) if self.array else MAX_CHANNEL_COUNT if self.responses else 1
        if (self.microphones or 1) > max_count:
            raise InputError(f"microphones must be an integer from 1 to {max_count}, not {self.microphones}")
        if len(self.talkers) + len(self.responses) + len(self.noises) > _MAX_SOURCE_COUNT:
            raise InputError(f"talkers, responses and noises exceed the limit of {_MAX_SOURCE_COUNT}")
        for noise in self.noises:
            self._check_noise(noise)
        if self.room is not None:
            self._check_room(self.room)
            return
        for key in ("rt60", "array_position", "talkers"):
            if getattr(self, key) not in (None, ()):
                raise InputError(f"{key} needs a simulated room, and this scene has none")
        if self.array and not self.responses:
            raise InputError("array needs a room or measured responses, and this scene has neither")

    def _check_noise(self, noise: Noise) -> None:
        """Raise InputError if `noise` lacks a key that this scene requires, or has an inapplicable one."""
        location_key = "position" if self.room is not None else "response" if self.responses else None
        valid_keys = {location_key, "file"} if noise.is_point_source else set()
        if noise.kind != "talker" and not noise.file:
            valid_keys.add("colour")
        for key in ("position", "response", "file", "colour"):
            if getattr(noise, key) is not None and key not in valid_keys:
                raise InputError(f"the {noise.kind} noise cannot use a {key} in this scene")
        if noise.is_point_source and location_key and getattr(noise, location_key) is None:
            raise InputError(f"the {noise.kind} noise needs a {location_key}")
        if noise.kind == "diffuse" and self.responses and not self.array:
            raise InputError("the diffuse noise depends on the microphone positions; set array")

    def _check_room(self, room: Point) -> None:
        """Raise InputError if a required key is missing, or a microphone or source position is invalid."""
        if self.responses:
            raise InputError("room and responses are mutually exclusive")
        for key in ("rt60", "array", "array_position", "talkers"):
            if getattr(self, key) in (None, ()):
                raise InputError(f"a scene with a room needs {key}")
        capsules = self.all_microphone_positions
        microphones = [(f"microphone {number}", point) for number, point in enumerate(capsules, 1)]
        sources = [(f"talker position {number}", point) for number, point in enumerate(self.talkers, 1)]
        sources += [(f"the {noise.kind} noise", noise.position) for noise in self.noises if noise.position]
        outside = [
            f"{label} at {_format_point(point)}"
            for label, point in microphones + sources
            if min(*point, *np.subtract(room, point)) <= _WALL_CLEARANCE_METRES
        ]
        if outside:
            raise InputError(f"outside the room of {_format_point(room)} m: {'; '.join(outside)}")
        for label, point in sources:
            if np.linalg.norm(capsules - point, axis=1).min() < _MIN_DISTANCE_METRES:
                raise InputError(f"{label} is within {_MIN_DISTANCE_METRES * 100:g} cm of a microphone")

    @property
    def all_microphone_positions(self) -> Array:
        """Room coordinates of the whole array, in metres, shaped (microphones, 3)."""
        if self.array is None:
            return np.zeros((1, 3))
        cos, sin = np.cos(np.radians(self.array_azimuth)), np.sin(np.radians(self.array_azimuth))
        rotated = self.array.positions @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        return rotated + np.array(self.array_position or (0, 0, 0))

    def select_microphone_indices(self, channel_count: int) -> list[int]:
        """Select the microphones that are recorded.

        Parameters
        ----------
        channel_count : int
            Number of simulated channels.

        Returns
        -------
        list of int
            Sorted channel indices.
        """
        count = self.microphones or channel_count
        return self.array.select_farthest_microphones(count) if self.array else list(range(count))

    @property
    def microphone_positions(self) -> Array:
        """Room coordinates of the recorded microphones, in metres, shaped (microphones, 3)."""
        positions = self.all_microphone_positions
        return positions[self.select_microphone_indices(len(positions))] if self.array else positions

    @property
    def audio_paths(self) -> list[Path]:
        """The audio files that the scene reads."""
        noise_paths = (path for noise in self.noises for path in (noise.file, noise.response) if path)
        return [*self.responses, *noise_paths]

    def to_dict(self) -> dict[str, Any]:
        """Convert the scene to JSON-serializable values.

        Returns
        -------
        dict
            One entry per field. An infinite `snr` is None.
        """
        return asdict(self) | {
            "array": self.array and {"name": self.array.name, "positions": self.array.positions.tolist()},
            "responses": list(map(str, self.responses)),
            "snr": None if self.snr == math.inf else self.snr,
            "noises": [
                {key: str(value) if isinstance(value, Path) else value for key, value in vars(noise).items()}
                for noise in self.noises
            ],
        }


def move_talkers(scene: Scene, distance: float) -> Scene:
    """Move each talker position along its direction from the array. The noises and the SNR are unchanged.

    Parameters
    ----------
    scene : Scene
    distance : float
        From the centroid of the array's microphones, in metres.

    Returns
    -------
    Scene

    Raises
    ------
    ChoiceError
        If the scene has no simulated room, or a position is invalid at `distance`.
    """
    if scene.room is None:
        cause = "uses measured responses" if scene.responses else "has none"
        raise ChoiceError(f"distance needs a simulated room, and the scene {scene.name} {cause}")
    if not 0 < distance < math.inf:
        raise ChoiceError(f"distance must be a positive number of metres, got {distance:g}")
    centre = scene.all_microphone_positions.mean(axis=0)
    offsets = np.array(scene.talkers) - centre
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
    if np.isclose(lengths.min(), 0):
        raise ChoiceError(f"{scene.name}: a talker at the centre of the array has no direction for distance")
    directions = offsets / lengths
    clearances = np.where(directions > 0, scene.room - centre, centre) - _WALL_CLEARANCE_METRES
    limits = 1 / (np.abs(directions) / clearances).max(axis=1)
    if distance >= limits.min():
        raise ChoiceError(
            f"{scene.name}: at distance {distance:g} m, talker position {limits.argmin() + 1} is outside the "
            f"room of {_format_point(scene.room)} m; the limit is {math.floor(100 * limits.min()) / 100:g} m"
        )
    try:
        return replace(scene, talkers=tuple(map(tuple, (centre + distance * directions).tolist())))
    except InputError as error:
        raise ChoiceError(f"{error} at distance {distance:g} m") from error


def _format_point(point: Point) -> str:
    """Format `point` as a TOML list with four significant digits."""
    return f"[{', '.join(f'{value:.4g}' for value in point)}]"


def _resolve_audio_path(scene_path: Path, relative_path: Path) -> Path:
    """Resolve `relative_path` against the directory of `scene_path`; raise InputError if it is no file."""
    path = scene_path.parent / str(relative_path).replace("\\", "/")
    if not path.is_file():
        raise InputError(f"{scene_path}: {path} does not exist; paths are relative to the scene's directory")
    return path
