"""Spectral subtraction of late reverberation (Lebart, Boucher and Denbigh, 2001), with a fixed decay."""

from dataclasses import replace
from math import exp

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Seconds
from array_asr.frontend.stream import Stream

_DELAY: Seconds = 0.05
_TIME_CONSTANT: Seconds = 0.045  # a reverberation time of 0.6 s
_LATE_POWER_RATIO = 0.1
_MIN_GAIN = 0.4


def suppress_late_reverberation(stream: Stream) -> Stream:
    """Subtract a delayed, decaying average of the speech power, by at most 4 dB.

    Parameters
    ----------
    stream : Stream

    Returns
    -------
    Stream
        With the same noise: only the power above `stream.noise` is reduced.
    """
    delay, decay = stream.framing.count_frames(_DELAY), exp(-stream.framing.shift / _TIME_CONSTANT)
    power = stream.power.copy()
    _subtract_late_power(stream.power, stream.noise, delay, decay, np.zeros(len(stream.noise)), power)
    return replace(stream, power=power)


@jit_kernel
def _subtract_late_power(
    power: Array, noise: Array, delay: int, decay: float, average: Array, result: Array
) -> None:
    """Subtract from `result` the late reverberation of the frames of `power` at least `delay` earlier."""
    for frame in range(delay, len(power)):
        for f in range(len(noise)):
            average[f] = decay * average[f] + (1 - decay) * (power[frame - delay, f] - noise[f])
            max_reduction = (1 - _MIN_GAIN) * (power[frame, f] - noise[f])
            result[frame, f] -= max(0.0, min(_LATE_POWER_RATIO * average[f], max_reduction))
