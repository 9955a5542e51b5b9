"""Conversion between a trained estimator and the content of a model file.

The keys are literals, in the order of the file format, so that renaming a field cannot change the format.
"""

import os
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from array_asr.audio.geometry import MicrophoneArray
from array_asr.core.errors import ChoiceError
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import create_probe_stream
from array_asr.hmm.decoders import DECODERS, Decoder
from array_asr.io import model_archive
from array_asr.pipeline.config import PipelineConfig, resolve_config
from array_asr.pipeline.model_schema import ARRAY_SCHEMA, DECODER_SCHEMA, FEATURES_SCHEMA, SECTION_SCHEMAS
from array_asr.pipeline.speaker_verification import SpeakerVerifier
from array_asr.pipeline.trained_model import TrainedModel
from array_asr.plugins.discovery import is_plugin_name
from array_asr.recognizers.protocol import SupportsStateValidation
from array_asr.recognizers.schema import validate_value

_PARAM_CLASSES = {
    "decoder": (Decoder, DECODER_SCHEMA),
    "features": (FeatureSettings, FEATURES_SCHEMA),
    "array": (MicrophoneArray, ARRAY_SCHEMA),
}


def save_model(
    path: str | os.PathLike[str], params: Mapping[str, Any], config: PipelineConfig, model: TrainedModel
) -> None:
    """Write a model file.

    Parameters
    ----------
    path : path-like
    params : mapping
        The estimator's parameters.
    config : PipelineConfig
        The resolved `params`.
    model : TrainedModel
    """
    if any(
        is_plugin_name(v) or not isinstance(v, str | None) for v in (params["recognizer"], params["combiner"])
    ):
        raise ChoiceError(
            "a model file contains no code, so a user-defined recognizer or combiner cannot be saved"
        )
    stored_params = {
        "recognizer": params["recognizer"] or model.default_recognizer,
        "decoder": _select_fields(config.options.decoder, DECODER_SCHEMA),
        "combiner": params["combiner"] or "auto",
        "plain": config.options.plain,
        "features": _select_fields(model.features, FEATURES_SCHEMA),
        "states": config.options.states,
        "mixtures": config.options.mixtures,
        "frames": config.options.frames,
        "lexicon": None,  # a recognizer that uses one stores it in its state
        "words": config.words,
        "channels": config.preprocessing.channels,
        "array": _select_fields(config.preprocessing.array, ARRAY_SCHEMA),
        "direction": params["direction"],
        "threshold": config.threshold,
        "n_jobs": None,
        "seed": config.options.seed,
    }
    if model.encoder_name:
        stored_params["encoder"] = model.encoder_name
    if config.any_speaker:
        stored_params["any_speaker"] = True
    learned: dict[str, Any] = {
        "notes_": model.notes,
        "pause_": model.pause,
        "durations_": model.durations,
        "n_channels_": model.channel_count,
    }
    if model.labels:
        learned["labels_"] = model.labels
    if model.speaker_verifier:
        learned["speaker_"] = model.speaker_verifier.get_state()
    if model.take_counts:
        learned["take_counts_"] = model.take_counts
    content = {"params": stored_params, "learned": learned, "state": model.recognizer.state()}
    model_archive.write_model_archive(path, content)


def load_model(path: str | os.PathLike[str]) -> tuple[dict[str, Any], TrainedModel]:
    """Read a model file.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    params : dict
        The estimator's parameters.
    model : TrainedModel

    Raises
    ------
    InputError
        If the file is unreadable, damaged or of a newer format.
    """
    content = model_archive.read_model_archive(path)
    with model_archive.report_corruption(path):
        for name, schema in SECTION_SCHEMAS.items():
            validate_value(content.get(name), schema, name, {})
    params, learned = {"encoder": None, "any_speaker": False} | content["params"], content["learned"]
    for name, (constructor, keys) in _PARAM_CLASSES.items():
        with model_archive.report_corruption(path, f"params.{name}"):
            params[name] = params[name] and constructor(*itemgetter(*keys)(params[name]))
    if (decoder := params["decoder"]) and DECODERS.get(decoder.name) == decoder:
        params["decoder"] = decoder.name
    with model_archive.report_corruption(path, "params"):
        config = resolve_config(params)
    recognizer = config.recognizer_class(config.options)
    if isinstance(recognizer, SupportsStateValidation):
        with model_archive.report_corruption(path):
            validate_value(content.get("state"), recognizer.build_state_schema(), "state", {})
    # Values that are each in range can still overflow together, so one stream is scored.
    with model_archive.report_corruption(path, "state"), np.errstate(all="ignore"):
        recognizer.restore(content["state"])
        with model_archive.report_corruption(path, "params.words" if config.words else "state"):
            recognizer.use(config.options.decoder, config.words)
        scores = recognizer.score(create_probe_stream(config.preprocessing.framing))
        if not np.isfinite([*scores.values, scores.known]).all():
            raise ValueError("its scores are not finite")
    with model_archive.report_corruption(path, "learned.speaker_"):
        state = learned.get("speaker_")
        verifier = SpeakerVerifier.from_state(state, recognizer) if state else None
    return params, TrainedModel(
        recognizer,
        params["features"],
        durations=learned["durations_"],
        pause=learned["pause_"],
        channel_count=learned["n_channels_"],
        notes=learned["notes_"],
        labels=learned.get("labels_") or [],
        encoder_name=params["encoder"],
        speaker_verifier=verifier,
        take_counts=learned.get("take_counts_") or {},
    )


def _select_fields(instance: object, keys: Iterable[str]) -> dict[str, Any] | None:
    """Return the named attributes of `instance`, or None if it is None."""
    return None if instance is None else {key: getattr(instance, key) for key in keys}
