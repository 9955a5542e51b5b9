"""Microphone array geometry, and the mapping from device channels to microphones."""

import os
from dataclasses import dataclass, replace
from operator import index

import numpy as np

from array_asr.audio.limits import MAX_CHANNEL_COUNT
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array
from array_asr.io.specs import find_spec, read_toml
lazy from array_asr.audio.array_schema import ArraySchema

SPEED_OF_SOUND = 343.0
"""In metres per second."""
_MAX_APERTURE_METRES = 20.0


@dataclass(frozen=True, eq=False)
class MicrophoneArray:
    """The geometry and channel layout of an array.

    Azimuth is measured in the x-y plane, anticlockwise from the x axis; z points up. The constructor checks
    values without pydantic, so loading a model does not import it.
    """

    name: str
    positions: Array
    """In metres, shaped (microphones, 3). Rows with only x and y are padded with z = 0."""
    device_channels: int = 0
    """The device's channel count, including processed and loopback channels."""
    microphones: tuple[int, ...] = ()
    """The 1-based device channel of each position."""
    note: str = ""

    def __post_init__(self) -> None:
        positions = self._validate_positions()
        numbers = tuple(map(index, self.microphones)) or tuple(range(1, len(positions) + 1))
        if min(numbers) < 1 or not len(set(numbers)) == len(numbers) == len(positions):
            raise InputError(
                f"{self.name}: microphones must list {len(positions)} distinct channel numbers, "
                f"one for each position and counted from 1, not {list(numbers)}"
            )
        channel_count = index(self.device_channels) or max(numbers)
        if channel_count < max(numbers):
            raise InputError(
                f"{self.name}: device_channels must be at least {max(numbers)}, not {channel_count}"
            )
        vars(self).update(positions=positions, microphones=numbers, device_channels=channel_count)

    def _validate_positions(self) -> Array:
        """Return `positions` as a (microphones, 3) array; raise InputError if they are implausible."""
        try:
            positions = np.array([[*row, 0.0] if len(row) == 2 else row for row in self.positions], float)
        except TypeError, ValueError:
            positions = np.empty(0)
        if positions.ndim != 2 or positions.shape[1] != 3 or not np.isfinite(positions).all():
            raise InputError(
                f"{self.name}: positions must contain one [x, y] or [x, y, z] for each microphone"
            )
        if len(positions) > MAX_CHANNEL_COUNT:
            raise InputError(
                f"{self.name}: has {len(positions)} microphones; the limit is {MAX_CHANNEL_COUNT}"
            )
        if (aperture := np.ptp(positions, axis=0).max()) > _MAX_APERTURE_METRES:
            raise InputError(f"{self.name}: positions span {aperture:g} m; they must be in metres")
        if len(np.unique(positions, axis=0)) < len(positions):
            raise InputError(f"{self.name}: two microphones have the same position")
        return positions

    @classmethod
    def load(cls, name: str | os.PathLike[str] | MicrophoneArray) -> MicrophoneArray:
        """Read an array definition.

        Parameters
        ----------
        name : path-like or MicrophoneArray
            A shipped name or a TOML file. A MicrophoneArray is returned unchanged.

        Returns
        -------
        MicrophoneArray
        """
        if isinstance(name, MicrophoneArray):
            return name
        path = find_spec("arrays", name)
        schema = ArraySchema(str(path), **read_toml(path))
        return replace(cls(**vars(schema)), name=path.stem)

    def __len__(self) -> int:
        return len(self.positions)

    def compute_delays(self, azimuth_degrees: float) -> Array:
        """Compute the arrival delays of a plane wave, relative to the array's centroid.

        Parameters
        ----------
        azimuth_degrees : float
            Direction of the source.

        Returns
        -------
        ndarray of shape (microphones,)
            In seconds.
        """
        angle = np.radians(azimuth_degrees)
        source_direction = np.array([np.cos(angle), np.sin(angle), 0.0])
        return (self.positions.mean(axis=0) - self.positions) @ source_direction / SPEED_OF_SOUND

    def select_farthest_microphones(self, count: int) -> list[int]:
        """Select a subarray by farthest-point sampling.

        Parameters
        ----------
        count : int
            Number of microphones. 1 selects the one nearest to the centroid.

        Returns
        -------
        list of int
            Sorted indices into `positions`.
        """
        if not 1 <= count <= len(self):
            raise ChoiceError(f"{self.name} has {len(self)} microphones, so {count} cannot be selected")
        centroid_distances = np.linalg.norm(self.positions - self.positions.mean(axis=0), axis=1).round(6)
        pairwise_distances = np.linalg.norm(self.positions[:, None] - self.positions, axis=2).round(6)
        indices = [int(centroid_distances.argmin() if count == 1 else centroid_distances.argmax())]
        while len(indices) < count:
            indices.append(int(pairwise_distances[indices].min(axis=0).argmax()))
        return sorted(indices)
