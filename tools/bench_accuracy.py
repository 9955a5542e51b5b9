"""Print the tables of docs/accuracy.md, except those on rejection, which fit_confidence.py prints.

    python tools/bench_accuracy.py SCENES DATA [--talkers TALKER...] [--tables TABLE...]

SCENES contains <scene>/<talker>/train.csv and test.csv for the scenes desk, far, faulty, impaired and drift.
DATA contains digits/all.csv, vowels/men.csv and vowels/others.csv.
"""

import argparse
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partialmethod
from pathlib import Path
from unittest.mock import patch

import numpy as np

from array_asr import ArrayRecognizer, Corpus, Recording, Result, Take
from array_asr.combiners import COMBINERS
from array_asr.evaluation.endpoints import match_marks, summarise
from array_asr.frontend.scan import scan
from array_asr.hmm import compensation, estimation
from array_asr.hmm.decoders import DECODERS
from array_asr.pipeline.preprocessing import PreparedUtterance
from array_asr.recognizers import DEFAULT_RECOGNIZER, confidence, embedding_space, template_dtw
from array_asr.recognizers.ensemble import Ensemble
from array_asr.recognizers.robust_word_hmm import RobustWordHmm

ARRAY_SCENES = ("desk", "far", "faulty", "impaired")
SCENES = (*ARRAY_SCENES, "drift")
ABLATION_SETS = (*SCENES, "paused")
type LabelledUtterances = list[tuple[str, PreparedUtterance]]
type PreparedSplits = list[tuple[LabelledUtterances, LabelledUtterances]]
type Ablations = dict[str, tuple[list, dict]]
"""The patches and the estimator's parameters of each row."""
type Outcomes = list[tuple[str, Result]]


class Benchmark:
    """Loads the data sets and caches preprocessed utterances and recognition results."""

    def __init__(
        self, scenes: Path, data: Path, talkers: Sequence[str], ablation_sets: Sequence[str]
    ) -> None:
        self.scenes, self.data, self.talkers, self.ablation_sets = scenes, data, talkers, ablation_sets
        self._prepared: dict[str, dict[str, PreparedSplits]] = {}
        self._outcomes: dict[tuple, Outcomes] = {}

    def load_splits(self, name: str) -> Sequence[tuple[Iterable[Take], Iterable[Take]]]:
        """Return the (training, test) takes of each speaker or group in the data set `name`."""
        if name == "vowels":
            return [(Corpus.load(self.data / "vowels/men.csv"), Corpus.load(self.data / "vowels/others.csv"))]
        if name in SCENES:
            directories = [self.scenes / name / talker for talker in self.talkers]
            return [(Corpus.load(path / "train.csv"), Corpus.load(path / "test.csv")) for path in directories]
        digits, splits = Corpus.load(self.data / "digits/all.csv"), []
        for speaker in digits.speakers:
            takes = sorted(digits.of_speakers([speaker]), key=lambda take: take.name)
            train = [
                take for take in takes if take in [other for other in takes if other.word == take.word][:2]
            ]
            splits.append((train, [take for take in takes if take not in train]))
        return splits

    def prepare_splits(self, name: str, estimator: ArrayRecognizer) -> PreparedSplits:
        """Return the splits of the data set `name`, preprocessed as `estimator` requires."""
        key, default_key = (one.config.preprocessing.cache_key for one in (estimator, ArrayRecognizer()))
        # One configuration can take gigabytes, so only the default and the latest other one are retained.
        if key != default_key:
            self._prepared = {one: self._prepared.get(one, {}) for one in (default_key, key)}
        splits_by_name = self._prepared.setdefault(key, {})
        if name not in splits_by_name:
            prepare, load = estimator.prepare_utterance, load_with_pauses if name == "paused" else Take.load
            splits_by_name[name] = [
                (
                    [(take.word, prepare(take)) for take in train],
                    [(take.word, prepare(load(take))) for take in test],
                )
                for train, test in self.load_splits(name)
            ]
        return splits_by_name[name]

    def run_recognition(
        self,
        name: str,
        *,
        select_training_set: Callable[[LabelledUtterances], Iterable] = list,
        patches: Sequence = (),
        recognizer: str = DEFAULT_RECOGNIZER,
        combiner: str = "auto",
        **params,
    ) -> Outcomes:
        """Return each test take's word and result; the word is "" if it is not in the vocabulary."""
        # The recognizer is always named, so that missing weights are an error and not a fallback.
        estimator = ArrayRecognizer(recognizer, combiner=combiner, **params)
        key = name, select_training_set, repr(estimator), *patches
        if key not in self._outcomes:
            outcomes, splits = [], self.prepare_splits(name, estimator)
            with ExitStack() as stack:
                for patcher in patches:
                    stack.enter_context(patcher)
                for train, test in splits:
                    words = estimator.fit_prepared(select_training_set(train)).words_
                    outcomes += [
                        (word if word in words else "", estimator.recognize_prepared(take))
                        for word, take in test
                    ]
            self._outcomes[key] = outcomes
        return self._outcomes[key]

    def print_error_rates(self, label: str, names: Sequence[str], **params) -> None:
        """Print a row with the word error rate on each of the data sets `names`."""
        runs = (self.run_recognition(name, **params) for name in names)
        print_row(
            label,
            *(compute_percentage(word != result.best for word, result in outcomes) for outcomes in runs),
        )


