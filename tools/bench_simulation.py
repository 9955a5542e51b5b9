"""Time the simulator against a direct use of pyroomacoustics, and measure the RT60 of each.

python tools/bench_simulation.py data_specs/demo
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pyroomacoustics
from scipy.signal import fftconvolve

from array_asr import Corpus
from array_asr.audio.resampling import resample_audio
from array_asr.simulation.diffuse import SAMPLE_RATE
from array_asr.simulation.room import measure_rt60
from array_asr.simulation.scene import Noise, Scene
from array_asr.simulation.simulator import Simulator

ROW_TEMPLATE = "| {} | {} | {:.2f} | {:.2f} | {:.1f} |"


def compute_baseline_responses(scene: Scene) -> list[np.ndarray]:
    """Return each source's impulse responses, with absorption and image order from Sabine's formula."""
    absorption, order = pyroomacoustics.inverse_sabine(scene.rt60, scene.room)
    room = pyroomacoustics.ShoeBox(
        scene.room, fs=SAMPLE_RATE, materials=pyroomacoustics.Material(absorption), max_order=order
    )
    for position in (*scene.talkers, scene.noises[0].position):
        room.add_source(position)
    room.add_microphone_array(scene.microphone_positions.T).compute_rir()
    length = min(len(taps) for microphone in room.rir for taps in microphone)
    return [np.array([taps[:length] for taps in source]) for source in zip(*room.rir, strict=True)]


def render_baseline(take, responses: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Convolve a take with one talker's responses, and add the noise source at 20 dB SNR."""
    recording = take.load()
    dry = np.pad(resample_audio(recording.samples[0], recording.rate, SAMPLE_RATE), int(0.4 * SAMPLE_RATE))
    speech = fftconvolve(dry[None], responses[rng.integers(len(responses) - 1)], axes=1)
    noise = fftconvolve(rng.standard_normal((1, len(dry))), responses[-1], axes=1)
    length = min(speech.shape[1], noise.shape[1])
    return speech[:, :length] + 0.1 * speech.std() / noise.std() * noise[:, :length]


def measure_cpu_time(function, *arguments):
    """Return the result of a call and its CPU time in seconds."""
    start_time = time.process_time()
    return function(*arguments), time.process_time() - start_time


def main() -> None:
    """Parse the command line and print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a mono corpus")
    takes = Corpus.load(parser.parse_args().data).takes[:150]
    desk, rng = Scene.load("desk"), np.random.default_rng(0)
    base_scene = replace(desk, noises=(Noise("point", position=desk.noises[0].position),))
    Simulator(replace(base_scene, rt60=0.2))  # imports are not timed
    print("| Target RT60 | Simulator | RT60 measured | Responses (s) | A take (ms) |\n|---|---|---|---|---|")
    for rt60 in (0.3, 0.6, 1.0):
        scene = replace(base_scene, rt60=rt60)
        simulator, setup_seconds = measure_cpu_time(Simulator, scene)
        render_seconds = np.mean([measure_cpu_time(simulator.render, take)[1] for take in takes])
        print(
            ROW_TEMPLATE.format(
                rt60, "array_asr", simulator.measured_rt60, setup_seconds, 1e3 * render_seconds
            )
        )
        responses, setup_seconds = measure_cpu_time(compute_baseline_responses, scene)
        render_seconds = np.mean(
            [measure_cpu_time(render_baseline, take, responses, rng)[1] for take in takes]
        )
        measured = np.mean([measure_rt60(taps) for taps in responses[:-1]])
        print(ROW_TEMPLATE.format(rt60, "pyroomacoustics", measured, setup_seconds, 1e3 * render_seconds))


if __name__ == "__main__":
    main()
