"""Execution of an experiment: planning its trials, reusing stored results and distributing the others."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from itertools import chain
from math import ceil, gcd
from pathlib import Path
from uuid import uuid4

from array_asr.core.errors import InputError
from array_asr.core.types import ProgressCallback, Seconds
from array_asr.corpus.lexicon import Lexicon
from array_asr.corpus.splits import Fold, group_repetitions
from array_asr.corpus.take import Take
from array_asr.evaluation.aggregation import aggregate_trial_results
from array_asr.evaluation.combiner_quality import measure_combiner_quality
from array_asr.evaluation.comparison import Comparison
from array_asr.evaluation.condition_renderer import ConditionRenderer
from array_asr.evaluation.conditions import Condition
from array_asr.evaluation.corpus_splits import exclude_duplicate_test_takes, list_audio_files
from array_asr.evaluation.experiment import MODEL_SWEEP_NAMES, Experiment
from array_asr.evaluation.grid import SystemConfig
from array_asr.evaluation.journal import TrialJournal, compute_digest, get_file_signatures
from array_asr.evaluation.reference_endpoints import get_mark_cells
from array_asr.evaluation.trials import Trial, TrialBatch, TrialResult
from array_asr.frontend.features import FeatureSettings
from array_asr.hmm.decoders import Decoder
from array_asr.io.relative_names import RelativeNames
from array_asr.parallel import count_workers, map_in_order
from array_asr.pipeline.config import get_component_name, resolve_config
from array_asr.pipeline.preprocessing import prepare_utterance
from array_asr.plugins.discovery import list_plugins

_SECONDS_PER_TAKE = 0.008
"""An estimate of the time to train or test on a take, used only for load balancing."""
_SECONDS_PER_PLUGIN_TAKE = 0.05
_COMBINER_TIME_FACTORS = {"vote": 3.0, "fusion": 3.0, "wpe-mvdr": 3.0}
_MAX_BATCH_DURATION: Seconds = 30.0
_SERIALIZABLE_TYPES = str | os.PathLike | int | float | list | tuple | Decoder | FeatureSettings | None


def run(
    experiment: Experiment,
    *,
    n_jobs: int | None = 1,
    journal: TrialJournal | None = None,
    progress: ProgressCallback | None = None,
) -> Comparison:
    """Train and test each system on each fold in each condition.

    A test take that is a byte-identical copy of a training take is excluded. If the takes have clean
    references, the combiners' signals are scored on a sample of them.

    Parameters
    ----------
    experiment : Experiment
    n_jobs : int or None
        The number of worker processes, as in joblib.
    journal : TrialJournal, optional
        Stores completed trials, so that an interrupted run can resume.
    progress : callable, optional
        Receives the number of completed trials and the total.

    Returns
    -------
    Comparison
    """
    experiment = replace(experiment, split=exclude_duplicate_test_takes(experiment.split))
    journal, renderers = journal or TrialJournal(), dict[object, ConditionRenderer]()

    def get_renderer(condition: Condition) -> ConditionRenderer:
        if condition.rendering_key not in renderers:
            renderers[condition.rendering_key] = ConditionRenderer.from_condition(experiment, condition)
        return renderers[condition.rendering_key]

    plan = _plan_trials(experiment)
    unique_trials = {trial.key: (condition, trial) for condition, rows in plan for trial in chain(*rows)}
    results: dict[str, TrialResult] = {}
    pending_trials: dict[tuple[ConditionRenderer, str], list[Trial]] = {}
    for key, (condition, trial) in unique_trials.items():
        stored = journal.read_result(key)
        if not stored or (
            stored.take_errors and _has_recovered_input(stored, trial, get_renderer(condition))
        ):
            pending_trials.setdefault((get_renderer(condition), trial.fold.speaker), []).append(trial)
        else:
            results[key] = stored
    report_progress = progress or (lambda completed_count, total_count: None)
    report_progress(len(results), len(unique_trials))
    batches = [TrialBatch(renderer, trials) for (renderer, _), trials in pending_trials.items()]
    for key, result in _run_batches(batches, n_jobs):
        results[key] = _strip_roots(result, experiment.relative_names)
        journal.write_result(key, results[key])
        report_progress(len(results), len(unique_trials))
    table = [[[(trial.fold, results[trial.key]) for trial in row] for row in rows] for _, rows in plan]
    comparison = aggregate_trial_results(experiment, table)
    takes = [item.take for item in comparison.items]
    _, trials_by_system = plan[0]
    configs = {
        system: trials[0].preprocessing
        for system, trials in zip(experiment.grid.systems, trials_by_system, strict=True)
        if system in comparison.systems
    }
    qualities, notes = measure_combiner_quality(experiment, configs, takes, get_renderer, n_jobs)
    return replace(comparison, signal_qualities=qualities, notes=[*comparison.notes, *notes])


def _strip_roots(result: TrialResult, names: RelativeNames) -> TrialResult:
    """Return `result` with relative file names in its messages."""
    return result._replace(
        take_errors={index: names.strip_roots(message) for index, message in result.take_errors.items()},
        notes=list(map(names.strip_roots, result.notes)),
        training_error=names.strip_roots(result.training_error),
    )


def _plan_trials(experiment: Experiment) -> list[tuple[Condition, list[list[Trial]]]]:
    """Return each condition with its trials by system and fold. Equivalent trials have equal keys."""
    get_take_digest, vocabulary = cache(_compute_take_digest), experiment.vocabulary

    @cache
    def limit_training_takes(fold: Fold, count: int | None) -> tuple[Fold, str]:
        """Return the fold with at most `count` training utterances per word, and its digest."""
        if count is not None:
            selected = {
                t for repetitions in group_repetitions(fold.train) for t in chain(*repetitions[:count])
            }
            fold = replace(fold, train=tuple(take for take in fold.train if take in selected))
        return fold, compute_digest([list(map(get_take_digest, takes)) for takes in (fold.train, fold.test)])

    @cache
    def load_lexicon(system: SystemConfig) -> Lexicon | None:
        return None if system.params["lexicon"] is None else Lexicon.load(system.params["lexicon"])

    def plan_folds(condition: Condition, system: SystemConfig) -> list[Trial]:
        params = system.params | {
            name: value
            for name, value in condition.sweep_values.items()
            if name in MODEL_SWEEP_NAMES and name in system.accepted_options
        }
        preprocessing = resolve_config(params).preprocessing  # also rejects an invalid sweep value
        rendering = _describe_rendering(experiment, condition)
        digest = model_digest = compute_digest(rendering, _describe_params(params), vocabulary)
        if params["combiner"] == "fusion":  # it has the streams of vote, and therefore the same model
            vote_params = params | {"combiner": "vote"}
            preprocessing = resolve_config(vote_params).preprocessing
            model_digest = compute_digest(rendering, _describe_params(vote_params), vocabulary)
        # A worker's working directory can differ from the caller's, so it receives objects and not paths.
        params["array"] = preprocessing.array
        params["lexicon"] = load_lexicon(system)
        folds = (limit_training_takes(f, condition.sweep_values.get("takes")) for f in experiment.split.folds)
        return [
            Trial(
                compute_digest(digest, fold_digest),
                compute_digest(model_digest, fold_digest),
                fold,
                params,
                preprocessing,
                vocabulary,
            )
            for fold, fold_digest in folds
        ]

    return [
        (condition, [plan_folds(condition, system) for system in experiment.grid.systems])
        for condition in experiment.conditions
    ]


def _compute_take_digest(take: Take) -> str:
    """Hash a take's labels, segment, marks and file signatures."""
    path = Path(take.base_directory, take.path)
    fields = take.word, take.speaker, take.take, take.start, take.end, take.mic_files, get_mark_cells(take)
    return compute_digest(path, *fields, get_file_signatures(list_audio_files(path)))


