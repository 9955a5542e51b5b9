"""Feature extraction: power spectra to band powers, cepstra and deltas."""

from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.frontend.deltas import append_deltas
from array_asr.frontend.mfcc import apply_dct, build_mel_filter_bank, compute_mel_cepstra
from array_asr.frontend.plp import build_bark_filter_bank, compute_plp_cepstra
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE, Framing

FEATURE_KINDS = {
    "mfcc": (build_mel_filter_bank, compute_mel_cepstra),
    "plp": (build_bark_filter_bank, compute_plp_cepstra),
}


@dataclass(frozen=True)
class FeatureSettings:
    """Feature parameters. The defaults give Saz's 39 dimensions: energy, 12 cepstra and two delta orders."""

    kind: str = "mfcc"
    window: Seconds = 0.025
    shift: Seconds = 0.010
    bands: int = 26
    low: Hertz = 100.0
    high: Hertz = 7600.0
    cepstra: int = 13
    """The number of static features, the energy (which comes first) included."""
    delta_window: int = 2
    """Frames on each side of the regression."""
    delta_orders: int = 2
    mean_removal: float = 0.5
    """Fraction of the mean over the word that is subtracted from each cepstral coefficient."""
    floor: Decibels = 35.0
    """Band powers are floored this far below the word's mean band power."""
    preemphasis: float = 0.0
    lifter: float = 0.0

    def __post_init__(self) -> None:
        if self.kind not in FEATURE_KINDS:
            raise ChoiceError(f"unknown features {self.kind!r}; choose from {', '.join(FEATURE_KINDS)}")
        nyquist = WORKING_SAMPLE_RATE // 2
        constraints = {
            f"0 <= low < high <= {nyquist}": 0 <= self.low < self.high <= nyquist,
            "2 <= cepstra <= bands <= 80": 2 <= self.cepstra <= self.bands <= 80,
            "delta_window from 1 to 10": 1 <= self.delta_window <= 10,
            "delta_orders from 0 to 2": 0 <= self.delta_orders <= 2,
            "mean_removal from 0 to 1": 0 <= self.mean_removal <= 1,
            "floor from 0 to 120 dB": 0 <= self.floor <= 120,
            "preemphasis from 0 to 1": 0 <= self.preemphasis <= 1,
            "a lifter of 0 or more": self.lifter >= 0,
        }
        for constraint, is_satisfied in constraints.items():
            if not is_satisfied:
                values = (
                    f"{name}={value}" for name, value in asdict(self).items() if name in constraint.split()
                )
                raise ChoiceError(f"features require {constraint}, got {', '.join(values)}")
        Framing(self.window, self.shift)

    @classmethod
    def parse_overrides(cls, text: str) -> dict[str, Any]:
        """Parse a feature specification.

        Parameters
        ----------
        text : str
            A kind and optional settings, such as `plp` or `mfcc:bands=40:high=4000`.

        Returns
        -------
        dict
            Keyword arguments for `FeatureSettings`.
        """
        kind, *settings = text.split(":")
        types = {name: type(value) for name, value in asdict(cls()).items()}
        overrides: dict[str, Any] = {"kind": kind.strip().lower()}
        for name, _, value in (setting.partition("=") for setting in settings):
            try:
                overrides[name] = types[name](value)
            except KeyError, ValueError:
                valid_names = ", ".join(list(types)[1:])
                raise ChoiceError(
                    f"features: cannot set {name} to {value!r}; the settings are {valid_names}"
                ) from None
        return overrides

    def limit_bandwidth(self, rate: int) -> FeatureSettings:
        """Lower `high` below the anti-aliasing roll-off if it exceeds the Nyquist frequency.

        Parameters
        ----------
        rate : int
            Sample rate of the source audio, in Hz.

        Returns
        -------
        FeatureSettings
        """
        return replace(self, high=0.475 * rate) if self.high > rate / 2 else self

    @property
    def framing(self) -> Framing:
        """The analysis window and shift."""
        return Framing(self.window, self.shift)

    @property
    def dimension_count(self) -> int:
        """Length of a feature vector, including deltas."""
        return self.cepstra * (1 + self.delta_orders)


