"""Run times of recognition on one core, including file reading."""

import json
from collections import defaultdict
from itertools import groupby
from operator import itemgetter

import numpy as np

from array_asr import ArrayRecognizer, Corpus, Take
from array_asr.combiners import COMBINERS
from array_asr.corpus.manifest import write_manifest
from array_asr.frontend.scan import scan
from array_asr.hmm.decoders import DECODERS
from array_asr.recognizers import DEFAULT_RECOGNIZER, RECOGNIZERS
from speed.measuring import format_verdict, measure_cpu_seconds, measure_ms_per_item

# The row label, the parameters that differ from word-hmm's, the peer's front end, and the target speed-up.
COMPARISONS: list[tuple[str, dict, str, float]] = [
    ("`vote`, `viterbi`, `--plain`", {"decoder": "viterbi", "combiner": "vote", "plain": True}, "vote", 20),
    ("`vote`, `viterbi`", {"decoder": "viterbi", "combiner": "vote"}, "vote", 12),
    ("`vote`, `mate`", {"decoder": "mate", "combiner": "vote"}, "vote", 5),
    ("`word-hmm`", {}, "mvdr", 3),
    ("The default, `ensemble`", {"recognizer": DEFAULT_RECOGNIZER}, "mvdr", 1.5),
]
# The peers are slow, so every system reads a part of the test takes. Ours repeat it, to exceed start-up.
TEST_STRIDE, REPETITION_COUNT = 4, 8


def measure_peer(benchmark, front_end, train, test):
    """Return the peer script's milliseconds per recording."""
    directory = benchmark.create_path()
    directory.mkdir()
    write_manifest(directory / "train.csv", train)
    write_manifest(directory / "test.csv", test)
    report = json.loads(benchmark.run_python(benchmark.peer_script, front_end, "hmm", directory).output)
    return 1000 * report["test_s"] / report["words"]


def measure_command(benchmark, params, train, test):
    """Return the milliseconds that each recording after the first adds to `recognize --jobs 1`."""
    estimator = ArrayRecognizer(**{"recognizer": "word-hmm"} | params).fit(train)
    estimator.recognize(test[0])  # compiles the kernels
    estimator.save(model_path := benchmark.create_path(".model"))
    count = REPETITION_COUNT * len(test)
    first, total = (
        benchmark.run_command("recognize", model_path, benchmark.create_manifest(test, n), "--jobs", 1).cpu
        for n in (1, count)
    )
    model_path.unlink()
    return 1000 * (total - first) / (count - 1)


def compare_with_peers(benchmark):
    """Yield the time per recording of each system and its peer, which alternate on each talker."""
    yield "Ours", "ms", "Peer", "ms", "Times as fast", "Range over talkers", "Target"
    times = defaultdict(list)
    for manifest in sorted(benchmark.scenes.glob("desk/*/train.csv")):
        train, test = (
            Corpus.load(manifest).takes,
            Corpus.load(manifest.with_name("test.csv")).takes[::TEST_STRIDE],
        )
        for front_end, comparisons in groupby(COMPARISONS, itemgetter(2)):
            peer_ms = measure_peer(benchmark, front_end, train, test)
            for name, params, *_ in comparisons:
                times[name].append((measure_command(benchmark, params, train, test), peer_ms))
    for name, _, front_end, target in COMPARISONS:
        own_ms, peer_ms = np.mean(times[name], axis=0)
        ratios = [peer / own for own, peer in times[name]]
        yield (
            name, f"{own_ms:.1f}", f"`{front_end} hmm`", f"{peer_ms:.1f}", f"{peer_ms / own_ms:.1f}",
            f"{min(ratios):.1f} to {max(ratios):.1f}", format_verdict(target, peer_ms / own_ms >= target),
        )  # fmt: skip


def time_stages(benchmark):
    """Yield the time per recording of each stage of the default configuration."""
    yield "The default system's stage", "ms"
    estimator, takes = ArrayRecognizer.load(benchmark.model_path), benchmark.test[:40]
    items, framing = takes, estimator.model_.features.framing
    stage_functions: dict = {
        "Reading the file": Take.load,
        "Spectra, channel health and endpoints": lambda recording: scan(recording, framing),
        "The combiner's streams": estimator.prepare_utterance,
        "Features, search and decision": estimator.recognize_prepared,
    }
    for name, stage in stage_functions.items():
        yield name, f"{measure_ms_per_item(stage, items):.2f}"
        items = list(map(stage, items))


def time_options(benchmark):
    """Yield the training and recognition times of each recognizer, decoder and combiner."""
    yield "Option, with the others at their defaults", "Training (s)", "A recording (ms)"
    choices_by_option: dict = {"recognizer": RECOGNIZERS, "decoder": DECODERS, "combiner": COMBINERS}
    for option, name in ((option, name) for option, names in choices_by_option.items() for name in names):
        estimator = ArrayRecognizer(**{"recognizer": DEFAULT_RECOGNIZER, option: name})
        estimator.fit(
            [take for take in benchmark.train if take.word in ("one", "two", "six")]
        )  # loads its code
        train_seconds = measure_cpu_seconds(estimator.fit, benchmark.train)
        yield (
            f"`--{option} {name}`",
            f"{train_seconds:.1f}",
            f"{measure_ms_per_item(estimator.recognize, benchmark.test[:20]):.1f}",
        )
