"""Score `listen` on continuous scenes, and print the table of docs/live.md.

    python tools/bench_listen.py STREAMS/SCENE/TALKER... [--data DATA]

The directories are the output of `render_scenes.py --streams`; those of one scene are pooled. With DATA,
the models of the scene `desk` also listen to appliance noise and to speech without commands.

Speed is audio time over processor time, with 20 ms blocks. The delay of a success runs from the end of the
pause after the word's true end, and counts audio and processor time, without a device's buffering. It is
negative if `listen` ends the word before its weak final sound.
"""

import argparse
import csv
import sys
import time
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path

import numpy as np
from bench_speed import format_table
from scenes.stream import SCENES
from scipy.signal import oaconvolve
from threadpoolctl import threadpool_limits

from array_asr import ArrayRecognizer, Corpus, Recording
from array_asr.audio.resampling import resample_audio
from array_asr.audio.streams import AudioStream
from array_asr.evaluation.stream_scoring import ReferenceCommand, score_stream
from array_asr.live.listening import listen

SAMPLE_RATE = 16_000
BLOCK_SIZE = 320
HEADER = (
    "Scene",
    "Success, percent",
    "False accepts per 100 commands",
    "Bystanders accepted, percent",
    "Times real time",
    "Delay after the pause, ms: median",
    "95th percentile",
)


def create_stream(blocks):
    """Wrap 7-channel sample blocks in an AudioStream."""
    return AudioStream("bench", SAMPLE_RATE, tuple(range(1, 8)), blocks)


def read_events(directory):
    """Return the commands of events.csv by source."""
    commands = defaultdict(list)
    with (directory / "events.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            commands[row["source"]].append(
                ReferenceCommand(float(row["start"]), float(row["end"]), row["word"])
            )
    return commands


def listen_with_timing(estimator, samples):
    """Return the results, the stream time at which a live user would get each, and the total CPU seconds."""
    arrival_time = completion_time = 0.0
    block_start_cpu_time = time.process_time()

    def get_stream_time():
        # A block waits until the previous one is processed, so a backlog adds to the delay.
        return max(arrival_time, completion_time) + time.process_time() - block_start_cpu_time

    def iter_timed_blocks():
        nonlocal arrival_time, completion_time, block_start_cpu_time
        for offset in range(0, samples.shape[1], BLOCK_SIZE):
            completion_time = get_stream_time() if offset else 0.0
            arrival_time, block_start_cpu_time = (offset + BLOCK_SIZE) / SAMPLE_RATE, time.process_time()
            yield samples[:, offset : offset + BLOCK_SIZE]

    iterator = listen(estimator, create_stream(iter_timed_blocks()))
    start_cpu_time, results, output_times = time.process_time(), [], []
    for result in iterator:
        results.append(result)
        output_times.append(get_stream_time())
    return results, output_times, time.process_time() - start_cpu_time


def evaluate_stream(estimator, directory):
    """Return a stream's counts, and the delays in seconds of the successes that a pause follows."""
    recording, events = Recording.load(directory / "stream.wav"), read_events(directory)
    results, output_times, cpu_seconds = listen_with_timing(estimator, recording.samples)
    commands, pause = events["target"], estimator.model_.pause
    bystanders = score_stream(results, events["bystander"])
    counts = Counter(asdict(score_stream(results, commands)))
    counts.update(
        bystander_commands=bystanders.commands,
        bystander_accepts=bystanders.success + bystanders.wrong_words,
        audio_seconds=recording.duration,
        cpu_seconds=cpu_seconds,
    )
    delays = []
    for command, next_start in zip(commands, [*(other.start for other in commands[1:]), np.inf], strict=True):
        delays += [
            output_time - command.end - pause
            for result, output_time in zip(results, output_times, strict=True)
            if result.word == command.word
            and result.start < command.end < next_start - pause
            and result.end > command.start
        ][:1]
    return counts, delays


