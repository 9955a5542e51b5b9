import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from array_asr import ArrayRecognizer, ChoiceError, Corpus, InputError
from array_asr.combiners.fusion import Fusion
from array_asr.combiners.vote import Vote
from array_asr.corpus.splits import given, make_split
from array_asr.evaluation import runner, tables, trials
from array_asr.evaluation.conditions import make_conditions, parse_sweeps
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import Grid, make_grid
from array_asr.evaluation.journal import TrialJournal
from array_asr.evaluation.runner import run
from array_asr.recognizers.word_svm import WordSvm


def make_experiment(corpus, **params):
    return Experiment(make_split(corpus), make_grid(**params or {"combiner": ["single", "vote", "mvdr"]}))


def get_prediction_rows(comparison):
    return list(tables.iter_prediction_rows(comparison))


def copy_corpus(corpus, directory):
    shutil.copytree(corpus[0].path.parent, directory / "takes")
    return Corpus.load(directory / "takes" / "all.csv")


@pytest.fixture
def scanned_names(monkeypatch):
    names, scan = [], trials.scan
    monkeypatch.setattr(
        trials, "scan", lambda recording, plain: names.append(recording.name) or scan(recording, plain=plain)
    )
    return names


def test_run_matches_direct_fit_and_recognize(array_corpus):
    comparison = run(make_experiment(array_corpus, combiner=["vote", "mvdr"], decoder=["viterbi", "mate"]))
    fold = comparison.items[0].fold
    for system, row in zip(comparison.systems, comparison.predictions[0], strict=True):
        estimator = ArrayRecognizer(
            decoder=system.column_values["decoder"], combiner=system.column_values["combiner"]
        )
        results = estimator.fit(fold.train).recognize_all(fold.test)
        assert [prediction[:3] for prediction in row[:3]] == [
            (r.status, r.best, r.confidence) for r in results
        ]


def test_vote_and_fusion_share_a_model_but_not_their_decisions(array_corpus, monkeypatch):
    monkeypatch.setattr(Fusion, "decide", lambda self, scores, streams: -scores.mean(axis=0))
    separate = [run(make_experiment(array_corpus, combiner=name)) for name in ("vote", "fusion")]
    estimators, fit_prepared = [], ArrayRecognizer.fit_prepared
    monkeypatch.setattr(
        ArrayRecognizer,
        "fit_prepared",
        lambda self, data: estimators.append(self) or fit_prepared(self, data),
    )
    experiment = make_experiment(array_corpus, combiner=["vote", "fusion"])
    vote, fusion = ([prediction[:3] for prediction in row] for row in run(experiment).predictions[0])
    assert len(estimators) == len(experiment.split.folds)
    assert vote != fusion
    assert [vote, fusion] == [[prediction[:3] for prediction in one.predictions[0][0]] for one in separate]


def test_cache_scans_each_take_once_and_capacity_does_not_change_predictions(
    array_corpus, scanned_names, monkeypatch
):
    fully_cached = run(make_experiment(array_corpus))
    assert sorted(scanned_names) == sorted(take.name for take in array_corpus)
    monkeypatch.setattr(trials, "MAX_CACHE_BYTES", 1_000_000)
    assert get_prediction_rows(run(make_experiment(array_corpus))) == get_prediction_rows(fully_cached)
    assert len(scanned_names) > 2 * len(array_corpus)


def test_parallel_run_matches_serial_run(array_corpus, monkeypatch):
    monkeypatch.setattr(runner, "_SECONDS_PER_TAKE", 10)
    assert get_prediction_rows(run(make_experiment(array_corpus), n_jobs=2)) == get_prediction_rows(
        run(make_experiment(array_corpus))
    )


def test_interrupted_run_resumes_from_journal(array_corpus, tmp_path):
    def interrupt_run(completed_count, total_count):
        if completed_count == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(make_experiment(array_corpus), journal=TrialJournal(tmp_path / "trials"), progress=interrupt_run)
    (tmp_path / "trials").write_bytes((tmp_path / "trials").read_bytes()[:-20])
    journal = TrialJournal(tmp_path / "trials")
    assert get_prediction_rows(run(make_experiment(array_corpus), journal=journal)) == get_prediction_rows(
        run(make_experiment(array_corpus))
    )
    assert journal.resumed_trial_count == 4


