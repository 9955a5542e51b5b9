"""The demo's example of array processing."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from array_asr.audio.writer import write_audio
from array_asr.beamforming.direction_of_arrival import locate_sources
from array_asr.beamforming.enhance import enhance
from array_asr.evaluation.demo import DEMO_RECORDING_ARRAY, simulate_demo_recording
from array_asr.report.direction_plot import write_direction_plot


def write_array_example(output_directory: Path) -> list[str]:
    """Write a simulated recording, its enhanced version and its direction plot. Existing files are kept.

    Parameters
    ----------
    output_directory : Path

    Returns
    -------
    list of str
        A line that describes each file.
    """
    recording = replace(simulate_demo_recording(), name="array-raw.wav")
    outputs: dict[tuple[str, str], Callable[[Path], None]] = {
        ("Raw array recording", recording.name): lambda path: write_audio(path, recording),
        ("Cleaned by `enhance`", "array-cleaned.wav"): lambda path: write_audio(
            path, enhance(recording).recording
        ),
        ("Directions from `locate`", "array-directions.png"): lambda path: write_direction_plot(
            path, [locate_sources(recording, DEMO_RECORDING_ARRAY)]
        ),
    }
    lines = []
    for (description, filename), write_file in outputs.items():
        path = output_directory / filename
        if path.exists():
            lines.append(f"{description}: {path} (exists, and was not replaced)")
        else:
            write_file(path)
            lines.append(f"{description}: {path}")
    return lines
