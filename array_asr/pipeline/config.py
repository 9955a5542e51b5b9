"""Validation of the estimator's parameters, and their resolution to components."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Protocol, runtime_checkable

import numpy as np

from array_asr.audio.geometry import MicrophoneArray
from array_asr.combiners import create_combiner
from array_asr.combiners.protocol import Combiner
from array_asr.core.errors import ChoiceError
from array_asr.corpus.lexicon import Lexicon
from array_asr.encoders.checkpoint import Checkpoint
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.spectra import Framing
from array_asr.hmm.decoders import Decoder, get_decoder
from array_asr.hmm.topology import MAX_STATE_COUNT
from array_asr.plugins.discovery import find_plugin, is_plugin_name
from array_asr.recognizers import DEFAULT_HMM_RECOGNIZER, DEFAULT_RECOGNIZER, get_recognizer_class
from array_asr.recognizers.protocol import Options, Recognizer, SupportsDependencyCheck
lazy from array_asr.combiners.delay_and_sum import DelayAndSum
lazy from array_asr.combiners.output_signal import BeamSignal, SupportsOutputSignal, WaveformCombiner
lazy from array_asr.combiners.plugin_combiner import PluginCombiner
lazy from array_asr.plugins.waveform_enhancer import WaveformEnhancer
lazy from array_asr.plugins.waveform_recognizer import WaveformRecognizer
lazy from array_asr.recognizers.plugin_recognizer import PluginOptions, PluginRecognizer

_MAX_SIZES = {"states": MAX_STATE_COUNT, "mixtures": 64, "frames": 1000}
_INAPPLICABLE_REASONS = {
    "decoder": "decoders search HMMs",
    "states": "it does not model a whole word as a chain of states",
    "mixtures": "it has no Gaussians",
    "frames": "that is the fixed length of word-svm's input",
    "lexicon": "it trains each word on its own takes",
    "encoder": "it requires the recognizer encoder or ensemble",
}
_HMM_PARAMS = ("decoder", "features", "states", "mixtures")


@runtime_checkable
class _HasDefaults(Protocol):
    """The part of `Recognizer` that both a class and its instances have."""

    accepts: frozenset[str]

    def defaults(self, plain: bool) -> object: ...


@dataclass(frozen=True, eq=False)
class PreprocessingConfig:
    """Everything that determines the streams of a recording."""

    framing: Framing
    combiner: Combiner
    channels: tuple[int, ...] | None
    array: MicrophoneArray | None
    cache_key: str
    """Equal for configurations that produce the same streams."""
    plain: bool = False
    """Whether the front end omits the repairs that the papers lack."""


@dataclass(frozen=True)
class PipelineConfig:
    """The estimator's parameters, validated and with the defaults applied."""

    recognizer_class: type[Recognizer]
    options: Options
    """Without the lexicon, which is loaded only for training."""
    preprocessing: PreprocessingConfig
    words: tuple[str, ...] | None
    threshold: float
    any_speaker: bool = False

    def check_training_dependencies(self) -> None:
        """Raise `ChoiceError` if training the recognizer requires a package that is not installed."""
        if isinstance(self.recognizer_class, SupportsDependencyCheck):
            self.recognizer_class.check_training_dependencies()


def resolve_config(params: Mapping[str, Any]) -> PipelineConfig:
    """Validate an estimator's parameters and apply the recognizer's defaults.

    Parameters
    ----------
    params : mapping
        The result of `ArrayRecognizer.get_params`. numpy scalars and arrays are accepted.

    Returns
    -------
    PipelineConfig

    Raises
    ------
    ChoiceError
        If a parameter has an invalid type or value, or is incompatible with another.
    """
    params = {name: v.tolist() if isinstance(v, np.ndarray | np.generic) else v for name, v in params.items()}
    _validate_types(params)
    recognizer = select_recognizer(params)
    recognizer_class: type[Recognizer]
    if is_plugin_name(recognizer):
        recognizer_class = PluginRecognizer
    elif isinstance(recognizer, str):
        recognizer_class = get_recognizer_class(recognizer, params["plain"])
    else:
        recognizer_class = recognizer if isinstance(recognizer, type) else type(recognizer)
    for name, reason in _INAPPLICABLE_REASONS.items():
        if params[name] is not None and name not in recognizer_class.accepts:
            raise ChoiceError(f"{name} does not apply to {get_component_name(recognizer)}: {reason}")
    sizes = {name: params[name] for name in _MAX_SIZES}
    for name, size in sizes.items():
        if size is not None and not (isinstance(size, Integral) and 1 <= int(size) <= _MAX_SIZES[name]):
            raise ChoiceError(f"{name} must be an integer from 1 to {_MAX_SIZES[name]}, got {size!r}")

    features, default_decoder, threshold = recognizer_class.defaults(params["plain"])
    if isinstance(params["features"], str):
        features = replace(features, **FeatureSettings.parse_overrides(params["features"]))
    features = params["features"] if isinstance(params["features"], FeatureSettings) else features
    decoder = params["decoder"] or default_decoder
    decoder = get_decoder(decoder) if isinstance(decoder, str) else decoder
    if decoder and len(decoder.time_scales) > 1 and not features.delta_orders:
        raise ChoiceError(f"decoder {decoder.name} warps the dynamic features, but delta_orders is 0")
    threshold = threshold if params["threshold"] is None else params["threshold"]
    if not 0 <= threshold <= 1:
        raise ChoiceError(f"threshold must be a confidence from 0 to 1, got {threshold}")
    options = Options(features, decoder, params["plain"], seed=params["seed"] or 0, **sizes)
    words = None if params["words"] is None else tuple(map(str, params["words"]))
    preprocessing = _resolve_preprocessing(params, features.framing)
    if is_plugin_name(recognizer):
        options = PluginOptions(**vars(options), plugin=find_plugin(recognizer))
        preprocessing = _add_waveforms(preprocessing, params, WaveformRecognizer(options.plugin))
    if words == () or preprocessing.channels == ():
        raise ChoiceError(
            f"{'words' if words == () else 'channels'} must be None or a non-empty list, got []"
        )
    return PipelineConfig(
        recognizer_class, options, preprocessing, words, threshold, bool(params["any_speaker"])
    )


