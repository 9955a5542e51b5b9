"""Measure the accuracy, run time and peak memory of `split`.

    python tools/bench_split.py SCENE/TALKER... [--hour TEMPORARY_DIRECTORY]

Each directory contains a test.csv with `true_start` and `true_end`. Its recordings are concatenated into
sessions with several kinds of tone. `--hour` instead times one hour of 8 channels at 48 kHz (2.8 GB).
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import fftconvolve

from array_asr import Corpus
from array_asr.audio.resampling import resample_audio
from array_asr.sessions.splitting import split_session

SAMPLE_RATE = 16_000
# The tone's kind, position, and level in dB relative to a typical word (None: on a dedicated channel).
SESSIONS = [
    ("none", "before", 0),
    ("beep", "before", None),
    ("dtmf", "after", None),
    ("beep", "before", 0),
    ("beep", "after", -10),
    ("square", "before", 6),
    ("dtmf", "before", 0),
]


def synthesize_tone(kind, rng):
    """Return a tone of the given kind; "none" gives zeros."""
    phase = 2 * np.pi * np.arange(int((0.08 if kind == "dtmf" else 0.15) * SAMPLE_RATE)) / SAMPLE_RATE
    if kind == "dtmf":
        low, high = rng.choice([697, 770, 852, 941]), rng.choice([1209, 1336, 1477])
        return np.sin(phase * low) + np.sin(phase * high)
    if kind == "square":
        return sum(np.sin(phase * 440 * n) / n for n in range(1, 16, 2))
    return np.sin(phase * 1000) * (kind == "beep") * 2**0.5


def iter_session_blocks(takes, kind, position, level):
    """Yield each take's samples with a tone, and the start and end times of its word and its tone."""
    rng = np.random.default_rng(0)
    impulse_response = (
        rng.standard_normal((7, SAMPLE_RATE // 2))
        * 10 ** (-6 * np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE)
        * 0.02
    )
    impulse_response[:, 0] = 1
    for take in takes:
        samples, signal = take.load().samples, synthesize_tone(kind, rng)
        start, end = float(take.extra["true_start"]), float(take.extra["true_end"])
        # The tone's background is the take's trailing noise, extended by reflection.
        noise = np.pad(samples[:, -SAMPLE_RATE // 5 :], ((0, 0), (0, SAMPLE_RATE // 2)), "reflect") * 1.0
        tone_track = np.zeros((1, noise.shape[1]))
        tone_track[0, SAMPLE_RATE // 10 : SAMPLE_RATE // 10 + len(signal)] = signal
        if level is not None:
            noise += (
                0.014
                * 10 ** (level / 20)
                * fftconvolve(tone_track, impulse_response, axes=1)[:, : noise.shape[1]]
            )
        else:
            noise, samples = np.vstack([0.3 * tone_track, noise]), np.pad(samples, ((1, 0), (0, 0)))
        word_offset, tone_start = (
            (noise.shape[1] / SAMPLE_RATE, 0.1)
            if position == "before"
            else (0, samples.shape[1] / SAMPLE_RATE + 0.1)
        )
        block = np.hstack([noise, samples] if position == "before" else [samples, noise])
        yield (
            block,
            np.array(
                [word_offset + start, word_offset + end, tone_start, tone_start + len(signal) / SAMPLE_RATE]
            ),
        )


def measure_accuracy(directories):
    """Print the number of correctly labelled, complete words for each kind of session."""
    print("tone,position,level_db,sessions_labelled,words,correct_and_complete")
    for kind, position, level in SESSIONS:
        labelled_count = correct_count = word_count = 0
        for directory in directories:
            takes = list(Corpus.load(directory / "test.csv"))
            audio, local_times = zip(*iter_session_blocks(takes, kind, position, level), strict=True)
            offsets = np.cumsum([0, *(block.shape[1] / SAMPLE_RATE for block in audio[:-1])])
            times = np.array(local_times) + offsets[:, None]
            with tempfile.TemporaryDirectory() as temporary_directory:
                soundfile.write(f"{temporary_directory}/s.wav", np.hstack(audio).T, SAMPLE_RATE)
                result = split_session(
                    f"{temporary_directory}/s.wav", temporary_directory, prompts=[take.word for take in takes]
                )
            labelled_count += result.problem is None
            word_count += len(takes)
            for clip in result.takes:
                start, end = float(clip.extra["session_start"]), float(clip.extra["session_end"])
                index = np.abs(times[:, :2].mean(axis=1) - (start + end) / 2).argmin()
                is_complete = start - 0.5 <= times[index, 0] and end + 0.5 >= times[index, 1]
                has_tone = kind != "none" and ((times[:, 2] < end) & (times[:, 3] > start)).any()
                correct_count += clip.word == takes[index].word and is_complete and not has_tone
        print(
            f"{kind},{position},{level},{labelled_count}/{len(directories)},{word_count},{correct_count}",
            flush=True,
        )


def measure_one_hour(directory, temporary_directory):
    """Print the run time and peak memory of `split` on a one-hour session."""
    takes = list(Corpus.load(directory / "test.csv"))[:40]
    audio = [
        resample_audio(block, SAMPLE_RATE, 48_000).T.astype("f4")
        for block, _ in iter_session_blocks(takes, "beep", "before", None)
    ]
    prompts = []
    with tempfile.TemporaryDirectory(dir=temporary_directory) as directory_name:
        with soundfile.SoundFile(f"{directory_name}/s.wav", "w", 48_000, 8, "PCM_16") as file:
            for take, block in cycle(zip(takes, audio, strict=True)):
                if file.frames >= 3600 * 48_000:
                    break
                file.write(block)
                prompts.append(take.word)
        Path(directory_name, "prompts.txt").write_text("\n".join(prompts), encoding="utf-8")
        command = [
            sys.executable,
            "-m",
            "array_asr",
            "split",
            f"{directory_name}/s.wav",
            "-o",
            f"{directory_name}/words",
        ]
        start_time = time.perf_counter()
        subprocess.run(
            [*command, "--prompts", f"{directory_name}/prompts.txt"], check=True, stdout=subprocess.DEVNULL
        )
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"an hour, {len(prompts)} words: {time.perf_counter() - start_time:.0f} s, "
            f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB"
        )


def main():
    """Parse the command line and print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--hour", type=Path)
    arguments = parser.parse_args()
    if arguments.hour:
        measure_one_hour(arguments.directories[0], arguments.hour)
    else:
        measure_accuracy(arguments.directories)


if __name__ == "__main__":
    main()
