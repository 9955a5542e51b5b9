"""The keys and value types of an array file. Import this module lazily: it imports pydantic."""

from typing import Annotated

from pydantic import StrictInt

from array_asr.io.specs import define_schema, describe_constraint


@define_schema
class ArraySchema:
    """The contents of an array file. `MicrophoneArray` documents the fields and checks their values."""

    name: str = "array"
    note: str = ""
    positions: Annotated[
        tuple[tuple[float, ...], ...], describe_constraint("a list of [x, y] or [x, y, z] in metres")
    ] = ()
    device_channels: StrictInt = 0
    microphones: tuple[StrictInt, ...] = ()