def build_row(scene, counts, delays):
    """Return the cells of HEADER."""
    bystander_count = counts["bystander_commands"]
    return (
        f"`{scene}`",
        *(f"{100 * counts[name] / counts['commands']:.1f}" for name in ("success", "false_accepts")),
        f"{100 * counts['bystander_accepts'] / bystander_count:.1f}" if bystander_count else "",
        round(counts["audio_seconds"] / counts["cpu_seconds"]),
        *(round(1000 * np.percentile(delays, rank)) if delays else "" for rank in (50, 95)),
    )


def simulate_room(data, signal, position, rng):
    """Convolve `signal` with the impulse response of `position`, normalise it and add sensor noise."""
    response = Recording.load(data / "rooms" / f"{position}.wav").samples
    reverberant = oaconvolve(signal[None], response, axes=1)[:, : len(signal)]
    return reverberant / reverberant.std() + 0.01 * rng.standard_normal(reverberant.shape, "f4")


def render_appliance_noise(data, rng):
    """Return ten minutes of blocks: each appliance noise at each position in the two rooms."""
    noises = [
        Recording.load(path).samples[0] for path in sorted(data.glob("noise/*")) if "chatter" not in path.name
    ]
    positions = [path.stem for path in sorted(data.glob("rooms/*.wav"))]
    blocks = [0.003 * simulate_room(data, noise, position, rng) for noise in noises for position in positions]
    return np.array_split(np.hstack(blocks)[:, : 600 * SAMPLE_RATE], 600, axis=1)


def render_interfering_speech(data, half, rng):
    """Return consecutive sentences from a far position, at about the target speaker's level."""
    corpus = Corpus.load(data / "sentences/all.csv")
    takes = list(corpus.of_speakers(corpus.speakers[half::2]) if half is not None else corpus)
    blocks = []
    for index in rng.permutation(len(takes)):
        recording = takes[index].load()
        dry = resample_audio(recording.samples[0], recording.rate, SAMPLE_RATE)
        blocks.append(0.015 * simulate_room(data, dry, "quiet_far_a", rng))
    return blocks


def count_accepted_words(estimator, blocks):
    """Return the number of words that `listen` accepts in `blocks`."""
    return sum(bool(result.word) for result in listen(estimator, create_stream(blocks)))


def main():
    """Parse the command line and print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--data", type=Path)
    parser.add_argument(
        "--half", type=int, choices=(0, 1), help="use only the even (0) or odd (1) speakers of the sentences"
    )
    arguments = parser.parse_args()
    for directory in arguments.directories:
        if not (directory / "events.csv").is_file():
            parser.error(f"{directory}: has no events.csv; render it with render_scenes.py --streams")
    totals, delays, desk_estimators = defaultdict(Counter), defaultdict(list), []
    threadpool_limits(1)
    for directory in arguments.directories:
        scene = directory.resolve().parent.name
        estimator = ArrayRecognizer("ensemble").fit(Corpus.load(directory / "train.csv"))
        counts, stream_delays = evaluate_stream(estimator, directory)
        print(f"{directory}: {counts['success']} of {counts['commands']}", file=sys.stderr)
        totals[scene].update(counts)
        delays[scene] += stream_delays
        if scene == "desk":
            desk_estimators.append(estimator)
    scenes = [scene for scene in dict.fromkeys([*SCENES, *totals]) if scene in totals]
    print(
        format_table([HEADER, *(build_row(scene, totals[scene], delays[scene]) for scene in scenes)]),
        flush=True,
    )
    if arguments.data and desk_estimators:
        rng = np.random.default_rng(0)
        sounds = {
            "appliance noise": render_appliance_noise(arguments.data, rng),
            "other people's speech": render_interfering_speech(arguments.data, arguments.half, rng),
        }
        for name, blocks in sounds.items():
            minutes = len(desk_estimators) * sum(block.shape[1] for block in blocks) / SAMPLE_RATE / 60
            word_count = sum(count_accepted_words(estimator, blocks) for estimator in desk_estimators)
            print(f"\nWords accepted in {minutes:.0f} minutes of {name}, over all models: {word_count}")


if __name__ == "__main__":
    main()
