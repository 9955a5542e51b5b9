"""Decoders: the set of warps that the search considers, and whether the warp may change within a word."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array
from array_asr.hmm.graph import compute_log_weights
from array_asr.hmm.search import WarpChain

_FIRST_PASS_LOG_WARP_STEP = 0.2


@dataclass(frozen=True)
class Decoder:
    """The configuration of the Viterbi search over warps."""

    name: str
    frequency_warps: tuple[float, ...] = (1.0,)
    """Ascending ratios of the speaker's formant frequencies to the model's."""
    time_scales: tuple[float, ...] = (1.0,)
    """Ascending factors on the frame spacing of the dynamic features."""
    changes: bool = True
    """Whether the warp may change to an adjacent one between frames."""
    shortlist: int | None = 6
    """The maximum number of words in the full search, after a first pass at fixed warps. None: all."""

    def __post_init__(self) -> None:
        for field in ("frequency_warps", "time_scales"):
            factors = tuple(map(float, getattr(self, field)))
            if not (
                0 < len(factors) <= 41
                and all(np.diff(factors) > 0)
                and 0.25 <= factors[0] <= factors[-1] <= 4
            ):
                raise ChoiceError(f"{field} must be 1 to 41 ascending factors from 0.25 to 4, got {factors}")
            object.__setattr__(self, field, factors)
        if self.shortlist is not None and self.shortlist < 2:
            raise ChoiceError(f"shortlist must be at least 2 or None, got {self.shortlist}")

    def select_first_pass_warps(self, time_scale: float = 1.0) -> Array:
        """Select widely spaced frequency warps around 1, all at one time scale.

        Parameters
        ----------
        time_scale : float
            The nearest of `time_scales` is used.

        Returns
        -------
        ndarray of int
            Warp indices.
        """
        scale_index = np.abs(np.log(np.divide(self.time_scales, time_scale))).argmin()
        return self._first_pass_frequency_indices * len(self.time_scales) + scale_index

    @cached_property
    def _first_pass_frequency_indices(self) -> Array:
        steps = np.log(self.frequency_warps) / _FIRST_PASS_LOG_WARP_STEP
        return np.unique(np.abs(steps - np.arange(int(steps[0]), int(steps[-1]) + 1)[:, None]).argmin(axis=1))

    def compute_warp_log_weights(self, features: Array, warp_cost: float = 0.0) -> Array:
        """Compute the term that each warp adds to the log-likelihood of a frame.

        It is the log-Jacobian of Saz's equation 3, minus a penalty. A warped filter bank preserves volume. A
        time scale stretches the dynamic features by the ratio of their standard deviations; without that term
        the search would prefer the scale that shrinks them most.

        Parameters
        ----------
        features : ndarray of shape (frames, warps, dims)
        warp_cost : float
            The penalty per unit of absolute log frequency warp.

        Returns
        -------
        ndarray of shape (warps,)
        """
        scale_count, log_jacobians = len(self.time_scales), np.zeros(1)
        if self.warp_count == 1:
            return log_jacobians
        if scale_count > 1:
            offset = len(self.frequency_warps) // 2 * scale_count
            variances = features[:, offset : offset + scale_count].var(axis=0)
            log_jacobians = 0.5 * np.log(variances + 1e-6).sum(axis=1)
            log_jacobians -= log_jacobians.mean()
        return (log_jacobians - warp_cost * self._log_warp_magnitudes).astype(np.float32).ravel()

    @cached_property
    def _log_warp_magnitudes(self) -> Array:
        return np.abs(np.log(self.frequency_warps))[:, None]

    @property
    def warp_count(self) -> int:
        return len(self.frequency_warps) * len(self.time_scales)

    def build_warp_chain(self, change_rates: Array) -> WarpChain:
        """Build the entry and transition weights of the warps.

        Parameters
        ----------
        change_rates : ndarray of shape (2,)
            The probability per frame that the frequency warp, and the time scale, changes.

        Returns
        -------
        WarpChain
        """
        frequency, time = change_rates if self.changes else (0.0, 0.0)
        return WarpChain(
            np.zeros(self.warp_count, np.float32),
            _build_warp_transitions(len(self.frequency_warps), frequency),
            _build_warp_transitions(len(self.time_scales), time),
        )

    def get_warp_factors(self, warps: Array) -> tuple[Array, Array]:
        """Convert warp indices to factors.

        Parameters
        ----------
        warps : ndarray of shape (frames,), int

        Returns
        -------
        frequency_warps, time_scales : ndarray of shape (frames,)
        """
        frequency, time = np.divmod(warps, len(self.time_scales))
        return np.array(self.frequency_warps)[frequency], np.array(self.time_scales)[time]


def _build_warp_transitions(warp_count: int, change_rate: float) -> Array:
    """Return log transitions to the same or an adjacent warp. Each row sums to one (Saz, equation 4)."""
    changes = change_rate / 2 * (np.eye(warp_count, k=1) + np.eye(warp_count, k=-1))
    return compute_log_weights(changes + np.diag(1 - changes.sum(axis=1))).astype("f4")


_FREQUENCY_WARPS = tuple(np.exp(0.05 * np.arange(-6, 7)))
_TIME_SCALES = (1.0, 2.0, 3.0)

VITERBI = Decoder("viterbi")
DECODERS = {
    decoder.name: decoder
    for decoder in (
        VITERBI,
        Decoder("vtln", _FREQUENCY_WARPS, changes=False),
        Decoder("mate-freq", _FREQUENCY_WARPS),
        Decoder("mate-time", time_scales=_TIME_SCALES),
        Decoder("mate", _FREQUENCY_WARPS, _TIME_SCALES),
    )
}


def get_decoder(name: str) -> Decoder:
    """Look up a decoder by name.

    Parameters
    ----------
    name : str
        A key of `DECODERS`.

    Returns
    -------
    Decoder
    """
    if name not in DECODERS:
        raise ChoiceError(f"unknown decoder {name!r}; choose from {', '.join(DECODERS)}")
    return DECODERS[name]
