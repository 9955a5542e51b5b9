"""The result of an experiment: each system's prediction for each test take in each condition."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from array_asr.core.types import Array
from array_asr.corpus.splits import Fold, assign_utterance_ids
from array_asr.corpus.take import Take
from array_asr.evaluation.combiner_quality import MeanSignalQuality
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import SystemConfig
from array_asr.evaluation.ranking import Ranking, join_names, rank_by_error_rate
from array_asr.evaluation.trials import Prediction

# With fewer speakers as resampling units, an exact test can rarely reach significance.
_MIN_RESAMPLED_SPEAKER_COUNT = 12


class EvaluationItem(NamedTuple):
    """A test take and its fold."""

    fold: Fold
    take: Take
    is_seen_word: bool
    """Whether the word occurs in the fold's training takes."""
    is_scored: bool
    """Whether the word is in the vocabulary, so that the take counts in the word error rate."""


class ChannelErrorRates(NamedTuple):
    """Word error rates of the individual channels, in percent."""

    per_channel: dict[str, tuple[float, int]]
    """By microphone number, the rate and the number of takes in which the channel was decoded."""
    pooled_wer: float
    """With each channel's prediction scored as a separate word: Hasegawa-Johnson's column H."""
    oracle_wer: float
    """With a correct channel selected whenever one exists."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The predictions of an experiment, and the statistics derived from them."""

    experiment: Experiment
    systems: Sequence[SystemConfig]
    """The systems whose training succeeded."""
    items: Sequence[EvaluationItem]
    predictions: Sequence[Sequence[Sequence[Prediction]]]
    """Indexed by condition, system and item."""
    failures: Sequence[str] = ()
    """An error message for each excluded file, fold and system."""
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """Limits on the validity of the verdict."""
    signal_qualities: Mapping[tuple[int, int], MeanSignalQuality] = field(default_factory=dict)
    """By condition and system index, where there are clean references and one output signal."""

    @cached_property
    def error_mask(self) -> Array:
        """(conditions, systems, items): whether the top candidate is wrong or no speech was detected."""
        best_words = [[[prediction.best for prediction in row] for row in rows] for rows in self.predictions]
        return np.array(best_words, object) != np.array([item.take.word for item in self.items], object)

    @cached_property
    def scored_mask(self) -> Array:
        """(items,): whether the item counts in the word error rate."""
        return np.array([item.is_scored for item in self.items])

    @cached_property
    def resampling_unit(self) -> str:
        """The unit that intervals and tests treat as independent: "takes" or "speakers"."""
        return self.experiment.resample or (
            "speakers" if len(self.indices_by_speaker) >= _MIN_RESAMPLED_SPEAKER_COUNT else "takes"
        )

    @cached_property
    def indices_by_speaker(self) -> dict[str, Array]:
        """The indices of each speaker's scored items."""
        return self._group_scored_indices([item.take.speaker for item in self.items])

    @cached_property
    def indices_by_fold(self) -> dict[str, Array]:
        """The indices of each fold's scored items."""
        return self._group_scored_indices([item.fold.name for item in self.items])

    @cached_property
    def utterance_ids(self) -> Array:
        """(items,): an integer that is equal for all copies of one utterance."""
        ids = assign_utterance_ids([item.take for item in self.items])
        return np.array([ids[item.take] for item in self.items])

    @cached_property
    def condition_rankings(self) -> list[Ranking]:
        """The ranking of the systems in each condition."""
        names = [system.name for system in self.systems]
        return [self._build_ranking(names, errors[:, None]) for errors in self.error_mask]

    @cached_property
    def condition_groups(self) -> dict[str, list[int]]:
        """The indices of the conditions that differ only in their seed, by their common name."""
        groups: dict[str, list[int]] = {}
        for index, condition in enumerate(self.experiment.conditions):
            groups.setdefault(condition.format_name("seed"), []).append(index)
        return groups

    @property
    def is_ranked_by_condition(self) -> bool:
        """Whether there is one system, and conditions that differ in more than their seed."""
        return len(self.systems) == 1 and len(self.condition_groups) > 1

    @cached_property
    def overall_ranking(self) -> Ranking:
        """The ranking of the systems over all conditions or, for a single system, of `condition_groups`."""
        if self.is_ranked_by_condition:
            errors = np.array([self.error_mask[indices, 0] for indices in self.condition_groups.values()])
            return self._build_ranking(list(self.condition_groups), errors)
        if len(self.predictions) == 1:
            return self.condition_rankings[0]
        return self._build_ranking([system.name for system in self.systems], self.error_mask.swapaxes(0, 1))

    @property
    def best_system_index(self) -> int:
        """The index of the system with the fewest errors."""
        return 0 if self.is_ranked_by_condition else self.overall_ranking.entries[0].input_index

    @property
    def ranked_system_indices(self) -> list[int]:
        """The indices of all systems, in ascending order of errors."""
        return [0] if self.is_ranked_by_condition else [e.input_index for e in self.overall_ranking.entries]

    @property
    def verdict(self) -> str:
        """The conclusion of the overall ranking, what it pools, and the conditions that contradict it."""
        verdict, conditions = self.overall_ranking.verdict, self.experiment.conditions
        if self.is_ranked_by_condition:
            seed_count = len(conditions) // len(self.condition_groups)
            return verdict + (f" Each rate is over {seed_count} seeds." if seed_count > 1 else "")
        if len(conditions) == 1:
            return verdict
        verdict += f" That is over all {len(conditions)} conditions."
        exceptions = [
            f"{ranking.entries[0].name} at {condition.name}"
            for condition, ranking in zip(conditions, self.condition_rankings, strict=True)
            for entry in ranking.entries
            if entry.input_index == self.best_system_index and entry.is_significantly_worse
        ]
        if exceptions:
            best_name = self.systems[self.best_system_index].name
            verdict += f" However, {best_name} is significantly worse than {join_names(exceptions, 6)}."
        return verdict

    def compute_channel_error_rates(
        self, condition_index: int, system_index: int, item_indices: Array | None = None
    ) -> ChannelErrorRates | None:
        """Compute the word error rates of a system's individual channels.

        Parameters
        ----------
        condition_index, system_index : int
        item_indices : ndarray of int, optional
            The default is all scored items.

        Returns
        -------
        ChannelErrorRates or None
            None for a system that decodes a beam.
        """
        pairs = [
            (self.predictions[condition_index][system_index][index], self.items[index].take.word)
            for index in (np.flatnonzero(self.scored_mask) if item_indices is None else item_indices).tolist()
        ]
        channels = sorted(
            {name for prediction, _ in pairs for name in prediction.channel_words},
            key=lambda name: name.zfill(9),
        )
        if not channels:
            return None
        test_counts, error_counts, oracle_error_count = Counter[str](), Counter[str](), 0
        for prediction, reference_word in pairs:
            words = prediction.channel_words or dict.fromkeys(channels, prediction.best or "")
            test_counts.update(words.keys())
            error_counts.update(name for name, word in words.items() if word != reference_word)
            oracle_error_count += reference_word not in words.values()
        return ChannelErrorRates(
            {name: (100 * error_counts[name] / test_counts[name], test_counts[name]) for name in channels},
            100 * error_counts.total() / test_counts.total(),
            100 * oracle_error_count / len(pairs),
        )

    @cached_property
    def multichannel_error_rates(self) -> dict[tuple[int, int], ChannelErrorRates]:
        """By condition and system index, the channels' rates of each system that decodes several."""
        return {
            (condition_index, system_index): rates
            for condition_index, system_index in np.ndindex(self.error_mask.shape[:2])
            if self.has_channel_predictions(system_index)
            and (rates := self.compute_channel_error_rates(condition_index, system_index))
        }

    def has_channel_predictions(self, system_index: int) -> bool:
        """Return whether a system decodes several channels separately.

        Parameters
        ----------
        system_index : int

        Returns
        -------
        bool
        """
        return any(
            len(prediction.channel_words) > 1
            for rows in self.predictions
            for prediction in rows[system_index]
        )

    def count_confusions(self, system_index: int) -> Counter[tuple[str, str]]:
        """Count a system's errors over all conditions.

        Parameters
        ----------
        system_index : int

        Returns
        -------
        Counter
            Keyed by the reference word and the predicted word, which is "" for no speech.
        """
        return Counter(
            (item.take.word, prediction.best or "")
            for rows in self.predictions
            for item, prediction in zip(self.items, rows[system_index], strict=True)
            if item.is_scored and prediction.best != item.take.word
        )

    def _group_scored_indices(self, labels: Sequence[str]) -> dict[str, Array]:
        """Group the indices of the scored items by `labels`, which has one entry per item."""
        groups: dict[str, list[int]] = {}
        for index in np.flatnonzero(self.scored_mask).tolist():
            groups.setdefault(labels[index], []).append(index)
        return {label: np.array(indices) for label, indices in groups.items()}

    def _build_ranking(self, names: list[str], errors: Array) -> Ranking:
        """Rank by `errors`, of shape (names, renderings, items), summed within each resampling unit."""
        speakers = [item.take.speaker for item in self.items]
        labels = np.asarray(speakers if self.resampling_unit == "speakers" else self.utterance_ids)
        units = np.unique_inverse(labels[self.scored_mask]).inverse_indices
        error_counts = [np.bincount(units, row) for row in errors.sum(axis=1)[:, self.scored_mask]]
        test_counts = errors.shape[1] * np.bincount(units)
        return rank_by_error_rate(names, np.array(error_counts, int), test_counts, errors.shape[1])
