"""The exceptions that the package raises for user errors."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, array or device is unusable. The message names it and the cause. Exit status 1."""


class ChoiceError(ValueError):
    """An argument is invalid, or incompatible with another. Exit status 2."""


class NotTrainedError(ChoiceError, AttributeError):
    """The estimator is not fitted. As an AttributeError, it makes `hasattr(estimator, "classes_")` false."""


@contextmanager
def convert_memory_error(name: str) -> Iterator[None]:
    """Raise InputError for a MemoryError in the `with` block, so that a batch can continue.

    Parameters
    ----------
    name : str
        The input that the block processes.
    """
    try:
        yield
    except MemoryError as error:
        raise InputError(f"{name}: cannot be processed in the available memory") from error
