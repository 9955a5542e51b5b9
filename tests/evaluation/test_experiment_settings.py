"""Training scenes, reference endpoints, the sweeps of distance, array and seed, and signal quality."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from array_asr import ArrayRecognizer, ChoiceError, InputError, Recording
from array_asr.beamforming.enhance import enhance
from array_asr.combiners import COMBINERS
from array_asr.combiners.single import Single
from array_asr.corpus.splits import given, make_split
from array_asr.evaluation import tables
from array_asr.evaluation.condition_renderer import ConditionRenderer
from array_asr.evaluation.conditions import make_conditions, parse_sweeps
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import Grid, make_grid
from array_asr.evaluation.journal import TrialJournal
from array_asr.evaluation.runner import run
from array_asr.metrics.signal_quality import measure_signal_quality
from array_asr.pipeline.preprocessing import prepare_utterance
from array_asr.report.comparison_identity import ComparisonIdentity
from array_asr.simulation.scene import Scene
from array_asr.simulation.simulator import Simulator


@pytest.fixture(scope="module")
def scene():
    """A room without reflections, which is fast to simulate."""
    return replace(Scene.load("desk"), rt60=0, microphones=3)


@pytest.fixture(scope="module")
def split(mono_corpus):
    return given([t for t in mono_corpus if t.take != "3"], [t for t in mono_corpus if t.take == "3"])


def add_marks(takes, start, end):
    return [replace(take, extra={"speech_start": str(start), "speech_end": str(end)}) for take in takes]


def create_renderer(experiment, condition_index=0):
    return ConditionRenderer.from_condition(experiment, experiment.conditions[condition_index])


def test_train_scene_matches_direct_fit_for_every_combiner(mono_corpus, scene):
    """Under cross-validation, each take is rendered in both scenes."""
    conditions = make_conditions([scene], train_scene="dry")
    comparison = run(Experiment(make_split(mono_corpus), make_grid(), conditions, signal_take_count=0))
    assert len(comparison.systems) == len(COMBINERS) and not comparison.failures
    assert not any("nothing to combine" in warning for warning in comparison.warnings)
    fold, dry, room = comparison.items[-1].fold, Simulator("dry"), Simulator(scene)
    training_recordings = [dry.render(take).recording for take in fold.train]
    for system, predictions in zip(comparison.systems, comparison.predictions[0], strict=True):
        estimator = ArrayRecognizer(**system.params).fit(training_recordings, [t.word for t in fold.train])
        expected = estimator.recognize(room.render(fold.test[-1]).recording)
        assert predictions[-1][:3] == (expected.status, expected.best, expected.confidence)


def test_array_settings_do_not_apply_to_dry_training(split, scene):
    steered = ArrayRecognizer(combiner="delay-and-sum", array="monitor-line", direction=0)
    grid = Grid.of({"steered": steered, "pair": ArrayRecognizer(combiner="vote", channels=[2, 3])})
    conditions = make_conditions([replace(scene, microphones=None)], train_scene="dry")
    comparison = run(Experiment(split, grid, conditions, channels=tuple(range(1, 8)), signal_take_count=1))
    assert not comparison.failures and len(comparison.signal_qualities) == 1
    assert list(comparison.predictions[0][1][0].channel_words) == ["2", "3"]


@pytest.mark.parametrize("combiner", COMBINERS)
def test_reference_endpoints_determine_streams(array_corpus, combiner):
    """The marks are far from the word's, and the take starts later than its file."""
    takes = [replace(take, start=0.1) for take in add_marks(array_corpus, 0.55, 0.75)]
    rendered = create_renderer(Experiment(make_split(takes), endpoints="reference")).render_take(takes[0])
    config = ArrayRecognizer("word-hmm", combiner=combiner).config.preprocessing
    utterance = prepare_utterance(rendered.recording, rendered.adapt_config(config))
    assert (utterance.start, utterance.end) == pytest.approx((0.55, 0.75))
    # The frames are cropped around the combiner's own span, so this also excludes a second detection.
    assert {(stream.first_frame, len(stream.power)) for stream in utterance.streams} == {(15, 80)}


def test_reference_endpoints_are_the_simulators_and_remove_misses(split, scene):
    noisy_scene = replace(scene, snr=-30)
    conditions = make_conditions([noisy_scene], train_scene="dry")
    experiment = Experiment(split, make_grid(combiner="single"), conditions, signal_take_count=0)
    with_reference = replace(experiment, endpoints="reference")
    assert [next(tables.summary(run(e)))["no_speech"] for e in (experiment, with_reference)] == [100, 0]
    rendering = Simulator(noisy_scene).render(take := split.folds[0].test[0])
    assert create_renderer(with_reference).render_take(take).endpoints == (rendering.start, rendering.end)


def test_missing_or_invalid_marks_are_reported(array_corpus):
    with pytest.raises(InputError, match=r"speech_start and speech_end.*no test take"):
        Experiment(make_split(array_corpus), endpoints="reference")
    takes = [
        array_corpus[0],
        *add_marks(array_corpus.takes[2:3], 0.9, 0.5),
        *add_marks(array_corpus.takes[4:5], 50, 51),
    ]
    takes += add_marks([take for take in array_corpus if take.path not in {t.path for t in takes}], 0.4, 0.9)
    failures = run(
        Experiment(make_split(takes), make_grid(combiner="single"), endpoints="reference")
    ).failures
    for phrase in ("has no reference endpoints", "must be ascending", "has no frame between"):
        assert sum(phrase in failure for failure in failures) == 1