def load_with_pauses(take: Take) -> Recording:
    """Load a take, and insert 0.4 s of low-level noise at its start, middle and end."""
    recording = take.load()
    samples = recording.samples
    gap = 0.003 * samples.std() * np.random.default_rng(0).standard_normal((1, int(0.4 * recording.rate)))
    before, after = np.array_split(samples, 2, axis=1)
    return Recording(np.hstack([gap, before, gap, after, gap]), recording.rate)


def compute_percentage(values: Iterable[float]) -> float:
    """Return the mean of `values` as a percentage."""
    return 100 * float(np.mean(list(values)))


def print_row(*cells: object) -> None:
    """Print a Markdown table row."""
    texts = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def select_first_takes(train: LabelledUtterances) -> LabelledUtterances:
    """Return the first take of each word."""
    return list(dict(train[::-1]).items())


def print_default_table(benchmark: Benchmark) -> None:
    """Print the error rates of the default system and of word-hmm, with two training takes and with one."""
    names = [*SCENES, "digits"]
    print_row("", *names)
    for recognizer in (DEFAULT_RECOGNIZER, "word-hmm"):
        benchmark.print_error_rates(f"`{recognizer}`, two takes", names, recognizer=recognizer)
        benchmark.print_error_rates(
            f"`{recognizer}`, one take", names, recognizer=recognizer, select_training_set=select_first_takes
        )


def print_combiner_table(benchmark: Benchmark) -> None:
    """Print the error rates of each combiner with word-hmm."""
    print_row("", *ARRAY_SCENES)
    for name in COMBINERS:
        benchmark.print_error_rates(f"`{name}`", ARRAY_SCENES, recognizer="word-hmm", combiner=name)


def print_ablation_rows(benchmark: Benchmark, ablations: Ablations, recognizer: str) -> None:
    """Print a table of error rates with one row for each ablation of `recognizer`."""
    names = benchmark.ablation_sets
    print_row(f"`{recognizer}` without", *names)
    for label, (patches, params) in ablations.items():
        benchmark.print_error_rates(label, names, patches=patches, **{"recognizer": recognizer} | params)


def print_ensemble_ablation_table(benchmark: Benchmark) -> None:
    """Print the error rates with each component of the ensemble disabled in turn."""

    def compute_zero_residuals(self, takes, rng):
        return [np.zeros((1, self.encoder.dimension_count), np.float32)]

    collect_all_evidence = partialmethod(Ensemble.collect_evidence, decisive_margin=np.inf)
    replacements = {
        "skipping the encoder": (Ensemble, "collect_evidence", collect_all_evidence),
        "whitening": (embedding_space, "_SHRINKAGE", 1.0),
        "perturbed copies": (
            embedding_space.StreamEncoder, "compute_perturbation_residuals", compute_zero_residuals,
        ),
        "aligned pairs of takes": (embedding_space, "pairwise", lambda takes: ()),
        # A weight of exactly 1 would also hide the pauses from `remove_false_starts`.
        "the lower weight of pauses": (embedding_space, "_PAUSE_WEIGHT", 0.999),
        "cutting false starts from templates": (template_dtw, "remove_false_starts", lambda take: take),
        "cohort normalisation": (template_dtw, "_COHORT_WEIGHT", 0.0),
    }  # fmt: skip
    ablations: Ablations = {
        "nothing": ([], {}),
        "the encoder": ([], {"recognizer": "word-hmm"}),
        "the HMM": ([], {"recognizer": "encoder"}),
        **{label: ([patch.object(*arguments)], {}) for label, arguments in replacements.items()},
    }
    print_ablation_rows(benchmark, ablations, "ensemble")


