"""Experimental conditions: scenes, impairments and sweep values."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Any

from array_asr.audio.geometry import MicrophoneArray
from array_asr.core.errors import ChoiceError, InputError
from array_asr.io.relative_names import RelativeNames
from array_asr.simulation.impairment import Impairment
from array_asr.simulation.scene import Scene, move_talkers

SWEEP_LABELS = {
    "snr": "SNR (dB)",
    "rt60": "RT60 (s)",
    "microphones": "Microphones",
    "states": "States per word",
    "mixtures": "Gaussians per state",
    "takes": "Training takes per word",
    "distance": "Talker distance (m)",
    "array": "Array",
    "seed": "Simulation seed",
}
MAX_CONDITION_COUNT = 1000
_ACOUSTIC_SWEEP_NAMES = ("snr", "rt60", "distance")
_DEVICE_SWEEP_NAMES = ("array", "microphones")
_RENDERING_SWEEP_NAMES = (*_ACOUSTIC_SWEEP_NAMES, *_DEVICE_SWEEP_NAMES, "seed")

type NameOrPath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Condition:
    """One combination of scene, impairment and sweep values. Without a scene, takes are not simulated."""

    name: str = ""
    """The values that distinguish it from the experiment's other conditions."""
    scene: Scene | None = None
    impairment: Impairment | None = None
    sweep_values: Mapping[str, Any] = field(default_factory=dict)
    """Numbers, and the name of a swept array."""
    train_scene: Scene | None = None
    """The scene of the training takes, if it is not `scene`."""

    @property
    def column_values(self) -> dict[str, Any]:
        """The cells that identify the condition in a table."""
        impairment = self.impairment.label if self.impairment else ""
        scene_cells = {"scene": self.scene.name, "impairment": impairment} if self.scene else {}
        return {**scene_cells, **self.sweep_values}

    def format_name(self, *omitted_sweeps: str) -> str:
        """Return `name` without the values of some sweeps.

        Parameters
        ----------
        *omitted_sweeps : str

        Returns
        -------
        str
        """
        values = self.sweep_values
        prefix = self.name.removesuffix(", ".join(_format_sweep_values(values))).removesuffix(", ")
        remaining_values = {name: value for name, value in values.items() if name not in omitted_sweeps}
        return ", ".join(filter(None, [prefix, *_format_sweep_values(remaining_values)]))

    @property
    def rendering_key(self) -> tuple[Any, ...]:
        """Equal for conditions that differ only in training parameters."""
        values = map(self.column_values.get, ("scene", "impairment", *_RENDERING_SWEEP_NAMES))
        return (*values, self.train_scene and self.train_scene.name)


def describe_scene(scene: Scene) -> dict[str, Any]:
    """Return the result of `Scene.to_dict`, with relative file names.

    Parameters
    ----------
    scene : Scene

    Returns
    -------
    dict
    """
    settings, get_name = scene.to_dict(), RelativeNames(scene.audio_paths).get_name
    for noise in settings["noises"]:
        noise.update({key: get_name(noise[key]) for key in ("file", "response") if noise[key]})
    return settings | {"responses": list(map(get_name, settings["responses"]))}


