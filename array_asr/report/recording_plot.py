"""The plot of one recording: each channel's envelope, speech mask and word, the scored streams and warps."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from array_asr.audio.recording import Recording
from array_asr.core.types import Array
from array_asr.evaluation.examples import RecordingExample
from array_asr.report.style import COLOURS, GREY, apply_plot_style, create_figure, truncate_label

# Too few points to reconstruct speech, so a report without audio does not disclose the voice.
_ENVELOPE_POINT_COUNT = 300
_CORRECT_COLOUR, _ERROR_COLOUR = COLOURS[2], COLOURS[1]


@apply_plot_style
def plot_example(example: RecordingExample) -> Figure:
    """Plot the intermediate results for one recording against time.

    Parameters
    ----------
    example : RecordingExample
        The result of `evaluation.examples.inspect`.

    Returns
    -------
    Figure
    """
    scan, warps = example.scan_result, example.warp_path
    recording, channel_count = scan.recording, len(scan.recording.microphones)
    heights = [0.3 * (channel_count + 1), *([0.55, 0.55] if warps else [])]
    figure = create_figure(0.6 + sum(heights))
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    axes, labels, envelopes = panels[0], [], _compute_envelopes(recording)
    # A common scale shows weak channels. It excludes faulty channels, whose level is arbitrary.
    envelopes /= envelopes[scan.health.usable_channels or slice(None)].max() or 1
    times = recording.offset + np.linspace(0, recording.duration, envelopes.shape[1])
    frame_times = recording.offset + (np.arange(scan.speech_mask.shape[1]) + 0.5) * scan.framing.shift
    for row, (number, fault) in enumerate(zip(recording.microphones, scan.health.faults, strict=True)):
        labels.append(f"Mic {number}" + (f", {fault}" if fault else ""))
        _draw_envelope(axes, times, envelopes[row], row, GREY if fault else "#33404d")
        axes.fill_between(
            frame_times,
            row - 0.45,
            row + 0.45,
            scan.speech_mask[row],
            color=COLOURS[5],
            alpha=0.3,
            lw=0,
            zorder=0,
        )
        word = example.channel_words.get(str(number))
        colour = GREY if not word else _CORRECT_COLOUR if word == example.take.word else _ERROR_COLOUR
        text = truncate_label(word or "not used", 16)
        axes.text(1.01, row, text, color=colour, va="center", transform=axes.get_yaxis_transform())
    streams = example.scored_streams
    for stream in streams:
        envelope = np.sqrt(stream.power.sum(axis=1))
        stream_times = (stream.first_frame + np.arange(len(envelope)) + 0.5) * stream.framing.shift
        envelope /= envelope.max() or 1
        colour_with_alpha = COLOURS[0], 1 / len(streams)
        _draw_envelope(axes, recording.offset + stream_times, envelope, channel_count, colour_with_alpha)
    suffix = "" if len(streams) == 1 else f", {len(streams)} streams" if streams else ", no speech"
    labels.append(f"Scored: {truncate_label(example.best_combiner_name, 16)}{suffix}")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(channel_count + 0.55, -0.55), xlim=(times[0], times[-1]))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    for time in (scan.endpoints.start, scan.endpoints.end) if scan.endpoints else ():
        axes.axvline(time, color="#222222", linestyle="--", linewidth=0.8)
    if warps:
        warp_factors = {"frequency": warps.frequency, "time": warps.time_scale}
        for panel, (dimension, factors) in zip(panels[1:], warp_factors.items(), strict=True):
            panel.axhline(1, color="#e4e4e4", linewidth=1)
            panel.step(warps.times, factors, where="post", color=COLOURS[0])
            panel.set_ylabel(f"MATE warp:\n{dimension}", rotation=0, ha="right", va="center")
    panels[-1].set_xlabel("Seconds")
    return figure


def _compute_envelopes(recording: Recording) -> Array:
    """Return the peak amplitudes in blocks of at least 5 ms, of shape (channels, blocks)."""
    samples = recording.samples - recording.samples.mean(axis=1, keepdims=True)
    sample_count = samples.shape[1]
    block_length = max(recording.rate // 200, sample_count // _ENVELOPE_POINT_COUNT)
    return np.maximum.reduceat(np.abs(samples), np.arange(0, sample_count, block_length), axis=1)


def _draw_envelope(axes: Axes, times: Array, envelope: Array, row: int, colour: ColorType) -> None:
    """Draw an envelope, clipped at 1, symmetrically about `row`."""
    half_heights = 0.02 + 0.42 * np.minimum(envelope, 1)
    axes.fill_between(times, row - half_heights, row + half_heights, color=colour, linewidth=0)