def print_hmm_ablation_table(benchmark: Benchmark) -> None:
    """Print the error rates with each component of word-hmm disabled in turn."""
    topology, settings = RobustWordHmm.topology, RobustWordHmm.defaults(False)[0]
    compute_bands = compensation.BandPowers.from_stream

    def compute_bands_without_noise(stream, *arguments):
        return compute_bands(replace(stream, noise=0 * stream.noise), *arguments)

    def compute_whitening_only(residuals, means, weights, shrinkage):
        return estimation.compute_whitening_transform(residuals.T @ residuals / len(residuals), shrinkage)

    def get_untrimmed_spans(self, examples):
        return [example.stream.span for example in examples]

    def patch_topology(transition):
        return [
            patch.object(RobustWordHmm, "topology", replace(topology, **{f"{transition}_probability": 0.0}))
        ]

    ablations: Ablations = {
        "nothing": ([], {}),
        "noise compensation": (
            [patch.object(compensation.BandPowers, "from_stream", compute_bands_without_noise)], {},
        ),
        "channel compensation": ([], {"features": replace(settings, mean_removal=0.0)}),
        "wide deltas": ([], {"features": replace(settings, delta_window=2)}),
        "discriminant weights": (
            [patch.object(estimation, "compute_discriminant_rotation", compute_whitening_only)], {},
        ),
        "the rescoring pass's two other measures": (
            [patch.object(confidence, "_MATCH_WEIGHTS", np.array([23.0, 0, 0]))], {},
        ),
        "MATE": ([], {"decoder": "viterbi"}),
        "false-start states": (patch_topology("false_start"), {}),
        "cutting false starts at enrolment": (
            [patch.object(RobustWordHmm, "_trim_false_starts", get_untrimmed_spans)], {},
        ),
        "skips": (patch_topology("skip"), {}),
        "pause states": (patch_topology("pause"), {}),
    }  # fmt: skip
    print_ablation_rows(benchmark, ablations, "word-hmm")


def print_plain_table(benchmark: Benchmark) -> None:
    """Print the error rates of three combiners with `plain=True`."""
    print_row("", *ARRAY_SCENES)
    for name in ("single", "delay-and-sum", "vote"):
        benchmark.print_error_rates(
            f"`{name}`", ARRAY_SCENES, recognizer="word-hmm", combiner=name, plain=True
        )


def print_decoder_table(benchmark: Benchmark) -> None:
    """Print the error rates of each decoder with `plain=True`."""
    names = ("vowels", "desk", "impaired")
    common_params: dict = {"recognizer": "word-hmm", "combiner": "vote", "plain": True}
    print_row("", *names)
    for name in DECODERS:
        benchmark.print_error_rates(f"`{name}`", names, decoder=name, **common_params)
    benchmark.print_error_rates(
        "`viterbi`, `delta_window=5`", names, features="mfcc:delta_window=5", **common_params
    )


def print_shortlist_table(benchmark: Benchmark) -> None:
    """Print how often disabling word-hmm's shortlist changes the best word."""
    print_row("", "desk", "impaired")
    params_by_decoder: dict[str, dict] = {
        "mate-freq": {},
        "mate": {"plain": True, "combiner": "best-channel"},
    }
    for name, params in params_by_decoder.items():
        changed = []
        for scene in ("desk", "impaired"):
            shortlisted = benchmark.run_recognition(scene, recognizer="word-hmm", decoder=name, **params)
            decoder = replace(DECODERS[name], shortlist=None)
            full = benchmark.run_recognition(scene, recognizer="word-hmm", decoder=decoder, **params)
            changed.append(
                compute_percentage(
                    left.best != right.best for (_, left), (_, right) in zip(shortlisted, full, strict=True)
                )
            )
        print_row(f"`{name}` {params}", *changed)


def print_endpoint_errors(benchmark: Benchmark) -> None:
    """Print the endpoint errors of the refined vote, the vote itself and the first channel."""
    for name in ("desk", "faulty"):
        errors: dict[str, list] = {"refined vote": [], "vote": [], "first channel": []}
        for talker in benchmark.talkers:
            manifest = benchmark.scenes / name / talker / "test.csv"
            for take, mark in match_marks(Corpus.load(manifest).takes, manifest):
                assert mark is not None
                scan_result = scan(take.load())
                refined = scan_result.endpoints
                errors["refined vote"].append(mark.errors(refined and (refined.start, refined.end)))
                errors["vote"].append(
                    mark.errors(scan_result.span and scan_result.convert_span_to_seconds(scan_result.span))
                )
                errors["first channel"].append(mark.errors(scan_result.channel_endpoints[0]))
        for detector, detector_errors in errors.items():
            print(name, detector, summarise(detector_errors))


def main() -> None:
    """Parse the command line and print the measurements."""
    tables = {
        "default": print_default_table,
        "ablation": print_ensemble_ablation_table,
        "hmm-ablation": print_hmm_ablation_table,
        "combiners": print_combiner_table,
        "plain": print_plain_table,
        "mate": print_decoder_table,
        "shortlist": print_shortlist_table,
        "endpoints": print_endpoint_errors,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--talkers", nargs="+", default=["t01", "t07", "t09", "t12"])
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--ablation-sets", nargs="+", choices=ABLATION_SETS, default=ABLATION_SETS)
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.scenes, arguments.data, arguments.talkers, arguments.ablation_sets)
    for name in arguments.tables:
        print(f"\n{name}")
        tables[name](benchmark)


if __name__ == "__main__":
    main()