def make_conditions(
    scenes: Sequence[NameOrPath | Scene] = (),
    impairments: Sequence[NameOrPath | Impairment | None] = (),
    sweeps: Mapping[str, Sequence[Any]] | None = None,
    *,
    array: NameOrPath | MicrophoneArray | None = None,
    train_scene: NameOrPath | Scene | None = None,
) -> list[Condition]:
    """Build the Cartesian product of scenes, impairments and sweep values.

    Parameters
    ----------
    scenes : sequence of str, path-like or Scene
        The default is no simulation, or the scene "dry" if there are impairments.
    impairments : sequence of str, path-like, Impairment or None
        None or "none" adds the unimpaired condition.
    sweeps : mapping of str to sequence, optional
        The values for keys of `SWEEP_LABELS`: `snr` in dB, `rt60` in seconds, `distance` in metres,
        `array` as the parameter below, and otherwise integers.
    array : str, path-like or MicrophoneArray, optional
        Replaces each scene's array.
    train_scene : str, path-like or Scene, optional
        Renders the training takes, and `scenes` then only the test takes. If it has an array, `array` and
        the sweeps of `array` and `microphones` apply to it; those of `snr`, `rt60` and `distance` never do.

    Returns
    -------
    list of Condition
    """
    sweeps = {name: _validate_sweep(name, values) for name, values in (sweeps or {}).items()}
    for name in (*_ACOUSTIC_SWEEP_NAMES, "array", *["seed"] * (not impairments and train_scene is None)):
        if name in sweeps and not scenes:
            raise ChoiceError(f"a sweep of {name} requires a scene, such as --scene desk")
    if array is not None and "array" in sweeps:
        raise ChoiceError("specify only one of --array and --sweep array=")
    scene_axis = [Scene.load(scene) for scene in scenes or (["dry"] if impairments else [])]
    train_scene = None if train_scene is None else Scene.load(train_scene)
    if array is not None:
        scene_axis = [replace(scene, array=MicrophoneArray.load(array)) for scene in scene_axis]
        if train_scene and train_scene.array:
            train_scene = replace(train_scene, array=MicrophoneArray.load(array))
    impairment_axis = [None if spec in (None, "none") else Impairment.load(spec) for spec in impairments]
    axes: list[Sequence[Any]] = [scene_axis or [None], impairment_axis or [None], *sweeps.values()]
    if (count := prod(map(len, axes))) > MAX_CONDITION_COUNT:
        raise ChoiceError(
            f"scenes and sweeps must give at most {MAX_CONDITION_COUNT} conditions, got {count}"
        )
    conditions = []
    for scene, impairment, *values in product(*axes):
        settings = dict(zip(sweeps, values, strict=True))
        sweep_values = {name: value.name if name == "array" else value for name, value in settings.items()}
        labels = [scene.name] if len(scene_axis) > 1 else []
        labels += [impairment.label if impairment else "no impairment"] if len(impairment_axis) > 1 else []
        labels += _format_sweep_values(sweep_values)
        swept_scene, swept_train_scene = scene and _apply_sweep_values(scene, settings), train_scene
        if train_scene and (train_scene.array or train_scene.responses):
            device_settings = {name: settings[name] for name in _DEVICE_SWEEP_NAMES if name in settings}
            swept_train_scene = _apply_sweep_values(train_scene, device_settings)
        conditions.append(
            Condition(", ".join(labels), swept_scene, impairment, sweep_values, swept_train_scene)
        )
    if len({condition.name for condition in conditions}) < len(conditions):
        raise ChoiceError(
            "two scenes, impairments or arrays have the same name; give each once, or rename a file"
        )
    return conditions


def parse_sweeps(texts: Sequence[str]) -> dict[str, list[Any]]:
    """Parse the arguments of `--sweep`.

    Parameters
    ----------
    texts : sequence of str
        For example "snr=0,10,20". The values of a repeated name are concatenated.

    Returns
    -------
    dict of str to list
        Strings for `array`, and otherwise floats.
    """
    sweeps: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        name = name.strip().lower()
        try:
            sweeps.setdefault(name, []).extend(
                map(str.strip if name == "array" else float, values.split(","))
            )
        except ValueError:
            raise ChoiceError(
                f"a sweep must be a name and numbers, as in snr=0,10,20, got {text!r}"
            ) from None
    return sweeps


def _format_sweep_values(values: Mapping[str, Any]) -> list[str]:
    """Return "name=value" for each sweep."""
    return [f"{name}={value if isinstance(value, str) else f'{value:g}'}" for name, value in values.items()]


def _validate_sweep(name: str, values: Sequence[Any]) -> list[Any]:
    """Return the distinct values, with integral ones as int and arrays loaded, or raise ChoiceError."""
    if name not in SWEEP_LABELS or not len(values):
        raise ChoiceError(f"a sweep must give values for one of {', '.join(SWEEP_LABELS)}, got {name!r}")
    if name == "array":
        if "" in values:
            raise ChoiceError(
                "the sweep values of array must be names or files, as in array=uma-8,respeaker-4"
            )
        return list(map(MicrophoneArray.load, dict.fromkeys(values)))
    minimum = 0 if name == "seed" else 1
    for value in values:
        if name not in _ACOUSTIC_SWEEP_NAMES and not (value >= minimum and float(value).is_integer()):
            raise ChoiceError(f"the sweep values of {name} must be integers from {minimum}, got {value:g}")
        if not abs(value) < 1e6:
            raise ChoiceError(f"the sweep values of {name} must have a magnitude below 1e6, got {value:g}")
    return [int(value) if float(value).is_integer() else float(value) for value in dict.fromkeys(values)]


def _apply_sweep_values(scene: Scene, values: Mapping[str, Any]) -> Scene:
    """Return `scene` with the swept fields replaced. An invalid value is a usage error."""
    if "array" in values and scene.room is None:
        raise ChoiceError(f"a sweep of array requires a simulated room, and the scene {scene.name} has none")
    fields = {name: values[name] for name in ("snr", "rt60", *_DEVICE_SWEEP_NAMES) if name in values}
    try:
        scene = replace(scene, **fields)
        return move_talkers(scene, values["distance"]) if "distance" in values else scene
    except InputError as error:
        raise ChoiceError(str(error)) from error