def test_sweeps_set_distance_array_and_seed(split, scene):
    sweeps = parse_sweeps(["distance=0.5,1.5", "ARRAY=uma-8, respeaker-4", "seed=0,7"])
    conditions = make_conditions([scene], sweeps=sweeps, train_scene=scene)
    condition = conditions[-1]
    assert condition.name == "distance=1.5, array=respeaker-4, seed=7"
    assert len({condition.rendering_key for condition in conditions}) == 8
    centre = condition.scene.all_microphone_positions.mean(axis=0)
    assert np.linalg.norm(condition.scene.talkers - centre, axis=1) == pytest.approx(1.5)
    assert (condition.train_scene.array.name, condition.train_scene.talkers) == ("respeaker-4", scene.talkers)
    take = split.folds[0].test[0]
    np.testing.assert_array_equal(
        create_renderer(Experiment(split, conditions=conditions), -1).render_take(take).recording.samples,
        Simulator(condition.scene, seed=7).render(take).recording.samples,
    )


@pytest.mark.parametrize(
    ("scenes", "sweep", "message"),
    [
        ([], "seed=1", "requires a scene"),
        (["dry"], "array=uma-8", "simulated room"),
        (["desk"], "array=", "names or files"),
        (["desk"], "distance=40", "outside the room"),
        (["desk"], "seed=-1", "integers from 0"),
    ],
)
def test_invalid_scene_sweep_is_rejected(scenes, sweep, message):
    with pytest.raises(ChoiceError, match=message):
        make_conditions(scenes, sweeps=parse_sweeps([sweep]))


def test_journal_and_identity_cover_new_settings(split, array_corpus, scene, tmp_path):
    base = Experiment(split, make_grid(combiner="single"), make_conditions([scene]), signal_take_count=0)
    sweeps = {"seed": [1], "distance": [1], "array": ["uma-8"]}
    experiments = [
        base,
        replace(base, endpoints="reference"),
        replace(base, conditions=make_conditions([scene], train_scene="dry")),
        *(replace(base, conditions=make_conditions([scene], sweeps={n: v})) for n, v in sweeps.items()),
        *(
            Experiment(make_split(add_marks(array_corpus, 0.4, end)), base.grid, endpoints="reference")
            for end in (0.8, 0.9)
        ),
    ]
    identities = []
    for experiment in experiments:
        run(experiment, journal=(journal := TrialJournal(tmp_path / "trials")))
        identity = ComparisonIdentity.from_experiments({"": experiment})
        assert journal.resumed_trial_count == 0
        assert all(map(identity.find_difference, identities))
        identities.append(identity)
    run(base, journal=(journal := TrialJournal(tmp_path / "trials")))
    assert journal.resumed_trial_count == 1


def test_signal_quality_matches_direct_scores(split, scene):
    recording_names = []

    class LastChannel(Single):
        def compute_output_signal(self, recording):
            recording_names.append(recording.name)
            return recording.select(recording.microphones[-1:])

    custom = LastChannel()
    estimators = {name: ArrayRecognizer(combiner=name) for name in ("single", "mvdr", "vote")}
    estimators |= {name: ArrayRecognizer(name, combiner=custom) for name in ("word-hmm", "word-svm")}
    comparison = run(
        Experiment(split, Grid.of(estimators), make_conditions([scene], sweeps={"takes": [1, 2]}))
    )
    takes = split.folds[0].test
    assert sorted(recording_names) == sorted(take.name for take in takes)
    renderings = [Simulator(scene).render(take, reference=True) for take in takes]
    rows = {row["system"]: row for row in tables.summary(comparison)}
    for name, label, compute_signal in (
        ("single", "first channel", lambda recording: recording.select([1])),
        ("mvdr", "enhance mvdr", lambda recording: enhance(recording, "mvdr").recording),
        ("word-svm", "output of LastChannel", lambda recording: recording.select([3])),
    ):
        scores = [measure_signal_quality(compute_signal(r.recording), r.reference) for r in renderings]
        assert (rows[name]["signal"], rows[name]["signal_takes"]) == (label, 3)
        for measure in ("si_sdr", "sdr", "stoi", "estoi"):
            values = [value for score in scores if (value := getattr(score, measure)) is not None]
            assert rows[name][measure] == pytest.approx(np.mean(values), abs=1e-3)
    assert {rows["vote"][column] for column in tables.SIGNAL_COLUMNS} == {None}


def test_manifest_references_give_known_snr_and_a_missing_one_gives_a_note(array_corpus, tmp_path, rng):
    takes = []
    for index, take in enumerate(array_corpus.of_speakers(["ana"])):
        samples = Recording.load(take.path).samples[0]
        path = tmp_path / f"clean{index}.wav"
        if index:
            noise = 0.1 * samples.std() * rng.standard_normal(len(samples))
            soundfile.write(path, samples + noise, 16_000, "FLOAT")
        takes.append(replace(take, extra={"reference": str(path)}))
    comparison = run(Experiment(make_split(takes), make_grid(combiner="single"), signal_take_count=6))
    (row,) = tables.summary(comparison)
    assert (row["tested"], row["signal_takes"], row["si_sdr"]) == (6, 5, pytest.approx(20, abs=0.2))
    assert comparison.notes[-1].startswith("Excluded from the signal quality: clean0.wav: ")