def test_journal_ignores_trials_with_changed_inputs(array_corpus, tmp_path):
    corpus = copy_corpus(array_corpus, tmp_path)

    def count_resumed_trials(experiment):
        run(experiment, journal=(journal := TrialJournal(tmp_path / "trials")))
        return journal.resumed_trial_count

    experiment = make_experiment(corpus, combiner="single")
    assert [count_resumed_trials(experiment), count_resumed_trials(experiment)] == [0, 4]
    shutil.copy(corpus[2].path, corpus[0].path)
    assert count_resumed_trials(experiment) == 2  # only the other speaker's
    assert count_resumed_trials(replace(experiment, channels=(2,))) == 0
    assert count_resumed_trials(make_experiment(corpus, combiner="single", states=5)) == 0
    custom = make_experiment(corpus, combiner=Vote())
    assert [count_resumed_trials(custom), count_resumed_trials(custom)] == [0, 0]


def test_unreadable_take_is_reported_and_excluded_for_all_systems(array_corpus, tmp_path):
    corpus = copy_corpus(array_corpus, tmp_path)
    corpus[0].path.write_bytes(b"")
    comparison = run(make_experiment(corpus))
    assert [message.startswith(f"{corpus[0].path.name}: ") for message in comparison.failures] == [True]
    # Its word is then unseen in the fold that it would have trained.
    assert {(row["tested"], row["unseen"], row["unseen_wer"]) for row in tables.summary(comparison)} == {
        (10, 1, 100)
    }


def test_untrainable_system_is_reported_and_excluded(array_corpus):
    labelled = [replace(take, word=f"qqq{take.word}") for take in array_corpus]
    comparison = run(make_experiment(labelled, recognizer=["phone-hmm", "word-hmm"]))
    assert [system.name for system in comparison.systems] == ["word-hmm"]
    assert "phone-hmm is excluded" in comparison.failures[0]
    with pytest.raises(InputError, match="no pronunciation"):
        run(make_experiment(labelled, recognizer="phone-hmm"))


def test_unseen_words_are_scored_only_if_all_systems_support_them(array_corpus, tmp_path):
    lexicon = tmp_path / "words.dict"
    lexicon.write_text("aia AA IY AA\nsou S OW UW\noi OW IY\n")
    takes = [take for take in array_corpus if take.speaker == "ana"]
    split = given([t for t in takes if t.take == "1" and t.word != "oi"], [t for t in takes if t.take == "2"])
    for recognizers, expected_count in ((["phone-hmm"], 3), (["phone-hmm", "word-hmm"], 2)):
        comparison = run(Experiment(split, make_grid(recognizer=recognizers, lexicon=lexicon)))
        assert {(row["tested"], row["unseen"]) for row in tables.summary(comparison)} == {(expected_count, 1)}


def test_sweeps_apply_to_simulation_and_training(mono_corpus, scanned_names, monkeypatch):
    sizes, fit = [], ArrayRecognizer.fit_prepared

    def record_fit(system, takes):
        takes = list(takes)
        sizes.append((system.states, len(takes)))
        return fit(system, takes)

    monkeypatch.setattr(ArrayRecognizer, "fit_prepared", record_fit)
    sweeps = parse_sweeps(["microphones=2,4", "takes=1,2", "states=4,6"])
    split = given([t for t in mono_corpus if t.take != "3"], [t for t in mono_corpus if t.take == "3"])
    comparison = run(Experiment(split, make_grid(combiner="vote"), make_conditions(["desk"], sweeps=sweeps)))
    assert sorted(sizes) == sorted(2 * [(4, 3), (4, 6), (6, 3), (6, 6)])
    assert [len(condition[0][0].channel_words) for condition in comparison.predictions] == [2] * 4 + [4] * 4
    assert len(scanned_names) == 2 * len(mono_corpus)
    assert "microphones=" in comparison.verdict
    assert "simulated" in comparison.warnings[0]


def test_recognizer_notes_are_counted_over_test_takes(array_corpus):
    notes = run(make_experiment(array_corpus, recognizer="word-svm", frames=10)).notes
    assert any(note.startswith("in 3 of 3 test takes, ") and "10 frames" in note for note in notes)


def test_simulation_errors_are_not_reported_as_no_speech(array_corpus):
    with pytest.raises(InputError, match=r"(?s)starts from mono.*no training take could be used"):
        run(replace(make_experiment(array_corpus, combiner="single"), conditions=make_conditions(["dry"])))


