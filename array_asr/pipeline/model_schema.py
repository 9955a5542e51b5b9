"""The schema of a model file. Each recognizer supplies the schema of the `state` section.

The constructors of the decoder, features and array, and `resolve_config`, check the remaining ranges.
"""

import math

from array_asr.audio.limits import MAX_CHANNEL_COUNT
from array_asr.pipeline.speaker_verification import SPEAKER_SCHEMA
from array_asr.plugins.discovery import is_plugin_name
from array_asr.recognizers.schema import (
    ArrayOf,
    Constrained,
    Integer,
    ListOf,
    MapOf,
    Nullable,
    Number,
    Omittable,
    Schema,
)

_MAX_DEVICE_CHANNEL_COUNT = 256
_CHANNEL_NUMBER = Integer(1, _MAX_DEVICE_CHANNEL_COUNT)
_FLAG = Integer(0, 1)
_NAME = Constrained(str, {"must not name a plug-in, which would run code": lambda v: not is_plugin_name(v)})

# The keys of these three are the public field names of their classes, in the order of the file format.
DECODER_SCHEMA: dict[str, Schema] = {
    "name": str,
    "frequency_warps": ListOf(Number()),
    "time_scales": ListOf(Number()),
    "changes": _FLAG,
    "shortlist": Nullable(Integer(2)),
}
ARRAY_SCHEMA: dict[str, Schema] = {
    "name": str,
    "positions": ArrayOf(("microphones", 3)),
    "device_channels": _CHANNEL_NUMBER,
    "microphones": ListOf(_CHANNEL_NUMBER),
    "note": str,
}
FEATURES_SCHEMA: dict[str, Schema] = {
    "kind": str,
    "window": Number(),
    "shift": Number(),
    "bands": Integer(),
    "low": Number(),
    "high": Number(),
    "cepstra": Integer(),
    "delta_window": Integer(),
    "delta_orders": Integer(),
    "mean_removal": Number(),
    "floor": Number(),
    "preemphasis": Number(),
    "lifter": Number(),
}
_PARAMS: dict[str, Schema] = {
    "recognizer": _NAME,
    "decoder": Nullable(DECODER_SCHEMA),
    "combiner": _NAME,
    "plain": Nullable(_FLAG),
    "features": FEATURES_SCHEMA,
    "states": Nullable(Integer(1)),
    "mixtures": Nullable(Integer(1)),
    "frames": Nullable(Integer(1)),
    "lexicon": None,
    "words": Nullable(ListOf(str)),
    "channels": Nullable(ListOf(_CHANNEL_NUMBER)),
    "array": Nullable(ARRAY_SCHEMA),
    "direction": Nullable(Number()),
    "threshold": Number(0, 1),
    "n_jobs": None,
    "seed": Nullable(Integer(-math.inf, math.inf)),
    "encoder": Omittable(str),
    "any_speaker": Omittable(_FLAG),
}
SECTION_SCHEMAS: dict[str, Schema] = {
    "params": Constrained(
        _PARAMS, {"must have no unknown key": lambda params: params.keys() <= _PARAMS.keys()}
    ),
    "learned": {
        "notes_": ListOf(str, 0),
        "pause_": Number(0.01, 60),
        "durations_": MapOf(Number(0.001, 3600)),
        "n_channels_": Integer(1, MAX_CHANNEL_COUNT),
        "labels_": Omittable(ListOf(Number())),
        "speaker_": Omittable(SPEAKER_SCHEMA),
        "take_counts_": Omittable(MapOf(Integer(1))),
    },
}
