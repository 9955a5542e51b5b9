"""The specification of an experiment: a split, a grid of systems, and conditions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from array_asr.audio.geometry import MicrophoneArray
from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.manifest import get_reference_path
from array_asr.corpus.splits import Split, group_repetitions
from array_asr.evaluation.conditions import Condition
from array_asr.evaluation.corpus_splits import list_split_takes
from array_asr.evaluation.grid import Grid, make_grid
from array_asr.evaluation.reference_endpoints import MARK_COLUMNS_DESCRIPTION, get_mark_cells
from array_asr.io.relative_names import PathArgument, RelativeNames

RESAMPLING_UNITS = ("takes", "speakers")
ENDPOINT_SOURCES = ("vad", "reference")
MODEL_SWEEP_NAMES = ("states", "mixtures")


@dataclass(frozen=True, eq=False)
class Experiment:
    """The input of `runner.run`, which tests each system on each fold in each condition."""

    split: Split
    grid: Grid = field(default_factory=make_grid)
    conditions: Sequence[Condition] = (Condition(),)
    words: Sequence[str] | None = None
    """The active vocabulary, if it differs from the trained words."""
    channels: tuple[int, ...] | None = None
    """Microphone numbers from 1. With a scene, they refer to the simulated array if the takes are mono."""
    array: MicrophoneArray | None = None
    """The geometry of the recording device. A scene specifies its own."""
    seed: int = 0
    """The simulator's random seed. Each system has its own training seed."""
    resample: str | None = None
    """The independent unit, "takes" or "speakers". None selects speakers if there are at least 12."""
    data_warning: str = ""
    """A limitation of the data, to be shown with the verdict."""
    skipped_inputs: Sequence[str] = ()
    """A message for each input that was skipped when the corpus was loaded."""
    source_paths: Sequence[PathArgument] = ()
    """The arguments of `Corpus.load`. The report's file names are relative to them."""
    endpoints: str = "vad"
    """With "reference", each word's endpoints are the simulator's, or else the manifest's marks."""
    signal_take_count: int | None = None
    """The number of test takes whose signal quality is measured. None is a tenth, from 3 to 30."""

    def __post_init__(self) -> None:
        folds = self.split.folds
        if self.resample not in (None, *RESAMPLING_UNITS):
            raise ChoiceError(f"resample must be {' or '.join(RESAMPLING_UNITS)}, got {self.resample!r}")
        if self.resample == "speakers" and len({take.speaker for fold in folds for take in fold.test}) < 2:
            raise ChoiceError("resample=speakers requires at least two speakers in the test set")
        if self.signal_take_count is not None and self.signal_take_count < 0:
            raise ChoiceError(f"signal_take_count must be at least 0, got {self.signal_take_count}")
        self._check_endpoints()
        accepted_options = {name for system in self.grid.systems for name in system.accepted_options}
        for name in MODEL_SWEEP_NAMES:
            if name in self.sweep_names and name not in accepted_options:
                raise ChoiceError(f"a sweep of {name} does not apply to any recognizer in the grid")
        if take_count := max(condition.sweep_values.get("takes", 0) for condition in self.conditions):
            limit = max(len(repetitions) for fold in folds for repetitions in group_repetitions(fold.train))
            if take_count > limit:
                raise ChoiceError(
                    f"the sweep has takes={take_count}, but the split has at most {limit} for training a word"
                )

    def _check_endpoints(self) -> None:
        """Raise an error if `endpoints` is invalid, or requires marks that a set of takes lacks."""
        if self.endpoints not in ENDPOINT_SOURCES:
            raise ChoiceError(f"endpoints must be {' or '.join(ENDPOINT_SOURCES)}, got {self.endpoints!r}")
        unsimulated = [condition for condition in self.conditions if not condition.scene]
        if self.endpoints == "vad" or not unsimulated:
            return
        takes_by_role = {"test": [take for fold in self.split.folds for take in fold.test]}
        if not all(condition.train_scene for condition in unsimulated):
            takes_by_role["training"] = [take for fold in self.split.folds for take in fold.train]
        for role, takes in takes_by_role.items():
            if not any(map(get_mark_cells, takes)):
                raise InputError(
                    f"endpoints=reference requires a scene, or the manifest columns "
                    f"{MARK_COLUMNS_DESCRIPTION}; no {role} take has them"
                )

    @property
    def sweep_names(self) -> list[str]:
        """The names of the swept parameters."""
        return list(self.conditions[0].sweep_values)

    @cached_property
    def relative_names(self) -> RelativeNames:
        """The names of the takes in the results."""
        takes = list_split_takes(self.split)
        scenes = [scene for c in self.conditions for scene in (c.scene, c.train_scene) if scene]
        other_paths = [path for scene in scenes for path in scene.audio_paths]
        other_paths += filter(None, (get_reference_path(take.extra) for take in takes))
        words = {take.word for take in takes}
        return RelativeNames(
            [take.path for take in takes], words, self.source_paths, other_paths, self.skipped_inputs
        )

    @cached_property
    def vocabulary(self) -> Sequence[str] | None:
        """`words`, or the test words if some are unseen and every recognizer accepts a lexicon."""
        folds = self.split.folds
        if self.words is not None or any(
            "lexicon" not in system.accepted_options for system in self.grid.systems
        ):
            return self.words
        if all({take.word for take in fold.test} <= {take.word for take in fold.train} for fold in folds):
            return None
        return sorted({take.word for fold in folds for take in fold.test})

    @cached_property
    def warnings(self) -> list[str]:
        """`data_warning`, the simulated rooms and impairments, a training scene, and reference endpoints."""
        takes = [take for fold in self.split.folds for take in fold.test]
        rows = [condition.column_values for condition in self.conditions]
        rows += [dict(take.extra) for take in takes if "source" in take.extra and "scene" in take.extra]
        warnings = [self.data_warning] if self.data_warning else []
        if scenes := sorted({row.get("scene") or "dry" for row in rows} - {"dry"}):
            warnings.append(f"The room is simulated (scene {', '.join(scenes)}).")
        if impairments := sorted({row.get("impairment") or "" for row in rows} - {""}):
            warnings.append(
                f"The impairment is not real ({', '.join(impairments)}); this is no clinical evidence."
            )
        if train_scenes := sorted({c.train_scene.name for c in self.conditions if c.train_scene}):
            warnings.append(f"The training takes are rendered in the scene {', '.join(train_scenes)}.")
        if self.endpoints == "reference":
            warnings.append("The endpoints are the reference's, so errors of speech detection are excluded.")
        return warnings
