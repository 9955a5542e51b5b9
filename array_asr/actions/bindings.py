"""The actions file, which binds words to argument lists."""

import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import StrictStr

from array_asr.core.errors import InputError
from array_asr.core.messages import format_truncated_list
from array_asr.corpus.tables import normalize_label
from array_asr.io.specs import define_schema, describe_constraint, read_toml, require_number

_DEFAULT_TIMEOUT = 10.0


@define_schema
class _ActionsSchema:
    """The keys of an actions file."""

    name: str = "actions"
    timeout: Annotated[float, *require_number(0.1, 3600, "seconds")] = _DEFAULT_TIMEOUT
    actions: Annotated[dict[StrictStr, object], describe_constraint("a table")] = field(default_factory=dict)


@dataclass(frozen=True)
class ActionBindings:
    """The program and arguments for each word."""

    commands: dict[str, tuple[str, ...]]
    timeout: float = _DEFAULT_TIMEOUT
    """The seconds after which a program is killed."""
    name: str = "actions"
    """The source, for messages."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ActionBindings:
        """Read an actions file, and check that each program exists.

        Parameters
        ----------
        path : path-like
            TOML with the table `actions`, and optionally the key `timeout` before it.

        Returns
        -------
        ActionBindings
        """
        schema = _ActionsSchema(os.fspath(path), **read_toml(path))
        if not schema.actions:
            raise InputError(f"{path}: the table [actions] must bind at least one word")
        commands = {}
        for key, arguments in schema.actions.items():
            if (word := normalize_label(key)) in commands:
                raise InputError(f"{path}: binds {word!r} twice")
            commands[word] = _validate_arguments(arguments, f"{path}: the action of {word!r}")
        return cls(commands, schema.timeout, schema.name)

    def check_vocabulary(self, words: Collection[str]) -> None:
        """Raise InputError if a bound word is not in a vocabulary.

        Parameters
        ----------
        words : collection of str
            The model's words.
        """
        if unknown := [repr(word) for word in self.commands if word not in words]:
            raise InputError(
                f"{self.name}: the model has no word {format_truncated_list(unknown)}; "
                f"its words are {format_truncated_list(sorted(words), 50)}"
            )


def _validate_arguments(arguments: object, subject: str) -> tuple[str, ...]:
    """Return `arguments` as a tuple; raise InputError about `subject` unless it can be executed."""
    if not (
        isinstance(arguments, list)
        and arguments
        and all(isinstance(argument, str) and "\0" not in argument for argument in arguments)
    ):
        raise InputError(
            f'{subject} must be a list of strings, as in ["program", "argument"], got {arguments!r}'
        )
    if shutil.which(arguments[0]) is None:
        raise InputError(f"{subject} runs {arguments[0]!r}, which is no executable file or program on PATH")
    return tuple(arguments)
