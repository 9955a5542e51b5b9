"""Locating, reading and validating specification files: those shipped in `data_specs`, or a user's."""

import os
import tomllib
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any, dataclass_transform

# Importing pydantic takes over 0.1 s, and recognition does not use it.
lazy import pydantic
lazy from pydantic_core import ErrorDetails

from array_asr.core.errors import ChoiceError, InputError

_PACKAGE = Path(__file__).parents[1]
# The directory is inside the package in a wheel, and a sibling of the package in a checkout.
SPECS_DIRECTORY = (
    _PACKAGE / "data_specs" if (_PACKAGE / "data_specs").is_dir() else _PACKAGE.parent / "data_specs"
)


def list_spec_names(kind: str) -> list[str]:
    """List the shipped specifications of one kind.

    Parameters
    ----------
    kind : str
        A subdirectory of `data_specs`, such as "arrays".

    Returns
    -------
    list of str
        Sorted names, without suffixes.
    """
    return sorted(path.stem for path in (SPECS_DIRECTORY / kind).iterdir() if path.suffix != ".md")


def find_spec(kind: str, name: str | os.PathLike[str]) -> Path:
    """Resolve a file path or a shipped name; an existing file takes precedence.

    Parameters
    ----------
    kind : str
        A subdirectory of `data_specs`.
    name : path-like

    Returns
    -------
    Path
    """
    if Path(name).is_file():
        return Path(name)
    for path in (SPECS_DIRECTORY / kind).iterdir():
        if path.stem == str(name).lower():
            return path
    raise ChoiceError(
        f"{name}: neither a file nor one of the shipped {kind}: {', '.join(list_spec_names(kind))}"
    )


def read_text(path: str | os.PathLike[str], errors: str = "strict") -> str:
    """Read a UTF-8 text file, with or without a byte-order mark.

    Parameters
    ----------
    path : path-like
    errors : str
        The codec error handler.

    Returns
    -------
    str
    """
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it again with the UTF-8 encoding") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a TOML file, which must not be empty.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    dict
    """
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: is not valid TOML ({error})") from error
    if not table:
        raise InputError(f"{path}: is empty; expected a table with at least one key")
    return table


@dataclass_transform(frozen_default=True)
def define_schema[Schema](cls: type[Schema]) -> type[Schema]:
    """Make a class a frozen pydantic dataclass that rejects unknown keys and raises InputError.

    The constructor validates, so `dataclasses.replace` does too. A validator's ChoiceError keeps its type.

    Parameters
    ----------
    cls : type
        If it has a `name` field, that must be first and have a default. It prefixes error messages, so
        loaders set it to the file's path.

    Returns
    -------
    type
    """
    schema: Any = pydantic.dataclasses.dataclass(
        cls, frozen=True, config=pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    )
    initialize = schema.__init__

    @wraps(initialize)
    def initialize_or_raise(self: Schema, /, *args: Any, **kwargs: Any) -> None:
        try:
            initialize(self, *args, **kwargs)
        except pydantic.ValidationError as error:
            details = error.errors()[0]
            message = _format_validation_error(details, schema)
            if hasattr(schema, "name"):
                message = f"{args[0] if args else kwargs.get('name', schema.name)}: {message}"
            is_choice_error = isinstance(details.get("ctx", {}).get("error"), ChoiceError)
            raise (ChoiceError if is_choice_error else InputError)(message) from None

    schema.__init__ = initialize_or_raise
    return schema


def describe_constraint(constraint: str) -> pydantic.WrapValidator:
    """Create `Annotated` metadata that replaces a field's validation errors with one message.

    Parameters
    ----------
    constraint : str
        Completes "must be ...".

    Returns
    -------
    pydantic.WrapValidator
    """

    def validate_value(value: object, validate: pydantic.ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except pydantic.ValidationError:
            actual = f"the text {value!r}" if isinstance(value, str) else repr(value)
            raise ValueError(f"must be {constraint}, not {actual}") from None

    return pydantic.WrapValidator(validate_value)


def require_number(low: float, high: float, unit: str = "") -> tuple[object, ...]:
    """Create `Annotated` metadata for a float in a closed range.

    Parameters
    ----------
    low, high : float
    unit : str
        For the error message.

    Returns
    -------
    tuple
        To be unpacked into `Annotated`.
    """
    constraint = f"a number from {low:g} to {high:g} {unit}".strip()
    return pydantic.Field(strict=True, ge=low, le=high), describe_constraint(constraint)


def require_integer(low: int, high: int) -> tuple[object, ...]:
    """Create `Annotated` metadata for an integer in a closed range.

    Parameters
    ----------
    low, high : int

    Returns
    -------
    tuple
        To be unpacked into `Annotated`.
    """
    # Lax mode is necessary for 2.0 and numpy integers, but it would also convert text and booleans.
    return (
        pydantic.Field(ge=low, le=high),
        pydantic.BeforeValidator(lambda value: None if isinstance(value, str | bool) else value),
        describe_constraint(f"an integer from {low} to {high}"),
    )


def _format_validation_error(error: ErrorDetails, schema: Any) -> str:
    """Describe a pydantic error in terms of the TOML key and its value."""
    key = "".join(f"[{part}]" if isinstance(part, int) else part for part in error["loc"])
    match error["type"]:
        case "unexpected_keyword_argument" | "multiple_argument_values":
            valid_keys = ", ".join(field.name for field in fields(schema) if field.name != "name")
            return f"has an unknown key {key!r}; the valid keys are {valid_keys}"
        case "value_error":
            return f"{key} {error['ctx']['error']}".lstrip()
        case "tuple_type":
            return f"{key} must be a list in square brackets, not {error['input']!r}"
    return f"{key} {error['msg'].replace('Input should', 'must')}, not {error['input']!r}"
