"""Simulated speech impairments, based on the two papers' descriptions. They model no real talker."""

import os
from dataclasses import replace
from typing import Annotated

import numpy as np

from array_asr.core.types import Array, Decibels, Seconds
from array_asr.io.specs import define_schema, find_spec, read_toml, require_integer, require_number
from array_asr.simulation.diffuse import SAMPLE_RATE
from array_asr.simulation.dry import HOP_LENGTH, compute_vowel_mask, find_true_runs
from array_asr.simulation.formants import shift_formants
from array_asr.simulation.tempo import apply_time_stretch

# The mean durations, in seconds, of words of three and of four syllables (Saz et al., table 1).
_SHORT_WORD_DURATION, _LONG_WORD_DURATION = 0.63, 0.76
_KNOT_INTERVAL_SECONDS = 0.15
_FADE_LENGTH = SAMPLE_RATE // 200

type _Spread = Annotated[float, *require_number(0, 0.6)]
type _Fraction = Annotated[float, *require_number(0, 1)]


@define_schema
class Impairment:
    """Parameters of a simulated impairment. The defaults leave a word unchanged.

    The `*_spread` and `*_wobble` values are standard deviations relative to the mean.
    """

    name: str = "impairment"
    note: str = ""
    duration_spread: _Spread = 0.0
    long_word_spread: _Spread = 0.0
    """Replaces `duration_spread`, if larger, for words with the duration of four syllables."""
    slowness: Annotated[float, *require_number(0.5, 4)] = 1.0
    """Factor on the mean duration."""
    tempo_wobble: _Spread = 0.0
    """Variation of the speaking rate within a word."""
    centralisation: _Fraction = 0.0
    """Fraction of the distance to a neutral vowel by which F1 and F2 are shifted."""
    formant_wobble: Annotated[float, *require_number(0, 0.2)] = 0.0
    consonant_reduction: Annotated[Decibels, *require_number(0, 60, "dB")] = 0.0
    """Mean attenuation of the consonants that are not deleted."""
    initial_deletion: _Fraction = 0.0
    """Probability that the consonants before the first vowel are deleted."""
    deletion: _Fraction = 0.0
    """Probability that each later consonant cluster is deleted."""
    stutter: _Fraction = 0.0
    """Probability that a take begins with false starts."""
    repetitions: Annotated[int, *require_integer(1, 10)] = 3
    """Maximum number of false starts in one take."""
    pause: Annotated[Seconds, *require_number(0, 2, "seconds")] = 0.2
    """Mean silence after a false start."""

    @classmethod
    def load(cls, name: str | os.PathLike[str] | Impairment) -> Impairment:
        """Read an impairment profile.

        Parameters
        ----------
        name : path-like or Impairment
            A shipped name or a TOML file. An Impairment is returned unchanged.

        Returns
        -------
        Impairment
        """
        if isinstance(name, Impairment):
            return name
        path = find_spec("impairments", name)
        return replace(cls(str(path), **read_toml(path)), name=path.stem)

    @property
    def label(self) -> str:
        """The name for reports, which states that the impairment is simulated."""
        return f"simulated {self.name}"

    def transform_word(self, word: Array, rng: np.random.Generator) -> Array:
        """Apply the impairment to a word.

        Parameters
        ----------
        word : ndarray of shape (samples,)
            At `SAMPLE_RATE`, trimmed to its endpoints.
        rng : numpy.random.Generator

        Returns
        -------
        ndarray of shape (output samples,)
            At `SAMPLE_RATE`, trimmed to its endpoints.
        """
        consonant_rng, formant_rng, tempo_rng, stutter_rng = rng.spawn(4)
        spread = np.interp(
            len(word) / SAMPLE_RATE,
            (_SHORT_WORD_DURATION, _LONG_WORD_DURATION),
            (self.duration_spread, max(self.duration_spread, self.long_word_spread)),
        )
        knot_count = 2 + int(len(word) / SAMPLE_RATE / _KNOT_INTERVAL_SECONDS)
        if self.consonant_reduction or self.initial_deletion or self.deletion:
            word = self._reduce_consonants(word, consonant_rng)
        if self.centralisation or self.formant_wobble:
            scale_tracks = _draw_lognormal_factors(self.formant_wobble, (2, knot_count), formant_rng)
            word = shift_formants(word, self.centralisation, scale_tracks)
        if spread or self.tempo_wobble or self.slowness != 1:
            local_factors = _draw_lognormal_factors(self.tempo_wobble, (knot_count,), tempo_rng)
            duration_factor = _draw_lognormal_factors(float(spread), (1,), tempo_rng)
            word = apply_time_stretch(
                word, local_factors / local_factors.mean() * self.slowness * duration_factor
            )
        if stutter_rng.random() < self.stutter:
            word = np.concatenate([*self._generate_false_starts(word, stutter_rng), word])
        return word

    def _reduce_consonants(self, word: Array, rng: np.random.Generator) -> Array:
        """Attenuate or delete each run of non-vowel frames."""
        is_vowel = compute_vowel_mask(word)
        if not is_vowel.any():
            return word
        gains, is_retained = np.ones(len(is_vowel)), np.ones(len(is_vowel), bool)
        for start, end in find_true_runs(~is_vowel):
            gains[start:end] = 10 ** (-self.consonant_reduction * rng.uniform(0.5, 1.5) / 20)
            is_retained[start:end] = rng.random() >= (self.deletion if start else self.initial_deletion)
        word = word * np.interp(np.arange(len(word)), (np.arange(len(gains)) + 0.5) * HOP_LENGTH, gains)
        segments = (word[start * HOP_LENGTH : end * HOP_LENGTH] for start, end in find_true_runs(is_retained))
        return np.concatenate(list(map(_apply_fades, segments)))

    def _generate_false_starts(self, word: Array, rng: np.random.Generator) -> list[Array]:
        """Return stretched word onsets that end early in the first vowel, each followed by a pause."""
        vowel_onset = int(compute_vowel_mask(word).argmax()) * HOP_LENGTH
        segments = []
        for _ in range(rng.integers(1, self.repetitions + 1)):
            length = min(vowel_onset + rng.uniform(0.04, 0.14) * SAMPLE_RATE, 0.6 * len(word) + 1)
            onset = _apply_fades(word[: int(length)], 4 * _FADE_LENGTH)
            false_start = apply_time_stretch(onset, rng.uniform(1, 1.5, 1))
            segments.append(_apply_fades(false_start) * rng.uniform(0.6, 1))
            segments.append(np.zeros(int(self.pause * rng.uniform(0.4, 1.6) * SAMPLE_RATE), np.float32))
        return segments


def _draw_lognormal_factors(spread: float, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw log-normal factors with mean 1 and standard deviation `spread`."""
    sigma = np.sqrt(np.log1p(spread**2))
    return np.exp(sigma * rng.standard_normal(shape).clip(-3, 3) - sigma**2 / 2)


def _apply_fades(segment: Array, fade_out_length: int = _FADE_LENGTH) -> Array:
    """Apply a linear fade-in and fade-out; lengths are in samples."""
    ramp = np.arange(1, len(segment) + 1)
    envelope = np.minimum(1, np.minimum(ramp / _FADE_LENGTH, ramp[::-1] / fade_out_length))
    return (segment * envelope).astype(np.float32)
