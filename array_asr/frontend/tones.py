"""Detection of synchronisation tones (Hasegawa-Johnson, section 2): single tones and DTMF."""

from statistics import median
from typing import NamedTuple

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Decibels, Hertz, Seconds

PEAK_COLUMN_COUNT = 7

_DTMF_ROWS = np.array([697, 770, 852, 941])
_DTMF_COLUMNS = np.array([1209, 1336, 1477, 1633])
_DTMF_TOLERANCE = 0.018
_DTMF_STRICT_TOLERANCE = 0.003

_MIN_FREQUENCY: Hertz = 180.0
_MAX_VOICE_PITCH: Hertz = 330.0  # below this, voice pitch and motor hum also recur
_LOBE_HALF_WIDTH = 2  # bins on each side of a Hann window's peak
_MAX_DRIFT: Hertz = 5.0
_MIN_DURATION: Seconds = 0.04
_MAX_DURATION: Seconds = 3.0
_MIN_SNR_DB: Decibels = 3.0
_NOISE_CONTEXT_FRAMES = 60
_MIN_PURITY = 0.45
_MAX_DECAY_SECONDS: Seconds = 0.8


class Tone(NamedTuple):
    """A tone in the half-open frame range from `start_frame` to `stop_frame`."""

    start_frame: int
    stop_frame: int
    frequency: Hertz
    level: Decibels
    is_dtmf: bool = False
    is_pure: bool = False
    """Whether its spectral purity and stability exceed those of any voice."""


def find_spectral_peaks(power: Array, spacing: Hertz) -> Array:
    """Measure the two highest peaks of each power spectrum.

    Parameters
    ----------
    power : ndarray of shape (..., bins)
        Hann-windowed power spectra.
    spacing : float
        Bin spacing in Hz.

    Returns
    -------
    ndarray of shape (..., 7), float32
        Columns 0-1: peak frequencies in Hz; 2-3: peak powers; 4: total power; 5-6: power at frequencies
        below each peak.
    """
    rows = np.ascontiguousarray(power, np.float32).reshape(-1, power.shape[-1])
    return _find_two_peaks(rows, int(_MIN_FREQUENCY / spacing), spacing).reshape(
        *power.shape[:-1], PEAK_COLUMN_COUNT
    )


def find_tones(peaks: Array, shift: Seconds, segment_count: int) -> list[Tone]:
    """Detect the tones in one channel, including their reverberation tails.

    A vowel can be briefly stationary, so a tone must either be pure, or recur at one frequency and level at
    least max(3, segment_count / 4) times.

    Parameters
    ----------
    peaks : ndarray of shape (frames, 7)
        Output of `find_spectral_peaks`.
    shift : float
        Frame shift in seconds.
    segment_count : int
        Number of sound segments in the recording.

    Returns
    -------
    list of Tone
        Disjoint and in time order.
    """
    candidates = _find_stationary_segments(peaks, shift)
    detected = [tone for tone in candidates if tone.is_pure]
    remaining = [tone for tone in candidates if tone.frequency > _MAX_VOICE_PITCH]
    while len(cluster := _find_largest_cluster(remaining)) >= max(3, segment_count / 4):
        detected += cluster if cluster[0].is_dtmf else cluster + _find_masked_repeats(cluster, peaks)
        members = set(cluster)
        remaining = [tone for tone in remaining if tone not in members]
    tones: list[Tone] = []
    for tone in sorted(_extend_tone(tone, peaks, shift) for tone in set(detected)):
        if tones and tone.start_frame <= tones[-1].stop_frame:
            tones[-1] = tones[-1]._replace(stop_frame=max(tone.stop_frame, tones[-1].stop_frame))
        else:
            tones.append(tone)
    return tones