def select_recognizer(params: Mapping[str, Any]) -> str | type[Recognizer] | Recognizer:
    """Return the parameter `recognizer`, or its default for the other parameters.

    Parameters
    ----------
    params : mapping
        The result of `ArrayRecognizer.get_params`.

    Returns
    -------
    str, type or Recognizer
    """
    has_hmm_params = params["plain"] or any(params[name] is not None for name in _HMM_PARAMS)
    return params["recognizer"] or (DEFAULT_HMM_RECOGNIZER if has_hmm_params else DEFAULT_RECOGNIZER)


def get_component_name(component: object) -> str:
    """Return the name of a recognizer or combiner.

    Parameters
    ----------
    component : str, type or object
        A registered name, which is returned unchanged, or a user's class or instance.

    Returns
    -------
    str
    """
    if isinstance(component, str):
        return component
    return (component if isinstance(component, type) else type(component)).__name__


def _validate_types(params: Mapping[str, Any]) -> None:
    """Raise ChoiceError for the first parameter that is neither None nor of an accepted type."""
    accepted_types: dict[str, tuple[Any, str]] = {
        "recognizer": (str | _HasDefaults, "a name or a Recognizer"),
        "decoder": (str | Decoder, "a name or a Decoder"),
        "combiner": (str | Combiner, "a name or an instance of a Combiner"),
        "plain": (int, "True or False"),
        "features": (str | FeatureSettings, "a string or a FeatureSettings"),
        "lexicon": (str | os.PathLike | Lexicon, "a name, a path or a Lexicon"),
        "encoder": (str | os.PathLike | Checkpoint, "a name or a directory"),
        "words": (Iterable, "a list of words"),
        "channels": (Iterable, "a list of microphone numbers"),
        "array": (str | os.PathLike | MicrophoneArray, "a name, a path or a MicrophoneArray"),
        "direction": (Real, "an angle in degrees"),
        "threshold": (Real, "a number"),
        "n_jobs": (Integral, "an integer"),
        "seed": (Integral, "an integer"),
        "any_speaker": (int, "True or False"),
    }
    for name, (types, description) in accepted_types.items():
        value = params[name]
        is_valid = isinstance(value, types) and not (types is Iterable and isinstance(value, str))
        if is_valid and isinstance(value, type):
            is_valid = name == "recognizer"
        elif is_valid and name == "channels":
            is_valid = all(isinstance(number, Integral) for number in value)
        elif is_valid and name == "direction":
            is_valid = np.isfinite(value)
        if value is not None and not is_valid:
            raise ChoiceError(f"{name} must be {description}, got {value!r:.80}")


def _resolve_preprocessing(params: Mapping[str, Any], framing: Framing) -> PreprocessingConfig:
    """Load the array and construct the combiner."""
    array = None if params["array"] is None else MicrophoneArray.load(params["array"])
    channels = None if params["channels"] is None else tuple(map(int, params["channels"]))
    combiner, direction = params["combiner"] or "auto", params["direction"]
    # A user's combiner is identified by its address, since its repr need not show its settings.
    combiner_key = combiner if isinstance(combiner, str) else id(combiner)
    if direction is not None:
        if array is None or combiner != "delay-and-sum":
            raise ChoiceError("direction requires the delay-and-sum combiner and an array geometry")
        combiner = DelayAndSum(array, direction)
    elif is_plugin_name(combiner):
        enhancer = WaveformEnhancer.from_name(combiner)
        combiner_key, combiner = f"{combiner} {enhancer.plugin.digest}", PluginCombiner(enhancer)
    elif isinstance(combiner, str):
        combiner = create_combiner(combiner)
    geometry = array and (array.positions.tolist(), array.microphones, array.device_channels)
    plain = bool(params["plain"])
    cache_key = repr([framing, combiner_key, channels, geometry, direction, plain])
    return PreprocessingConfig(framing, combiner, channels, array, cache_key, plain)


def _add_waveforms(
    config: PreprocessingConfig, params: Mapping[str, Any], classifier: WaveformRecognizer
) -> PreprocessingConfig:
    """Return preprocessing whose streams also have the samples that `classifier` reads."""
    name = get_component_name(params["combiner"] or "auto")
    if name == "fusion" and not classifier.has_probabilities:
        raise ChoiceError(
            f"fusion averages scores, but plug-in {classifier.plugin} has no predict_proba; use vote"
        )
    beam_source = (
        config.combiner
        if isinstance(config.combiner, SupportsOutputSignal)
        else BeamSignal.from_combiner_name(name, config.array, params["direction"])
    )
    combiner = WaveformCombiner(config.combiner, beam_source)
    return replace(config, combiner=combiner, cache_key=f"{config.cache_key} with waveforms")
