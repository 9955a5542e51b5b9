"""Microphone fault models. Each maps the samples of one channel to those of a faulty channel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from array_asr.core.types import Array
from array_asr.simulation.diffuse import SAMPLE_RATE


@dataclass(frozen=True)
class FaultContext:
    """The quantities that scale a fault. They are equal for all blocks of a stream."""

    standard_deviation: float
    peak: float
    parameter_rng: np.random.Generator
    """Draws the fault's constants, such as its level."""
    sample_rng: np.random.Generator


def _replace_with_noise_floor(samples: Array, context: FaultContext) -> Array:
    """Return white noise 60 dB below the channel's level."""
    return 1e-3 * context.standard_deviation * context.sample_rng.standard_normal(len(samples))


def _add_hiss(samples: Array, context: FaultContext) -> Array:
    """Add white noise with 2 to 5 times the channel's standard deviation."""
    level = context.parameter_rng.uniform(2, 5) * context.standard_deviation
    return samples + level * context.sample_rng.standard_normal(len(samples))


def _add_hum(samples: Array, context: FaultContext) -> Array:
    """Add the odd harmonics of 50 or 60 Hz, with random phases."""
    harmonics, rng = np.arange(1, 16, 2)[:, None], context.parameter_rng
    cycles = harmonics * rng.choice([50, 60]) * np.arange(len(samples)) / SAMPLE_RATE
    cycles += rng.random(harmonics.shape)
    level = rng.uniform(4, 8) * context.standard_deviation
    return samples + level * (np.sin(2 * np.pi * cycles) / harmonics).sum(axis=0)


def _add_crackle(samples: Array, context: FaultContext) -> Array:
    """Add exponentially decaying clicks, 40 per second on average."""
    rng = context.sample_rng
    clicks = (rng.random(len(samples)) < 40 / SAMPLE_RATE) * rng.uniform(-1, 1, len(samples))
    return samples + np.convolve(clicks, 0.7 ** np.arange(12))[: len(samples)]


def _apply_overload_gain(samples: Array, context: FaultContext) -> Array:
    """Scale the peak to 10 to 30 times full scale; the caller clips the result."""
    return samples * (context.parameter_rng.uniform(10, 30) / context.peak)


def _apply_dropouts(samples: Array, context: FaultContext) -> Array:
    """Zero each 50 ms block with probability 0.4."""
    block_length = SAMPLE_RATE // 20
    is_retained = context.sample_rng.random(len(samples) // block_length + 1) > 0.4
    return samples * np.repeat(is_retained, block_length)[: len(samples)]


FAULT_INJECTORS: dict[str, Callable[[Array, FaultContext], Array]] = {
    "dead": _replace_with_noise_floor,
    "hiss": _add_hiss,
    "hum": _add_hum,
    "crackle": _add_crackle,
    "clipping": _apply_overload_gain,
    "dropouts": _apply_dropouts,
}
