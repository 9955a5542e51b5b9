"""Type aliases that document a unit or a role."""

from collections.abc import Callable
from typing import Any

lazy from numpy.typing import NDArray

type Array = NDArray[Any]
type Seconds = float
type Decibels = float
type Hertz = float
type ProgressCallback = Callable[[int, int], None]
"""Receives the number of completed steps and the total."""
