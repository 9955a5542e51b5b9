"""The identity of a comparison, which distinguishes a resumed or extended run from a different one."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Self

from array_asr.audio.files import MICROPHONE_PLACEHOLDER
from array_asr.core.errors import InputError
from array_asr.core.messages import escape_control_characters
from array_asr.evaluation.conditions import Condition, describe_scene
from array_asr.evaluation.corpus_splits import exclude_duplicate_test_takes, list_audio_files
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.reference_endpoints import get_mark_cells

_SAMPLED_BYTE_COUNT = 2**15


@dataclass(frozen=True)
class ComparisonIdentity:
    """Digests of a comparison's inputs, which do not depend on their paths or on the program's version."""

    digests: dict[str, list[str]]
    """By kind of input: takes, settings, conditions and systems."""
    unusable_take_count: int

    @classmethod
    def from_experiments(cls, experiments: Mapping[str, Experiment], failures: Sequence[str] = ()) -> Self:
        """Compute the identity.

        Parameters
        ----------
        experiments : mapping of str to Experiment
            By part name.
        failures : sequence of str
            Error messages. The takes that they name are only counted, so that they can be repaired.

        Returns
        -------
        ComparisonIdentity
        """
        inputs: dict[str, list[object]] = {"settings": [], "takes": [], "conditions": [], "systems": []}
        failure_text, sample_file, unusable_take_count = "\n".join(failures), cache(_sample_file), 0
        for name, experiment in experiments.items():
            folds, array = experiment.split.folds, experiment.array
            with suppress(InputError):  # `run` reports a split in which every test take is a copy
                folds = exclude_duplicate_test_takes(experiment.split).folds
            takes = {(take, "train") for fold in folds for take in fold.train}
            takes |= {(take, "test") for fold in folds for take in fold.test}
            get_name = experiment.relative_names.get_name
            usable_takes = [
                (take, role)
                for take, role in takes
                if not _contains_file_name(failure_text, get_name(take.path))
            ]
            # Under cross-validation, a skipped input has both roles after its repair.
            unusable_take_count += len(takes) - len(usable_takes) + 2 * len(experiment.skipped_inputs)
            inputs["takes"] += [
                (
                    name,
                    role,
                    t.word,
                    t.speaker,
                    t.start,
                    t.end,
                    sample_file(Path(t.base_directory, t.path)),
                    experiment.endpoints == "reference" and get_mark_cells(t),
                )
                for t, role in usable_takes
            ]
            selection = experiment.words, experiment.channels, array and array.name, experiment.endpoints
            inputs["settings"].append((name, experiment.split.description, experiment.seed, selection))
            inputs["conditions"] += [
                (name, describe_condition(condition)) for condition in experiment.conditions
            ]
            inputs["systems"] += [
                (name, system.column_values, system.params["seed"], system.params["channels"])
                for system in experiment.grid.systems
            ]
        digests = {kind: sorted(set(map(_compute_digest, values))) for kind, values in inputs.items()}
        return cls(digests, unusable_take_count)

    def find_difference(self, stored: Self) -> str | None:
        """Return the kind of input, if any, in which this comparison does not extend `stored`.

        Parameters
        ----------
        stored : ComparisonIdentity
            Systems, conditions and parts may be added to it, and its unusable takes may be repaired.

        Returns
        -------
        str or None
        """
        for kind, digests in self.digests.items():
            if not set(stored.digests[kind]) <= set(digests):
                return kind
        added_take_count = len(self.digests["takes"]) - len(stored.digests["takes"])
        has_same_parts = self.digests["settings"] == stored.digests["settings"]
        return "takes" if has_same_parts and added_take_count > stored.unusable_take_count else None


def describe_condition(condition: Condition) -> dict[str, object]:
    """Return a condition's scenes, impairment and swept values.

    Parameters
    ----------
    condition : Condition

    Returns
    -------
    dict
    """
    return {
        "scene": condition.scene and describe_scene(condition.scene),
        **({"train_scene": describe_scene(condition.train_scene)} if condition.train_scene else {}),
        "impairment": condition.impairment and asdict(condition.impairment),
        **condition.sweep_values,
    }


def _contains_file_name(text: str, name: str) -> bool:
    """Return whether `text` has `name`, or one of its microphones' files, at the start of a path."""
    # Names such as 1.wav recur in every word directory, and as the suffix of 11.wav.
    # A message has the platform's separators, whereas `name` has forward slashes.
    text, parts = (
        text.replace("\\", "/"),
        escape_control_characters(name).replace("\\", "/").split(MICROPHONE_PLACEHOLDER),
    )
    pattern = rf"(?:\d+|{re.escape(MICROPHONE_PLACEHOLDER)})".join(map(re.escape, parts))
    return parts[0] in text and re.search(rf"(?<!\S){pattern}", text) is not None


def _sample_file(path: Path) -> str | None:
    """Hash the size and the first bytes of a file, or of its first microphone's; None if it is unreadable."""
    path = next(iter(list_audio_files(path)), path)
    try:
        with path.open("rb") as file:
            return f"{path.stat().st_size} {hashlib.sha256(file.read(_SAMPLED_BYTE_COUNT)).hexdigest()}"
    except OSError:
        return None


def _compute_digest(value: object) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of a value's JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