def _describe_rendering(experiment: Experiment, condition: Condition) -> list[object]:
    """Return the values that determine the rendered audio, for a digest."""
    array, seed = experiment.array, condition.sweep_values.get("seed", experiment.seed)
    return [
        *(
            scene and [scene.to_dict(), get_file_signatures(scene.audio_paths), seed]
            for scene in (condition.scene, condition.train_scene)
        ),
        experiment.endpoints,
        condition.impairment and asdict(condition.impairment),
        array and [array.positions.tolist(), array.microphones, array.device_channels],
        experiment.channels,
        condition.sweep_values.get("microphones"),
    ]


def _describe_params(params: Mapping[str, object]) -> list[object]:
    """Return the parameters and the versions of the files and plug-ins that they name, for a digest."""
    if not all(isinstance(value, _SERIALIZABLE_TYPES) for value in params.values()):
        return [uuid4()]  # a change to a user's object is undetectable, so its results are never reused
    paths = (
        Path(value) for key in ("lexicon", "array") if isinstance(value := params[key], str | os.PathLike)
    )
    return [params, get_file_signatures(paths), [plugin.digest for plugin in list_plugins(params)]]


def _has_recovered_input(result: TrialResult, trial: Trial, renderer: ConditionRenderer) -> bool:
    """Return whether a take's stored error was transient, as when a worker lacks a mounted drive."""
    for index in result.take_errors:
        with suppress(InputError, MemoryError):
            take = (trial.fold.train + trial.fold.test)[index]
            rendered = renderer.render_take(take, is_training=index < len(trial.fold.train))
            prepare_utterance(rendered.recording, rendered.adapt_config(trial.preprocessing))
            return True
    return False