def _find_largest_cluster(tones: list[Tone]) -> list[Tone]:
    """Return the largest set of tones of similar frequency and level; DTMF counts as one frequency."""
    pitches = np.array([0 if tone.is_dtmf else tone.frequency for tone in tones])
    levels = np.array([tone.level for tone in tones])
    clusters = (
        np.flatnonzero((abs(pitches - pitch) < _MAX_DRIFT / 2) & (abs(levels - level) < (6 if pitch else 15)))
        for pitch, level in zip(pitches, levels, strict=True)
    )
    return [tones[index] for index in max(clusters, key=len, default=())]


def _find_masked_repeats(cluster: list[Tone], peaks: Array) -> list[Tone]:
    """Find segments that match the cluster's frequency, power and duration, at any noise level."""
    pitch = np.median([tone.frequency for tone in cluster])
    power = (peaks[:, 2:4] * (np.abs(peaks[:, :2] - pitch) < _MAX_DRIFT)).sum(axis=1)
    median_power = np.median([power[tone.start_frame : tone.stop_frame].max() for tone in cluster])
    is_present = (power > median_power / 4) & (power < median_power * 4)
    median_length = np.median([is_present[tone.start_frame : tone.stop_frame].sum() for tone in cluster])
    return [
        cluster[0]._replace(start_frame=start, stop_frame=stop)
        for start, stop in _find_runs(is_present)
        if max(4, 0.7 * median_length) <= stop - start <= 1.5 * median_length
    ]


