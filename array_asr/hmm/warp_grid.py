"""The warps that one pass searches, and their restriction to those that a first pass makes plausible."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from array_asr.core.types import Array
from array_asr.hmm.decoders import Decoder
from array_asr.hmm.search import WarpChain

_MAX_LOG_WARP_DEVIATION = 0.16
"""From a first-pass warp. It exceeds half of their spacing, so every warp can be selected."""


@dataclass(frozen=True, eq=False)
class WarpGrid:
    """A decoder with the trained parameters of its warps."""

    decoder: Decoder
    change_rates: Array
    """See `Decoder.build_warp_chain`."""
    time_scale: float
    """See `Decoder.select_first_pass_warps`."""
    _restrictions: dict[tuple[int, int], WarpGrid] = field(default_factory=dict, init=False)

    @cached_property
    def chain(self) -> WarpChain:
        return self.decoder.build_warp_chain(self.change_rates)

    @cached_property
    def first_pass_warps(self) -> Array:
        """Indices of the warps of `first_pass_grid`."""
        return self.decoder.select_first_pass_warps(self.time_scale)

    @cached_property
    def first_pass_grid(self) -> WarpGrid:
        """The grid of only the first pass's warps."""
        if len(self.first_pass_warps) == self.decoder.warp_count:
            return self
        frequency_warps, time_scales = self.decoder.get_warp_factors(self.first_pass_warps)
        decoder = replace(self.decoder, frequency_warps=tuple(frequency_warps), time_scales=(time_scales[0],))
        return replace(self, decoder=decoder)

    def restrict_to_neighbours(self, selected: Array) -> WarpGrid:
        """Drop the frequency warps that are far from those of the first pass, unless there is no shortlist.

        Parameters
        ----------
        selected : ndarray of int
            Ascending indices into the warps of `first_pass_grid`.

        Returns
        -------
        WarpGrid
            It keeps the warp that is nearest to 1, on which the level is normalised.
        """
        if self.first_pass_grid is self or self.decoder.shortlist is None:
            return self
        key = int(selected[0]), int(selected[-1])
        if key not in self._restrictions:
            warps = np.array(self.decoder.frequency_warps)
            lowest, highest = np.log(self.first_pass_grid.decoder.frequency_warps)[list(key)]
            log_warps = np.log(warps)
            unwarped = log_warps[np.abs(log_warps).argmin()]
            is_kept = (log_warps >= min(lowest - _MAX_LOG_WARP_DEVIATION, unwarped)) & (
                log_warps <= max(highest + _MAX_LOG_WARP_DEVIATION, unwarped)
            )
            decoder = replace(self.decoder, frequency_warps=tuple(warps[is_kept]))
            self._restrictions[key] = replace(self, decoder=decoder)
        return self._restrictions[key]
