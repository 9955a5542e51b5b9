"""The inputs of the demo: bundled synthetic speech in a simulated room."""

from dataclasses import replace

import numpy as np

from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.corpus.corpus import Corpus
from array_asr.corpus.splits import given
from array_asr.evaluation.conditions import make_conditions
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import make_grid
from array_asr.io.specs import SPECS_DIRECTORY
from array_asr.simulation.scene import Scene
from array_asr.simulation.simulator import Simulator

DEMO_RECORDING_ARRAY = "uma-8"

_TRAINING_TAKES = ("1", "2")
_RECORDING_WORDS = ("copy", "paragraph", "seven", "paste", "enter")
_PAUSE_SECONDS = 0.5


def make_demo_experiment(seed: int = 0) -> Experiment:
    """Plan a comparison of all combiners, trained on two takes of each word and tested on the others.

    Parameters
    ----------
    seed : int
        The random seed of simulation and training.

    Returns
    -------
    Experiment
    """
    corpus = Corpus.load(SPECS_DIRECTORY / "demo")
    train = [take for take in corpus if take.take in _TRAINING_TAKES]
    test = [take for take in corpus if take.take not in _TRAINING_TAKES]
    split = given(train, test, description="take, with the first two of each word for training")
    warning = (
        "The voice is synthetic, so these figures compare the combiners but do not predict your accuracy."
    )
    return Experiment(split, make_grid(seed=seed), make_conditions(["demo"]), seed=seed, data_warning=warning)


def simulate_demo_recording() -> Recording:
    """Simulate five words beside a loud machine, as `DEMO_RECORDING_ARRAY` records them.

    Returns
    -------
    Recording
    """
    takes = [Recording.load(SPECS_DIRECTORY / "demo" / f"{word}_1.flac") for word in _RECORDING_WORDS]
    rate = takes[0].rate
    words = [np.pad(take.samples[0], round(_PAUSE_SECONDS * rate / 2)) for take in takes]
    scene = Scene.load("demo")
    scene = replace(
        scene, array=MicrophoneArray.load(DEMO_RECORDING_ARRAY), talkers=scene.talkers[1:2], faults=0
    )
    return Simulator(scene).render(Recording(np.concatenate(words), rate)).recording
