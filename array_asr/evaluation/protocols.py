"""The papers' experiments, planned for a user's corpus from the files in `data_specs/protocols`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.corpus import Corpus
from array_asr.corpus.lexicon import Lexicon
from array_asr.corpus.splits import Split
from array_asr.corpus.take import Take
from array_asr.evaluation import protocol_splits as splits
from array_asr.evaluation.condition_renderer import ConditionRenderer
from array_asr.evaluation.conditions import Condition, make_conditions
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import Grid, SystemConfig, make_grid
from array_asr.io.relative_names import RelativeNames
from array_asr.io.specs import SPECS_DIRECTORY, list_spec_names, read_toml
from array_asr.pipeline.estimator import ArrayRecognizer


@dataclass(frozen=True)
class ProtocolColumn:
    """A column of a paper's table, and the system that fills it."""

    heading: str
    system_name: str
    is_scored_per_channel: bool = False
    """Whether each channel's prediction is scored as a separate word."""


@dataclass(frozen=True, eq=False)
class ProtocolPart:
    """One experiment of a protocol."""

    name: str
    experiment: Experiment
    columns: Sequence[ProtocolColumn]


@dataclass(frozen=True, eq=False)
class ExperimentProtocol:
    """A published protocol, adapted to a corpus."""

    name: str
    title: str
    layout: str
    """The table layout: "accuracy", "errors", "improvement" or "curve"."""
    caption: str
    parts: Sequence[ProtocolPart]
    deviations: Sequence[str]
    """The differences from the published experiment."""


def plan_protocol(
    name: str,
    corpus: Corpus,
    *,
    grid_params: Mapping[str, Any] | None = None,
    condition: Condition | None = None,
    control_group: str | None = None,
    **options: Any,
) -> ExperimentProtocol:
    """Adapt a shipped protocol to a corpus.

    Parameters
    ----------
    name : str
        The stem of a file in `data_specs/protocols`.
    corpus : Corpus
    grid_params : mapping, optional
        Arguments of `make_grid`. A protocol with fixed systems accepts only `lexicon`, `plain` and `seed`.
    condition : Condition, optional
        The scenes and the impairment to simulate.
    control_group : str, optional
        The name of the non-pathological group.
    **options
        Further arguments of `Experiment`.

    Returns
    -------
    ExperimentProtocol
        Without the parts that the corpus cannot support.
    """
    if name not in (names := list_spec_names("protocols")):
        raise ChoiceError(f"protocol must be one of {', '.join(names)}, got {name!r}")
    spec = read_toml(SPECS_DIRECTORY / "protocols" / f"{name}.toml")
    params = {key: value for key, value in (grid_params or {}).items() if value}
    if "choices" not in spec and (fixed_names := sorted(params.keys() - {"lexicon", "plain", "seed"})):
        raise ChoiceError(f"the protocol {name} fixes the {fixed_names[0]}; omit that option")
    Lexicon.load(params.get("lexicon"))  # an invalid file is an error, and not a deviation of one part
    scene, impairment = (condition.scene, condition.impairment) if condition else (None, None)
    conditions = make_conditions(
        [scene] if scene else [],
        [impairment] if impairment else [],
        spec.get("sweeps"),
        train_scene=condition.train_scene if condition else None,
    )
    takes, parts, errors = list(corpus), [], []
    for part_spec in spec["parts"]:
        try:
            part_name, split, grid, columns = _plan_part(part_spec, spec, takes, params, control_group)
        except InputError as error:
            errors.append(str(error))
            continue
        words = sorted({take.word for fold in split.folds for take in fold.test})
        experiment = Experiment(split, grid, conditions, words, skipped_inputs=corpus.notes, **options)
        parts.append(ProtocolPart(part_name, experiment, columns))
    if not parts:
        raise InputError(errors[0])
    file_names = RelativeNames([take.path for take in takes], corpus.words, options.get("source_paths", ()))
    deviations = [
        *(note for part in parts for note in part.experiment.split.notes),
        *_iter_corpus_deviations(spec["paper"], takes, parts[0].experiment),
        *(f"A part is not run. {file_names.strip_roots(message)}" for message in errors),
        *spec.get("departures", ()),
    ]
    return ExperimentProtocol(
        name, spec["title"], spec["layout"], spec["caption"], parts, list(dict.fromkeys(deviations))
    )