def _run_batches(batches: Sequence[TrialBatch], n_jobs: int | None) -> Iterator[tuple[str, TrialResult]]:
    """Yield the key and the result of each trial, computed serially or on workers."""
    duration = sum(_estimate_duration(batch.trials) for batch in batches)
    worker_count = count_workers(n_jobs, duration)
    if worker_count == 1 or not batches:
        return chain.from_iterable(batch.run_trials() for batch in batches)
    # Each partition of a batch loads and scans its takes again, so partition only to balance the load.
    min_count = min(worker_count // gcd(worker_count, len(batches)), ceil(4 * worker_count / len(batches)))
    partitions = [partition for batch in batches for partition in _partition_batch(batch, min_count)]
    return chain.from_iterable(
        map_in_order(TrialBatch.collect_results, partitions, n_jobs=n_jobs, seconds_per_item=duration)
    )


def _partition_batch(batch: TrialBatch, min_count: int) -> list[TrialBatch]:
    """Return at least `min_count` batches if possible, each short enough to repeat after an interruption."""
    count = min_count * ceil(_estimate_duration(batch.trials) / min_count / _MAX_BATCH_DURATION)
    groups = batch.group_by_preprocessing().values()
    stride = ceil(count / len(groups))
    units = [
        list(chain(*group[offset::stride])) for group in groups for offset in range(min(stride, len(group)))
    ]
    if stride > 1:
        return [TrialBatch(batch.renderer, trials) for trials in units]
    partitions: list[list[Trial]] = [[] for _ in range(count)]
    for trials in sorted(units, key=_estimate_duration, reverse=True):
        min(partitions, key=_estimate_duration).extend(trials)
    return [TrialBatch(batch.renderer, trials) for trials in partitions]


def _estimate_duration(trials: Iterable[Trial]) -> Seconds:
    """Estimate the running time of trials from the combiner and the number of takes of each model."""
    return sum(
        (len(trial.fold.train) + len(trial.fold.test))
        * (_SECONDS_PER_PLUGIN_TAKE if list_plugins(trial.params) else _SECONDS_PER_TAKE)
        * _COMBINER_TIME_FACTORS.get(get_component_name(trial.params["combiner"]), 1)
        for trial in {trial.model_key: trial for trial in trials}.values()
    )
