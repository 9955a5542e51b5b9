"""Declarative schemas for the content of a model file. The search kernels check no bounds.

A schema is one of:

- `str`, `bool` or None: a value of that type, or null;
- a dict: an object that has at least these keys, which are validated in order;
- a tuple: a list with one schema for each item;
- an instance of a class of this module.

An axis length may be a name. Its first use defines it for the rest of the enclosing object, nested objects
included. pydantic is not used because importing it would dominate the time to load a model.
"""

import reprlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from array_asr.core.float16 import widen_float16

type Sizes = dict[str, int]
type Schema = type | dict[str, Schema] | tuple[Schema, ...] | Validator | None

_MAX_MAGNITUDE = 1e30


class Validator(Protocol):
    """A node of a schema."""

    def validate(self, value: Any, key: str, sizes: Sizes) -> None:
        """Raise `SchemaError` if `value` is invalid. See `validate_value`."""


class SchemaError(ValueError):
    """A value violates its schema. The message names its key."""

    @classmethod
    def from_value(cls, key: str, expected: str, value: object) -> SchemaError:
        """Return the error for a `value` at `key` that is not as `expected` describes."""
        actual = (
            f"{value.dtype} of shape {value.shape}" if isinstance(value, np.ndarray) else reprlib.repr(value)
        )
        return cls(f"{key} must be {expected}, got {actual}")


def validate_value(value: Any, schema: Schema, key: str, sizes: Sizes) -> None:
    """Raise `SchemaError` at the first violation of a schema.

    Parameters
    ----------
    value : object
        JSON values and arrays.
    schema : Schema
    key : str
        The path of `value` in the document, for the error message.
    sizes : dict of str to int
        The named axis lengths that are defined so far.
    """
    if schema is None or isinstance(schema, type):
        if type(value) is not (schema or type(None)):
            raise SchemaError.from_value(key, f"of type {schema.__name__}" if schema else "null", value)
    elif isinstance(schema, dict):
        validate_value(value, dict, key, sizes)
        local_sizes = dict(sizes)
        for name, field_schema in schema.items():
            if name not in value and not isinstance(field_schema, Omittable):
                raise SchemaError(f"{key}.{name} is missing")
            validate_value(value.get(name), field_schema, f"{key}.{name}", local_sizes)
    elif isinstance(schema, tuple):
        if not isinstance(value, list) or len(value) != len(schema):
            raise SchemaError.from_value(key, f"a list of {len(schema)} items", value)
        for index, item_schema in enumerate(schema):
            validate_value(value[index], item_schema, f"{key}[{index}]", sizes)
    else:
        schema.validate(value, key, sizes)


@dataclass(frozen=True)
class Number:
    """A number in a closed interval."""

    low: float = -_MAX_MAGNITUDE
    high: float = _MAX_MAGNITUDE

    def validate(self, value: Any, key: str, sizes: Sizes) -> None:
        if not (isinstance(value, int | float) and self.low <= value <= self.high):
            raise SchemaError.from_value(key, f"a number from {self.low:g} to {self.high:g}", value)


class Integer(Number):
    """An integer in a closed interval."""

    def validate(self, value: Any, key: str, sizes: Sizes) -> None:
        if not (isinstance(value, int) and self.low <= value <= self.high):
            raise SchemaError.from_value(key, f"an integer from {self.low:g} to {self.high:g}", value)


@dataclass(frozen=True)
class OneOf:
    """One of a set of strings."""

    choices: Collection[str]

    def validate(self, value: Any, key: str, sizes: Sizes) -> None:
        if not (isinstance(value, str) and value in self.choices):
            raise SchemaError.from_value(key, f"one of {', '.join(self.choices)}", value)


@dataclass(frozen=True)
class Nullable:
    """Null, or a value of `schema`."""

    schema: Schema

    def validate(self, value: Any, key: str, sizes: Sizes) -> None:
        if value is not None:
            validate_value(value, self.schema, key, sizes)


class Omittable(Nullable):
    """A nullable field whose key may be absent."""


@dataclass(frozen=True)
class ListOf:
    """A list of at least `min_length` values of one schema."""

    item: Schema
    min_length: int = 1

    def validate(self, value: Any, key: str, sizes: Sizes) -> None:
        if not (isinstance(value, list) and len(value) >= self.min_length):
            raise SchemaError.from_value(key, f"a list of {self.min_length} or more items", value)
        for index, item in enumerate(value):
            validate_value(item, self.item, f"{key}[{index}]", sizes)


@dataclass(frozen=True)
class MapOf:
    """An object with any keys, and at least `min_length` values of one schema."""

    item: Schema
    min_length: int = 1

    def validate(self, value: Any, key: str, sizes: Sizes) -> None:
        if not (isinstance(value, dict) and len(value) >= self.min_length):
            raise SchemaError.from_value(key, f"an object of {self.min_length} or more entries", value)
        for name, item in value.items():
            validate_value(item, self.item, f"{key}[{name!r}]", sizes)


@dataclass(frozen=True)
class ArrayOf:
    """An array whose elements are in a closed interval. A named axis length is at least 1."""

    shape: tuple[int | str, ...]
    low: float = -_MAX_MAGNITUDE
    high: float = _MAX_MAGNITUDE
    dtypes: tuple[str, ...] = ("float32", "float64")

    def validate(self, value: Any, key: str, sizes: Sizes) -> None:
        if not (isinstance(value, np.ndarray) and value.dtype in self.dtypes):
            raise SchemaError.from_value(key, f"an array of {' or '.join(self.dtypes)}", value)
        for axis, length in zip(self.shape, value.shape, strict=False):
            if isinstance(axis, str) and length and value.ndim == len(self.shape):
                sizes.setdefault(axis, length)
        expected = tuple(sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in self.shape)
        if value.shape != expected:
            raise SchemaError.from_value(key, f"of shape {expected}", value)
        value = widen_float16(value)
        for extreme in (value.min(), value.max()) if value.size else ():
            if not self.low <= extreme <= self.high:
                raise SchemaError.from_value(key, f"from {self.low:g} to {self.high:g}", extreme.item())


@dataclass(frozen=True)
class Constrained:
    """A value of `schema` that also satisfies predicates, which relate its parts."""

    schema: Schema
    predicates: dict[str, Callable[[Any], object]]
    """By the requirement that each tests, as the error message states it."""

    def validate(self, value: Any, key: str, sizes: Sizes) -> None:
        validate_value(value, self.schema, key, sizes)
        for requirement, is_satisfied in self.predicates.items():
            if not is_satisfied(value):
                raise SchemaError(f"{key}: {requirement}")


WORDS_SCHEMA = Constrained(ListOf(str), {"must be distinct": lambda words: len(set(words)) == len(words)})
LEXICON_SCHEMA = Constrained(
    {"name": str, "language": Nullable(OneOf(("english", "spanish"))), "entries": MapOf(ListOf(str), 0)},
    {
        "each pronunciation in entries must have a phone": lambda lexicon: all(
            text.strip() for texts in lexicon["entries"].values() for text in texts
        )
    },
)