def _plan_part(
    part: Mapping[str, Any],
    spec: Mapping[str, Any],
    takes: list[Take],
    params: dict[str, Any],
    control_group: str | None,
) -> tuple[str, Split, Grid, list[ProtocolColumn]]:
    """Return the name, split, grid and table columns of one part of the protocol file `spec`."""
    if "train_blocks" in part:
        grid = make_grid(**{"combiner": [None]} | spec["choices"] | params)
        columns = [ProtocolColumn(system.name, system.name) for system in grid.systems]
        return part["name"], splits.split_by_block(takes, part), grid, columns
    if "train_group" in part:
        name = " to ".join(splits.GROUP_ROLE_LABELS[part[key]] for key in ("train_group", "test_group"))
        split = splits.split_across_groups(takes, part, control_group)
        return name, split, *_build_fixed_grid(spec["columns"], spec, params)
    lexicon = Lexicon.load(params.get("lexicon")) if part["other_words_train"] else None
    split, column_specs = splits.split_by_repetition(takes, part, lexicon), part["columns"]
    if lexicon and (missing := lexicon.find_missing_words(t.word for fold in split.folds for t in fold.test)):
        column_specs = {key: column | {"recognizer": "word-hmm"} for key, column in column_specs.items()}
        note = f"Word HMMs replace phone HMMs, because {missing[0]!r} has no pronunciation; see --lexicon."
        split = splits.split_by_repetition(takes, part, None).copy_with_notes([note])
    return part["name"], split, *_build_fixed_grid(column_specs, spec, params)


def _build_fixed_grid(
    column_specs: Mapping[str, Mapping[str, Any]], spec: Mapping[str, Any], params: Mapping[str, Any]
) -> tuple[Grid, list[ProtocolColumn]]:
    """Return the distinct systems that `column_specs` defines, and the table columns."""
    systems, columns = {}, []
    for heading, column_spec in column_specs.items():
        settings = spec["settings"] | column_spec
        is_scored_per_channel = settings.pop("alone", False)
        system = SystemConfig.from_estimator(ArrayRecognizer(**settings, seed=params.get("seed", 0)))
        if "lexicon" in system.accepted_options:
            system = replace(system, params=system.params | {"lexicon": params.get("lexicon")})
        systems[system.name] = system
        columns.append(ProtocolColumn(heading, system.name, is_scored_per_channel))
    return Grid(tuple(systems.values())), columns


def _iter_corpus_deviations(
    paper: Mapping[str, Any], takes: Sequence[Take], experiment: Experiment
) -> Iterator[str]:
    """Yield the differences from the paper's vocabulary, speaker count and microphone count."""
    if "vocabulary" in paper:
        labels, size = splits.match_vocabulary(takes, paper["vocabulary"])
        words = {take.word for take in takes}
        if not len(labels) == size == len(words):
            yield f"The corpus has {len(words)} words, {len(labels)} of them among the paper's {size}."
    speaker_count = len({take.speaker for take in takes})
    if paper.get("speakers", speaker_count) != speaker_count:
        yield f"The number of speakers is {speaker_count}, not {paper['speakers']}."
    renderer = ConditionRenderer.from_condition(experiment, experiment.conditions[0])
    for take in takes:
        try:
            microphone_count = len(renderer.render_take(take).recording.microphones)
        except InputError, MemoryError:
            continue
        if microphone_count != paper["microphones"]:
            suffix = "; one is used" if paper["microphones"] == 1 else ""
            yield f"The number of microphones is {microphone_count}, not {paper['microphones']}{suffix}."
        return
