"""The systems to compare: a product of parameter values, or a user's named estimators."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, Self

from array_asr.combiners import COMBINERS
from array_asr.core.errors import ChoiceError
from array_asr.corpus.lexicon import Lexicon
from array_asr.encoders.checkpoint import (
    DEFAULT_ENCODER,
    Checkpoint,
    EncoderUnavailableError,
    load_checkpoint,
)
from array_asr.hmm.decoders import DECODERS
from array_asr.pipeline.config import get_component_name
from array_asr.pipeline.estimator import ArrayRecognizer
from array_asr.plugins.discovery import Plugin, find_plugin, is_plugin_name, list_plugins
from array_asr.recognizers import DEFAULT_HMM_RECOGNIZER, RECOGNIZERS

_REGISTRIES: dict[str, Mapping[str, object]] = {
    "recognizer": RECOGNIZERS,
    "decoder": DECODERS,
    "combiner": COMBINERS,
}
_RECOGNIZER_OPTIONS = ("decoder", "states", "mixtures", "frames", "lexicon", "encoder")
_SETTING_NAMES = (
    "plain",
    "features",
    "states",
    "mixtures",
    "frames",
    "lexicon",
    "encoder",
    "direction",
    "threshold",
)


@dataclass(frozen=True, eq=False)
class SystemConfig:
    """The name and the validated parameters of one system."""

    name: str
    params: dict[str, Any]
    """The arguments of `ArrayRecognizer`. An encoder and plug-ins are loaded, for workers that lack them."""
    column_values: dict[str, str]
    """The table cells `recognizer`, `decoder`, `combiner` and `settings`, with defaults resolved."""
    accepted_options: frozenset[str]

    @property
    def plugins(self) -> list[Plugin]:
        """The parameter values that are plug-ins."""
        return list_plugins(self.params)

    @property
    def report_params(self) -> dict[str, Any]:
        """`params` with file names instead of paths, updated with `column_values`."""
        params = {key: _strip_directories(key, value) for key, value in self.params.items()}
        if "encoder" not in self.accepted_options:
            del params["encoder"]
        return params | self.column_values

    @classmethod
    def from_estimator(
        cls,
        estimator: ArrayRecognizer,
        name: str | None = None,
        load_encoder: Callable[..., Checkpoint] = load_checkpoint,
    ) -> Self:
        """Validate and copy an estimator's parameters.

        Parameters
        ----------
        estimator : ArrayRecognizer
            If it is not fitted and names no recognizer or encoder, the recognizer is word-hmm.
        name : str, optional
            The default joins the names of the recognizer, the decoder and the combiner.
        load_encoder : callable
            `load_checkpoint`, or a cached version of it that several systems share.

        Returns
        -------
        SystemConfig

        Raises
        ------
        ChoiceError
            If a parameter is invalid, or a required package is not installed.
        EncoderUnavailableError
            If the recognizer's encoder cannot be loaded.
        """
        params: dict[str, Any] = estimator.get_params() | {"n_jobs": 1}
        if not params["recognizer"]:
            is_determined = estimator.__sklearn_is_fitted__() or params["encoder"] is not None
            params["recognizer"] = estimator.recognizer_name if is_determined else DEFAULT_HMM_RECOGNIZER
        for key in ("recognizer", "combiner"):
            if is_plugin_name(params[key]):
                params[key] = find_plugin(params[key])
        estimator = ArrayRecognizer(**params)
        estimator.config.check_training_dependencies()
        accepted_options = estimator.config.recognizer_class.accepts
        setting_names = [
            key for key in _SETTING_NAMES if params[key] is not None and params[key] is not False
        ]
        columns = {
            "recognizer": str(estimator.recognizer_name),
            "decoder": estimator.decoder_name,
            "combiner": str(estimator.combiner_name),
            "settings": " ".join(
                _format_setting(key, _strip_directories(key, params[key])) for key in setting_names
            ),
        }
        if "encoder" in accepted_options:
            params["encoder"] = load_encoder(params["encoder"])
        return cls(name or _join_columns(columns, [*_REGISTRIES]), params, columns, accepted_options)


@dataclass(frozen=True)
class Grid:
    """The systems of an experiment."""

    systems: Sequence[SystemConfig]
    """The first is the baseline for relative improvements."""
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, systems: Mapping[str, ArrayRecognizer]) -> Self:
        """Construct a grid from named estimators.

        Parameters
        ----------
        systems : mapping of str to ArrayRecognizer
            Only their parameters are used; a new model is trained for each fold. As in `make_grid`, the
            default recognizer is word-hmm, which needs no download.

        Returns
        -------
        Grid
        """
        if not systems:
            raise ChoiceError("systems must contain at least one estimator")
        load_encoder = cache(load_checkpoint)
        return cls(
            [
                SystemConfig.from_estimator(estimator, name, load_encoder)
                for name, estimator in systems.items()
            ]
        )


def make_grid(**params: Any) -> Grid:
    """Build the Cartesian product of parameter values.

    A parameter is ignored for a recognizer to which it does not apply.

    Parameters
    ----------
    **params
        One value or a list for any parameter of `ArrayRecognizer`. "all" selects every recognizer, decoder
        or combiner. If none of those three is given, the grid contains every combiner. The default
        recognizer is word-hmm, which needs no download.

    Returns
    -------
    Grid

    Raises
    ------
    ChoiceError
        If a parameter is unknown, or if no system can use one of the values.
    EncoderUnavailableError
        If a named recognizer or encoder requires weights that cannot be loaded.
    """
    ArrayRecognizer().set_params(**params)  # checks only the names, since the estimator is not fitted
    axes = {key: _expand_values(key, value) for key, value in params.items() if value not in (None, (), [])}
    if not axes.keys() & _REGISTRIES.keys():
        axes["combiner"] = list(COMBINERS)
    axes = {key: axes[key] for key in (*_REGISTRIES, *axes) if key in axes}
    for lexicon in axes.get("lexicon", ()):
        Lexicon.load(lexicon)  # report an invalid file before any training
    systems: dict[str, SystemConfig] = {}
    notes: list[str] = []
    used_values, last_error, load_encoder = set(), None, cache(load_checkpoint)
    if params.get("recognizer") in ("all", ["all"], ("all",)):
        axes["recognizer"], notes = _select_trainable_recognizers(load_encoder, "encoder" in axes)
    for values in product(*axes.values()):
        combination = dict(zip(axes, values, strict=True))
        default_estimator = ArrayRecognizer(combination.get("recognizer") or DEFAULT_HMM_RECOGNIZER)
        accepted_options = default_estimator.config.recognizer_class.accepts
        for key in _RECOGNIZER_OPTIONS:
            if combination.get(key) is not None and key not in accepted_options:
                notes.append(f"{key} does not apply to {default_estimator.recognizer_name}, and is ignored.")
                del combination[key]
        try:
            system = SystemConfig.from_estimator(ArrayRecognizer(**combination), load_encoder=load_encoder)
        except ChoiceError as error:
            last_error = error
            notes.append(f"Excluded from the grid: {error}.")
            continue
        systems.setdefault(repr(system.params), system)
        used_values |= {(key, repr(value)) for key, value in combination.items()}
    for key, axis in axes.items():
        if any((key, repr(value)) not in used_values for value in axis):
            raise last_error or ChoiceError(f"{key} does not apply to any recognizer in the grid")
    return Grid(_assign_short_names(list(systems.values())), list(dict.fromkeys(notes)))


def _select_trainable_recognizers(
    load_encoder: Callable[..., Checkpoint], has_named_encoder: bool
) -> tuple[list[str], list[str]]:
    """Return the registered recognizers whose dependencies are available, and notes on the others."""
    configs, notes = {name: ArrayRecognizer(name).config for name in RECOGNIZERS}, []
    for name, config in list(configs.items()):
        try:
            config.check_training_dependencies()
        except ChoiceError as error:
            del configs[name]
            notes.append(f"Excluded from the grid: {error}.")
    names = list(configs)
    if not has_named_encoder:
        try:
            load_encoder(None)
        except EncoderUnavailableError:
            # The cause is omitted, because it can contain a path and the report is meant to be shared.
            excluded = [name for name in names if "encoder" in configs[name].recognizer_class.accepts]
            names = [name for name in names if name not in excluded]
            notes.append(
                f"Excluded from the grid: {' and '.join(excluded)}, because the weights of {DEFAULT_ENCODER} "
                "are unavailable; --recognizer ensemble reports the cause."
            )
    return names, notes


def _expand_values(key: str, value: Any) -> list[Any]:
    """Return the values of one parameter as a list, with "all" replaced by the registered names."""
    values = value if isinstance(value, list | tuple) and key not in ("channels", "words") else [value]
    return [
        expanded
        for entry in values
        for expanded in (_REGISTRIES[key] if key in _REGISTRIES and entry == "all" else [entry])
    ]


def _strip_directories(key: str, value: Any) -> Any:
    """Return the file name if the parameter `key` is a path, and otherwise `value`."""
    if isinstance(value, Checkpoint):
        return value.hub_name or repr(value.encoder)
    return (
        Path(value).name
        if key in ("lexicon", "array", "encoder") and isinstance(value, str | os.PathLike)
        else value
    )


def _format_setting(key: str, value: Any) -> str:
    """Return "key=value", or only the key for True. An object is represented by its name."""
    if not isinstance(value, str | int | float):
        value = getattr(value, "name", get_component_name(value))
    return key if value is True else f"{key}={value}"


def _join_columns(columns: Mapping[str, str], keys: Sequence[str]) -> str:
    """Join the non-empty cells for `keys` into a system name."""
    return " + ".join(columns[key] for key in keys if columns[key])


def _assign_short_names(systems: list[SystemConfig]) -> list[SystemConfig]:
    """Name each system by the columns that vary between the systems."""
    if len(systems) == 1:
        return systems
    keys = [*_REGISTRIES, "settings"]
    varying_keys = [key for key in keys if len({system.column_values[key] for system in systems} - {""}) > 1]
    if "decoder" in varying_keys and all(system.params["decoder"] is None for system in systems):
        varying_keys.remove("decoder")  # only the recognizers' defaults differ
    names = [_join_columns(system.column_values, varying_keys) for system in systems]
    if "" in names or len(set(names)) < len(names):
        names = [_join_columns(system.column_values, keys) for system in systems]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return [replace(system, name=name) for system, name in zip(systems, names, strict=True)]