def test_run_warns_about_combiners_on_mono_takes(mono_corpus):
    assert "--scene" in run(make_experiment(mono_corpus, combiner=["single", "vote"])).warnings[0]


def test_grid_accepts_custom_combiner(array_corpus):
    class InvertedVote(Vote):
        def decide(self, scores, streams):
            return -scores.mean(axis=0)

    grid = Grid.of(
        {"inverted": ArrayRecognizer(combiner=InvertedVote()), "vote": ArrayRecognizer(combiner="vote")}
    )
    assert run(Experiment(make_split(array_corpus), grid)).verdict.startswith("Use vote")


def test_make_grid_ignores_inapplicable_parameters():
    grid = make_grid(recognizer=["word-hmm", "word-svm"], decoder=["viterbi", "mate"], combiner="vote")
    assert [system.name for system in grid.systems] == ["word-hmm + viterbi", "word-hmm + mate", "word-svm"]
    assert "decoder does not apply to word-svm" in grid.notes[0]
    assert [system.name for system in make_grid(plain=True).systems][:3] == ["single", "best-channel", "vote"]


@pytest.mark.parametrize(
    "params",
    [
        {"combiner": ["vote", "vot"]},
        {"recognizer": "word-svm", "decoder": "mate"},
        {"states": [8, 0]},
        {"x": 1},
    ],
)
def test_make_grid_rejects_value_that_no_system_accepts(params):
    with pytest.raises(ChoiceError):
        make_grid(**params)


@pytest.mark.parametrize(
    "sweep",
    [
        "snr",
        "snr=a",
        "snr=nan",
        "rt60=300",
        "takes=1.5",
        "takes=9",
        "states=999",
        "colour=1",
        "microphones=8",
    ],
)
def test_invalid_sweep_is_rejected_before_any_scan(mono_corpus, scanned_names, sweep):
    with pytest.raises(ChoiceError):
        run(
            replace(
                make_experiment(mono_corpus),
                conditions=make_conditions(["desk"], sweeps=parse_sweeps([sweep])),
            )
        )
    assert not scanned_names


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_cache_separates_recognizers_with_different_default_framing(array_corpus, monkeypatch, n_jobs):
    """Two systems differ only in their default frame shift. Each must predict as it does alone."""

    class CoarseSvm(WordSvm):
        @classmethod
        def defaults(cls, plain):
            features, decoder, threshold = super().defaults(plain)
            return replace(features, shift=0.02), decoder, threshold

    monkeypatch.setattr(runner, "_SECONDS_PER_TAKE", 10)
    combiner = Vote()
    estimators = {
        "default": ArrayRecognizer("word-svm", combiner=combiner),
        "coarse": ArrayRecognizer(CoarseSvm, combiner=combiner),
    }
    comparison = run(Experiment(make_split(array_corpus), Grid.of(estimators)), n_jobs=n_jobs)
    fold = comparison.items[0].fold
    for estimator, predictions in zip(estimators.values(), comparison.predictions[0], strict=True):
        expected = [result.confidence for result in estimator.fit(fold.train).recognize_all(fold.test)]
        assert [prediction.confidence for prediction in predictions[: len(expected)]] == expected


@pytest.mark.parametrize("params", [{"combiner": "vot"}, {"states": 0}, {"features": "mfcc:bands=x"}])
def test_grid_of_rejects_invalid_estimator(params):
    estimator = ArrayRecognizer(**params)
    with pytest.raises(ChoiceError):
        Grid.of({"invalid": estimator})


def test_trials_do_not_depend_on_working_directory(array_corpus, tmp_path, monkeypatch):
    """The lexicon and the array have relative paths, and the directory changes after planning."""
    monkeypatch.chdir(tmp_path)
    Path("words.dict").write_text("aia AA IY AA\nsou S OW UW\noi OW IY\n")
    Path("line.toml").write_text("positions = [[0, 0], [0.05, 0], [0.1, 0]]\n")
    experiment = make_experiment(
        array_corpus, recognizer="phone-hmm", lexicon="words.dict", array="line.toml"
    )
    expected = get_prediction_rows(run(experiment))
    comparison = run(experiment, progress=lambda *_: monkeypatch.chdir(tmp_path.parent))
    assert get_prediction_rows(comparison) == expected
    assert [comparison.systems[0].params[name] for name in ("lexicon", "array")] == [
        "words.dict",
        "line.toml",
    ]
