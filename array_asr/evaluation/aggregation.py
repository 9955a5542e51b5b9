"""Aggregation of trial results into a comparison in which all systems score the same takes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from array_asr.core.errors import InputError
from array_asr.corpus.splits import Fold
from array_asr.corpus.take import Take
from array_asr.evaluation.comparison import Comparison, EvaluationItem
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.trials import TrialResult

type FoldResult = tuple[Fold, TrialResult]
type TrialResultTable = Sequence[Sequence[Sequence[FoldResult]]]
"""Indexed by condition, system and fold."""


def aggregate_trial_results(experiment: Experiment, table: TrialResultTable) -> Comparison:
    """Build a comparison, excluding from every trial each take, fold or system that fails in any.

    Parameters
    ----------
    experiment : Experiment
    table : TrialResultTable
        Each trial's fold and result, indexed by condition, system and fold.

    Returns
    -------
    Comparison

    Raises
    ------
    InputError
        If no scored test take remains.
    """
    take_errors = {
        (fold.train + fold.test)[index]: message
        for fold, result in chain(*chain(*table))
        for index, message in result.take_errors.items()
    }
    system_indices, fold_indices, training_errors = _select_trained(experiment, table)
    failures = list(dict.fromkeys([*take_errors.values(), *training_errors]))
    trained_table = [[rows[index] for index in system_indices] for rows in table]
    trained_rows = list(chain(*trained_table))
    items = {
        (fold_index, test_index): item
        for fold_index in fold_indices
        for test_index, item in _iter_items(
            experiment, [row[fold_index] for row in trained_rows], take_errors
        )
    }
    if not any(item.is_scored for item in items.values()):
        causes = failures[:4] + failures[4:][-2:] or [
            "No test word is in the training set, and only phone models support unseen words."
        ]
        raise InputError("\n".join(["No test take could be scored.", *causes]))
    predictions = [
        [[row[fold_index][1].predictions[test_index] for fold_index, test_index in items] for row in rows]
        for rows in trained_table
    ]
    systems = [experiment.grid.systems[index] for index in system_indices]
    warnings = list(experiment.warnings)
    microphone_count = max(result.microphone_count for _, result in chain(*trained_rows))
    if microphone_count == 1 and len({system.column_values["combiner"] for system in systems}) > 1:
        warnings.append(
            "The takes have one channel, so there is nothing to combine; --scene desk simulates an array."
        )
    comparison = Comparison(experiment, systems, [*items.values()], predictions, failures, warnings=warnings)
    notes = chain(
        experiment.grid.notes,
        experiment.split.notes,
        _iter_vocabulary_notes(experiment, comparison.items),
        _iter_no_speech_notes(experiment, table, system_indices),
        map(experiment.relative_names.strip_roots, experiment.skipped_inputs),
        _iter_trial_notes(comparison, trained_table),
    )
    return replace(comparison, notes=list(dict.fromkeys(notes)))


def _select_trained(
    experiment: Experiment, table: TrialResultTable
) -> tuple[list[int], list[int], list[str]]:
    """Return the indices of the trained systems and folds, and an error message for each of the others."""
    errors = np.array(
        [[[result.training_error for _, result in row] for row in rows] for rows in table], object
    ).max(axis=0)
    # A failure is attributed to the fold if every system fails on it, and otherwise to the system.
    failed_folds = (errors != "").all(axis=0)
    failed_systems = (errors[:, ~failed_folds] != "").any(axis=1)
    messages = [
        f"Fold {fold.name}{fold.speaker and f' of {fold.speaker}'} is excluded: {errors[0, index]}"
        for index, fold in enumerate(experiment.split.folds)
        if failed_folds[index]
    ] + [
        f"{system.name} is excluded, because {'a trial' if system.plugins else 'training'} failed: "
        f"{errors[index, ~failed_folds].max()}"
        for index, system in enumerate(experiment.grid.systems)
        if failed_systems[index]
    ]
    fold_indices = np.flatnonzero(~failed_folds & ~failed_systems.all()).tolist()
    return np.flatnonzero(~failed_systems).tolist(), fold_indices, messages


def _iter_items(
    experiment: Experiment, fold_results: Sequence[FoldResult], take_errors: dict[Take, str]
) -> Iterator[tuple[int, EvaluationItem]]:
    """Yield the index and the item of each usable test take, given all results for one fold."""
    fold = max((fold for fold, _ in fold_results), key=lambda fold: len(fold.train))
    trained_words = {take.word for take in fold.train if take not in take_errors}
    scored_words = set(trained_words if experiment.vocabulary is None else experiment.vocabulary)
    if not all(result.supports_unseen_words for _, result in fold_results):
        scored_words &= trained_words
    for index, take in enumerate(fold.test):
        if take not in take_errors:
            yield index, EvaluationItem(fold, take, take.word in trained_words, take.word in scored_words)


def _iter_trial_notes(comparison: Comparison, table: TrialResultTable) -> Iterator[str]:
    """Yield each recognizer's notes from its most accurate system and condition."""
    # With an inaccurate combiner, the notes would flag every take.
    error_counts = comparison.error_mask[..., comparison.scored_mask].sum(axis=2)
    best_rows: dict[tuple[str, str], Sequence[FoldResult]] = {}
    for condition_index, system_index in sorted(np.ndindex(error_counts.shape), key=error_counts.__getitem__):
        columns = comparison.systems[system_index].column_values
        best_rows.setdefault(
            (columns["recognizer"], columns["settings"]), table[condition_index][system_index]
        )
    return (note for _, result in chain(*best_rows.values()) for note in result.notes)


def _iter_no_speech_notes(
    experiment: Experiment, table: TrialResultTable, system_indices: Sequence[int]
) -> Iterator[str]:
    """Yield a note for each distinct set of training takes in which a system detects no speech."""
    names_by_takes: dict[tuple[Take, ...], list[str]] = {}
    for system_index in system_indices:
        if no_speech_takes := dict.fromkeys(
            fold.train[index]
            for rows in table
            for fold, result in rows[system_index]
            for index in result.no_speech_indices
        ):
            name = experiment.grid.systems[system_index].name
            names_by_takes.setdefault(tuple(no_speech_takes), []).append(name)
    for takes, names in names_by_takes.items():
        qualifier = f" by {', '.join(names)}" if len(names) < len(system_indices) else ""
        example = f"{takes[0].word!r} in {experiment.relative_names.get_name(takes[0].path)}"
        yield f"No speech is detected{qualifier} in {len(takes)} of the training takes, such as {example}."


def _iter_vocabulary_notes(experiment: Experiment, items: Sequence[EvaluationItem]) -> Iterator[str]:
    """Yield notes on an inferred vocabulary and on out-of-vocabulary test takes."""
    if experiment.words is None and experiment.vocabulary is not None:
        yield f"The vocabulary is the {len(experiment.vocabulary)} words of the test set."
    if unscored_words := [item.take.word for item in items if not item.is_scored]:
        yield (
            f"{len(unscored_words)} test takes are out of vocabulary for at least one system, such as "
            f"{unscored_words[0]!r}. They are reported separately, and not counted in the word error rate."
        )
