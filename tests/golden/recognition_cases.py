"""Golden cases for `ArrayRecognizer`. Each case maps a `Workspace` to a JSON value."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

from array_asr import ArrayRecognizer, Recording
from tests.golden.workspace import SAMPLE_RATE

STORED_MODELS = Path(__file__).parents[1] / "models" / "format-1"
STORED_MODEL_INPUTS = Path(__file__).with_name("inputs")
SCENES = ("noisy", "faulty", "desk")
CHOICES = {
    "recognizer": "word-hmm phone-hmm triphone-hmm word-svm feature-svm hybrid hmmlearn",
    "decoder": "viterbi vtln mate-freq mate-time mate",
    "combiner": "single best-channel vote fusion delay-and-sum mvdr wpe-mvdr auto",
}


def summarize_result(result):
    summary = {name: getattr(result, name) for name in ("status", "word", "best", "confidence")}
    summary |= {"start": result.start, "end": result.end}
    summary["candidates"] = [list(candidate) for candidate in result.candidates[:3]]
    summary["channel_words"] = " ".join(channel.word for channel in result.channels)
    if result.warp_path is not None:
        summary["mean_warp"] = np.mean(result.warp_path.frequency, dtype=float)
    return summary


def recognize_takes(system, corpus, sample_rate=SAMPLE_RATE):
    summaries = {}
    for take in corpus:
        recording = take.load()
        if sample_rate != SAMPLE_RATE:
            samples = resample_poly(recording.samples, sample_rate, SAMPLE_RATE, axis=1)
            recording = Recording(samples, rate=sample_rate)
        summaries[take.path.stem] = summarize_result(system.recognize(recording))
    return summaries


def train_and_recognize(name, scene, params, workspace):
    system = ArrayRecognizer(**{"recognizer": "word-hmm"} | params).fit(workspace.load_corpus(scene, "train"))
    model_path = workspace.directory / f"{name}.model"
    system.save(model_path)
    workspace.record_model_hash(name, model_path)
    return recognize_takes(system, workspace.load_corpus(scene, "test"))


def train_split_trees(workspace):
    """Repeat the training takes, so that triphone states have enough frames for their trees to split."""
    system = ArrayRecognizer("triphone-hmm", combiner="single")
    system.fit(list(workspace.load_corpus("desk", "train")) * 15)
    model_path = workspace.directory / "triphone-split-trees.model"
    system.save(model_path)
    workspace.record_model_hash("triphone-split-trees", model_path)
    return recognize_takes(system, workspace.load_corpus("noisy", "test"))


def recognize_in_scene(scene, sample_rate, workspace):
    """Test the desk model in `scene`, with the input resampled to `sample_rate`."""
    system = ArrayRecognizer.load(workspace.get_model("word-hmm"))
    return recognize_takes(system, workspace.load_corpus(scene, "test"), sample_rate)


def recognize_with_stored_model(model_path, workspace):
    system = ArrayRecognizer.load(model_path)
    return {
        path.stem: summarize_result(system.recognize(Recording.load(path)))
        for path in sorted(STORED_MODEL_INPUTS.glob("*.flac"))
    }


def build_training_cases():
    """Cover each choice with and without `plain`, rotating through `SCENES`."""
    settings = [
        (
            f"{parameter}-{value}" + "-plain" * plain,
            SCENES[(index + plain) % 3],
            {parameter: value, "plain": plain},
        )
        for parameter, values in CHOICES.items()
        for index, value in enumerate(values.split())
        for plain in (False, True)
    ]
    settings += [
        ("features-plp", "noisy", {"features": "plp", "states": 8, "mixtures": 2}),
        ("steered-beam", "noisy", {"combiner": "delay-and-sum", "array": "monitor-line", "direction": 90}),
    ]
    return {name: partial(train_and_recognize, name, scene, params) for name, scene, params in settings}


CASES = {
    **build_training_cases(),
    "triphone-split-trees": train_split_trees,
    **{f"scene-{scene}": partial(recognize_in_scene, scene, SAMPLE_RATE) for scene in SCENES},
    **{f"rate-{rate}": partial(recognize_in_scene, "desk", rate) for rate in (8000, 44_100)},
    **{
        f"stored-{path.stem}": partial(recognize_with_stored_model, path)
        for path in sorted(STORED_MODELS.glob("*.zip"))
    },
}