@cache
def build_filter_banks(settings: FeatureSettings, warps: tuple[float, ...] = (1.0,)) -> Array:
    """Build one filter bank per frequency warp, including pre-emphasis.

    Parameters
    ----------
    settings : FeatureSettings
    warps : tuple of float
        The bank for factor a compensates for formant frequencies that are scaled by a.

    Returns
    -------
    ndarray of shape (bins, len(warps) * bands), float32
    """
    frequencies = settings.framing.frequencies
    emphasis = np.abs(1 - settings.preemphasis * np.exp(-2j * np.pi * frequencies / WORKING_SAMPLE_RATE)) ** 2
    banks = []
    for warp in warps:
        unwarped = _unwarp_frequencies(frequencies, warp, settings.high)
        weights = FEATURE_KINDS[settings.kind][0](unwarped, settings.bands, settings.low, settings.high)[0]
        banks.append(weights * np.gradient(unwarped, frequencies) * emphasis)
    return np.ascontiguousarray(np.vstack(banks).T, np.float32)


def _unwarp_frequencies(frequencies: Array, warp: float, high: Hertz) -> Array:
    """Divide by `warp` up to a knee, then interpolate linearly to `high` to preserve the band edges."""
    knee = 0.85 * high * min(1.0, warp)
    upper_limit = high + WORKING_SAMPLE_RATE
    return np.interp(frequencies, [0, knee, high, upper_limit], [0, knee / warp, high, upper_limit])


def compute_band_powers(power: Array, settings: FeatureSettings, warps: tuple[float, ...] = (1.0,)) -> Array:
    """Apply the filter banks to power spectra.

    Parameters
    ----------
    power : ndarray of shape (..., bins)
    settings : FeatureSettings
    warps : tuple of float
        Frequency warp factors.

    Returns
    -------
    ndarray of shape (..., len(warps), bands)
    """
    band_powers = power @ build_filter_banks(settings, warps)
    return band_powers.reshape(*power.shape[:-1], len(warps), settings.bands)


def compute_cepstra(bands: Array, settings: FeatureSettings) -> Array:
    """Compute liftered cepstra of the kind that `settings` selects.

    Parameters
    ----------
    bands : ndarray of shape (..., bands)
        Positive band powers.
    settings : FeatureSettings

    Returns
    -------
    ndarray of shape (..., cepstra)
        The energy term comes first.
    """
    return _apply_lifter(FEATURE_KINDS[settings.kind][1](bands, settings.cepstra), settings)


def compute_cepstra_from_log_bands(log_bands: Array, settings: FeatureSettings) -> Array:
    """Compute `compute_cepstra(exp(log_bands))`, skipping the exp and log for MFCC.

    Parameters
    ----------
    log_bands : ndarray of shape (..., bands)
        Natural logarithms of band powers.
    settings : FeatureSettings

    Returns
    -------
    ndarray of shape (..., cepstra)
    """
    if settings.kind == "mfcc":
        return _apply_lifter(apply_dct(log_bands, settings.cepstra), settings)
    return compute_cepstra(np.exp(log_bands), settings)


def _apply_lifter(static: Array, settings: FeatureSettings) -> Array:
    """Apply the sinusoidal lifter in place."""
    if settings.lifter:
        static *= 1 + settings.lifter / 2 * np.sin(np.pi * np.arange(settings.cepstra) / settings.lifter)
    return static


def compute_static_features(
    power: Array, word: slice, settings: FeatureSettings, warps: tuple[float, ...] = (1.0,)
) -> Array:
    """Compute level-normalized and mean-normalized cepstra.

    Parameters
    ----------
    power : ndarray of shape (frames, bins)
    word : slice
        The frames from which the level and the mean are estimated.
    settings : FeatureSettings
    warps : tuple of float
        Frequency warp factors.

    Returns
    -------
    ndarray of shape (frames, len(warps), cepstra)
    """
    bands = compute_band_powers(power, settings, warps)
    bands *= 1 / (float(bands[word].sum()) / bands[word].size + 1e-30)
    bands += 10 ** (-settings.floor / 10)
    static = compute_cepstra(bands, settings)
    offset = settings.mean_removal / len(static[word]) * static[word].sum(axis=0)
    offset[:, 0] = 0
    static -= offset
    return static


def extract_features(power: Array, settings: FeatureSettings, word: slice = slice(None)) -> Array:
    """Compute normalized cepstra with their deltas.

    Parameters
    ----------
    power : ndarray of shape (frames, bins)
    settings : FeatureSettings
    word : slice
        The frames from which the level and the mean are estimated.

    Returns
    -------
    ndarray of shape (frames, settings.dimension_count), float32
    """
    static = compute_static_features(power, word, settings)
    return append_deltas(static, settings.delta_window, settings.delta_orders)[:, 0]