def _find_runs(mask: Array) -> list[list[int]]:
    """Return the [start, stop] indices of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


def _find_stationary_segments(peaks: Array, shift: Seconds) -> list[Tone]:
    """Return the tonal segments of stable frequency as tone candidates."""
    first_pitch, second_pitch, first_power, second_power, total, *lower_powers = peaks.T
    low, high = np.minimum(first_pitch, second_pitch), np.maximum(first_pitch, second_pitch)
    dtmf = (_compute_dtmf_deviation(low, high) < _DTMF_TOLERANCE) & (second_power > 0.02 * first_power)
    # With two components of similar power, the higher peak alternates between them.
    paired = dtmf | (second_power > 0.5 * first_power)
    pitch = np.where(paired, low, first_pitch)
    purity = (first_power + paired * second_power) / total
    lower_power = np.where(paired, np.minimum(*lower_powers), lower_powers[0])
    level = 10 * np.log10(total)
    tonal = (purity > _MIN_PURITY) & (level > np.quantile(level, 0.2) + _MIN_SNR_DB)
    # Reverberation perturbs the frequency of a short tone; a DTMF match justifies a wider tolerance.
    drift = np.where(dtmf[1:] & dtmf[:-1], 4 * _MAX_DRIFT, _MAX_DRIFT)
    is_stable = tonal[1:] & tonal[:-1] & (np.abs(np.diff(pitch)) < drift)
    tones = []
    for start, stop in _find_runs(is_stable):
        stop += 1
        if not _MIN_DURATION <= (stop - start) * shift <= _MAX_DURATION:
            continue
        core = start + np.flatnonzero(level[start:stop] > level[start:stop].max() - 6)
        median_pitch = _compute_median(pitch[core])
        jitter = _compute_median(np.abs(pitch[core] - median_pitch))
        is_dtmf = 2 * int(dtmf[core].sum()) > len(core)
        if jitter > _MAX_DRIFT / 3 and not is_dtmf:
            continue
        # The strongest harmonic of a voice has lower harmonics, whereas a tone has only noise below it.
        # Speech may overlap a DTMF tone, but no voice matches both frequencies within the strict tolerance.
        context_power = np.sort(total[max(0, start - _NOISE_CONTEXT_FRAMES) : stop + _NOISE_CONTEXT_FRAMES])
        peak, median_purity = float(level[core].max()), _compute_median(purity[core])
        is_exact = (
            is_dtmf
            and median_purity > 0.6
            and _compute_dtmf_deviation(median_pitch, _compute_median(high[core])) < _DTMF_STRICT_TOLERANCE
        )
        max_lower_power = max(3 * context_power[len(context_power) // 5], 0.04 * total[core].max())
        if _compute_median(lower_power[core]) > max_lower_power and not is_exact:
            continue
        is_constant = len(core) >= 5 and jitter < 0.05 and peak - _compute_median(level[core]) < 0.5
        is_pure = (is_dtmf and median_purity > 0.97) or (is_constant and median_purity > 0.99)
        tones.append(Tone(start, stop, median_pitch, peak, is_dtmf, bool(is_pure)))
    return tones


def _compute_median(values: Array) -> float:
    """Return the median; much faster than numpy for short arrays."""
    return float(median(values.tolist()))


def _compute_dtmf_deviation(low: Array | Hertz, high: Array | Hertz) -> Array:
    """Return the larger relative deviation of `low` and `high` from the nearest DTMF frequencies."""
    row = np.abs(low / _DTMF_ROWS[:, None] - 1).min(axis=0)
    return np.maximum(row, np.abs(high / _DTMF_COLUMNS[:, None] - 1).min(axis=0))


def _extend_tone(tone: Tone, peaks: Array, shift: Seconds) -> Tone:
    """Extend a tone over partially covered frames, and while its frequency remains dominant."""
    tone_frequencies = (
        peaks[(tone.start_frame + tone.stop_frame) // 2, :2] if tone.is_dtmf else tone.frequency
    )
    max_extension = round(_MAX_DECAY_SECONDS / shift)

    def count_dominant_frames(frames: Array) -> int:
        is_dominant = (np.abs(frames[:, :1] - tone_frequencies).min(axis=1) < 25) & (
            frames[:, 2] > 0.2 * frames[:, 4]
        )
        return int(np.append(is_dominant, False).argmin())

    start = tone.start_frame - count_dominant_frames(
        peaks[max(0, tone.start_frame - max_extension) : tone.start_frame][::-1]
    )
    stop = tone.stop_frame + count_dominant_frames(peaks[tone.stop_frame : tone.stop_frame + max_extension])
    return tone._replace(start_frame=max(0, start - 2), stop_frame=min(len(peaks), stop + 2))


@jit_kernel
def _find_two_peaks(power: Array, min_bin: int, spacing: float) -> Array:
    """Compute the columns of `find_spectral_peaks` for (frames, bins) power."""
    peaks = np.zeros((len(power), PEAK_COLUMN_COUNT), np.float32)
    floor = np.float32(1e-20)
    for frame in range(len(power)):
        row = power[frame, min_bin - _LOBE_HALF_WIDTH :]
        peaks[frame, 4] = row[1:].sum() + floor
        previous_index = -2 * _LOBE_HALF_WIDTH - 1
        for rank in range(2):
            peak_index, peak_power = _LOBE_HALF_WIDTH, np.float32(-1)
            for index in range(_LOBE_HALF_WIDTH, len(row) - _LOBE_HALF_WIDTH):
                if row[index] > peak_power and abs(index - previous_index) > 2 * _LOBE_HALF_WIDTH:
                    peak_index, peak_power = index, row[index]
            previous_index = peak_index
            peaks[frame, 5 + rank] = row[: peak_index - _LOBE_HALF_WIDTH].sum()
            # For a Hann window, the magnitudes of three bins give a sinusoid's frequency in closed form.
            left, centre, right = (
                np.sqrt(row[peak_index - 1]),
                np.sqrt(peak_power),
                np.sqrt(row[peak_index + 1]),
            )
            fraction = 2 * (right - left) / (left + 2 * centre + right + floor)
            peaks[frame, rank] = (min_bin - _LOBE_HALF_WIDTH + peak_index + fraction) * spacing
            peaks[frame, 2 + rank] = row[
                peak_index - _LOBE_HALF_WIDTH : peak_index + _LOBE_HALF_WIDTH + 1
            ].sum()
    return peaks
