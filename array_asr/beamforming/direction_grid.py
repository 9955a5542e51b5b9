"""The directions that an array's geometry can distinguish."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from array_asr.core.errors import InputError
from array_asr.core.types import Array

_AZIMUTH_COUNT = 120
_SINE_COUNT = 91
# A horizontal array measures the cosine of the elevation, so it resolves small elevations poorly.
_ELEVATIONS = (0, 15, 27, 37, 46, 55, 64, 73, 82)
# A dimension with a smaller share of the array's extent gives no usable phase difference.
_MIN_RELATIVE_EXTENT = 0.03
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class DirectionGrid:
    """Candidate directions, without those that mirror another one."""

    azimuths: Array
    """Ascending, in degrees: the full circle, or for a line the half on one side of it."""
    elevations: Array
    """Ascending, in degrees. A line has only 0."""
    indices: Array
    """The azimuth index and the elevation index of each direction, shaped (2, directions)."""
    vectors: Array
    """Unit vectors towards the source, shaped (directions, 3)."""
    ambiguity: str
    """A description of the directions that the array cannot distinguish; empty if there are none."""

    @property
    def is_line(self) -> bool:
        """Whether the microphones are collinear."""
        return len(self.elevations) == 1

    @classmethod
    def from_positions(cls, positions: Array, name: str) -> Self:
        """Build the grid for a line, a plane or a volume of microphones.

        Parameters
        ----------
        positions : ndarray of shape (microphones, 3)
            In metres.
        name : str
            The array's name, for messages.

        Returns
        -------
        DirectionGrid

        Raises
        ------
        InputError
            For a single microphone or a vertical line.
        """
        _, extents, axes = np.linalg.svd(positions - positions.mean(axis=0))
        rank = int((extents > _MIN_RELATIVE_EXTENT * extents[0]).sum())
        if rank == 0 or (rank == 1 and np.hypot(*axes[0, :2]) < _MIN_RELATIVE_EXTENT):
            raise InputError(f"{name}: an azimuth requires 2 microphones at different horizontal positions")
        azimuths = np.arange(_AZIMUTH_COUNT) * 360 / _AZIMUTH_COUNT
        elevations = np.union1d(_ELEVATIONS, np.negative(_ELEVATIONS)).astype(float)
        normal, ambiguity = np.zeros(3), ""
        if rank == 1:
            x, y, _ = _orient_normal(np.cross(axes[0], (0, 0, 1)))
            broadside = np.degrees(np.arctan2(y, x))
            # The delays are proportional to the sine, so equal steps of it are equally distinguishable.
            azimuths = broadside + np.degrees(np.arcsin(np.linspace(-1, 1, _SINE_COUNT)))
            elevations = np.zeros(1)
            ambiguity = (
                f"{name}: is a line array, so it cannot distinguish front from back or measure elevation; "
                f"azimuths are reported within 90 degrees of {round(broadside) % 360}"
            )
        elif rank == 2:
            normal = _orient_normal(axes[2])
            ambiguity = f"{name}: is a planar array, so it cannot distinguish " + (
                "above from below; elevations are reported as positive"
                if normal[2] > 1 - _TOLERANCE
                else "its two sides; directions are reported on the side of "
                f"[{', '.join(f'{value:z.2f}' for value in normal)}]"
            )
        indices = np.indices((len(azimuths), len(elevations))).reshape(2, -1)
        azimuth, elevation = np.radians(azimuths[indices[0]]), np.radians(elevations[indices[1]])
        radius = np.cos(elevation)
        vectors = np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), np.sin(elevation)], axis=1)
        is_in_front = vectors @ normal > -_MIN_RELATIVE_EXTENT
        return cls(azimuths, elevations, indices[:, is_in_front], vectors[is_in_front], ambiguity)


def _orient_normal(normal: Array) -> Array:
    """Return `normal` or its negative, such that the first non-zero of z, x and y is positive."""
    return normal * next(np.sign(value) for value in normal[[2, 0, 1]] if abs(value) > _TOLERANCE)
