from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from array_asr import Take
from array_asr.corpus.splits import Fold, Split
from array_asr.evaluation import tables
from array_asr.evaluation.comparison import Comparison, EvaluationItem
from array_asr.evaluation.conditions import Condition, make_conditions
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import make_grid
from array_asr.evaluation.ranking import rank_by_error_rate
from array_asr.evaluation.trials import Prediction
from array_asr.report.comparison_plots import plot_speakers, plot_sweep
from array_asr.report.comparison_tables import build_tables
from array_asr.report.heat_map import plot_conditions

CORRECT, INCORRECT = Prediction("accepted", "up", 1, 0.002, {}), Prediction("accepted", "down", 1, 0.002, {})


def build_comparison(*rows, speaker_count=1, fold_count=1, condition_count=1):
    """Build two systems' predictions for takes of "up", assigned cyclically to speakers and folds."""
    grid = make_grid(combiner=["single", "vote"])
    test_folds = [Fold(str(number), "", (), ()) for number in range(fold_count)]
    takes = [Take(Path(f"{n}.wav"), "up", f"s{n % speaker_count}") for n in range(len(rows[0]))]
    items = [EvaluationItem(test_folds[n % fold_count], take, True, True) for n, take in enumerate(takes)]
    experiment = Experiment(
        Split("hand", tuple(test_folds)), grid, [Condition(str(n)) for n in range(condition_count)]
    )
    return Comparison(experiment, grid.systems, items, [rows] * condition_count)


def test_summary_matches_hand_computed_rates():
    no_speech, rejected = Prediction("no-speech", None, 0, 0.002, {}), CORRECT._replace(status="rejected")
    best, other = tables.summary(
        build_comparison(
            [INCORRECT, CORRECT, no_speech, CORRECT], [rejected, INCORRECT, CORRECT, CORRECT], fold_count=2
        )
    )
    assert (best["combiner"], best["wer"], best["rejected"], best["improvement"]) == ("vote", 25, 25, 50)
    assert (other["wer"], other["no_speech"], other["fold_mean"], other["ms_per_word"]) == (50, 25, 50, 2)
    assert other["fold_deviation"] == pytest.approx(100 / np.sqrt(2))


def test_channel_error_rates_match_hand_computed_rates():
    votes = [
        CORRECT._replace(channel_words={"1": "up", "2": "up", "10": "down"}),
        INCORRECT._replace(channel_words={"1": "down", "2": "down", "10": "up"}),
        INCORRECT._replace(channel_words={"1": "down", "2": "down"}),
        Prediction("no-speech", None, 0, 0, {}),
    ]
    rates = build_comparison([CORRECT] * 4, votes).compute_channel_error_rates(0, 1)
    assert list(rates.per_channel.items()) == [("1", (75, 4)), ("2", (75, 4)), ("10", (200 / 3, 3))]
    assert (rates.pooled_wer, rates.oracle_wer) == (800 / 11, 50)


def test_ranking_ignores_repeated_renderings_of_a_take():
    rows = [INCORRECT] * 5 + [CORRECT] * 35, [CORRECT] * 40
    for condition_count in (1, 6):
        comparison = build_comparison(*rows, condition_count=condition_count)
        assert comparison.overall_ranking.pairwise_tests[0].p_value == pytest.approx(
            stats.binomtest(0, 5).pvalue
        )
        assert "not significant" in comparison.verdict


def test_speaker_resampling_discounts_errors_of_one_speaker():
    rows = [INCORRECT if n % 12 == 0 else CORRECT for n in range(240)], [CORRECT] * 240
    assert build_comparison(*rows).verdict.startswith("Use vote")
    by_speaker = build_comparison(*rows, speaker_count=12)
    assert (by_speaker.resampling_unit, by_speaker.verdict[:15]) == ("speakers", "No clear winner")
    assert [row["wer"] for row in tables.iter_speaker_rows(by_speaker)][:4] == [100, 0, 0, 0]


def test_verdict_reports_significance_after_holm_correction():
    errors = np.arange(100) < np.array([[30], [6], [0]])
    ranking = rank_by_error_rate(["single", "vote", "mvdr"], errors.astype(int), np.ones(100))
    assert ranking.verdict.endswith("significantly fewer than any other; the next is vote with 6.0%.")
    ranking = rank_by_error_rate(
        ["single", "vote", "mvdr", "auto"], errors[[0, 1, 2, 2]].astype(int), np.ones(100)
    )
    assert ranking.verdict.startswith("No clear winner: mvdr, auto and vote are tied.")
    assert ranking.verdict.endswith("is not significant. Significantly worse: single (30.0%).")


def test_summary_names_reference_systems():
    best, other = tables.summary(build_comparison([INCORRECT] * 4, [CORRECT] * 4))
    assert (best["system"], best["improvement_over"], best["p_against"]) == ("vote", "single", None)
    assert (other["system"], other["improvement_over"], other["p_against"]) == ("single", None, "vote")


def test_verdict_names_condition_that_contradicts_pooled_winner():
    comparison = build_comparison([INCORRECT] * 20, [CORRECT] * 20, condition_count=3)
    rows = comparison.predictions[0]
    verdict = replace(comparison, predictions=[rows, rows, rows[::-1]]).verdict
    assert verdict.startswith("Use vote") and verdict.endswith(
        "vote is significantly worse than single at 2."
    )


@pytest.mark.parametrize(
    ("sweeps", "expected_names"), [({}, ["single"]), ({"snr": [0, 9]}, ["snr=0", "snr=9"])]
)
def test_seeds_are_pooled_and_never_ranked(sweeps, expected_names):
    """Each seed has errors on other takes, which would narrow an interval over the predictions."""
    row = [INCORRECT] * 5 + [CORRECT] * 15
    comparison = build_comparison(row)
    conditions = make_conditions(["dry"], sweeps=sweeps | {"seed": [1, 2, 3]})
    pooled = replace(
        comparison,
        experiment=replace(comparison.experiment, conditions=conditions),
        systems=comparison.systems[:1],
        predictions=[[row[shift:] + row[:shift]] for shift in (0, 5, 10)] * len(expected_names),
    )
    entries = pooled.overall_ranking.entries
    assert [entry.name for entry in entries] == expected_names
    assert entries[0].wer_upper_bound == pytest.approx(100 * stats.binomtest(5, 20).proportion_ci().high)


def test_every_system_and_cell_of_two_sweeps_is_shown(rng):
    grid = make_grid(combiner=["single", "vote", "mvdr"], decoder=["viterbi", "vtln", "mate", "mate-time"])
    conditions = make_conditions(["desk"], sweeps={"snr": [10, 0], "distance": [1, 2, 3]})
    errors = rng.random((6, 12, 10)) < 0.5
    comparison = build_comparison([CORRECT] * 10, speaker_count=2)
    comparison = replace(
        comparison,
        experiment=replace(comparison.experiment, grid=grid, conditions=conditions),
        systems=grid.systems,
        predictions=[[[INCORRECT if error else CORRECT for error in row] for row in rows] for rows in errors],
    )
    rates = 100 * errors.mean(axis=2).T[comparison.ranked_system_indices]
    np.testing.assert_allclose(plot_conditions(comparison).axes[0].collections[0].get_array(), rates)
    panels = plot_sweep(comparison, "snr").axes
    assert [axes.get_title("left") for axes in panels] == ["distance=1", "distance=2", "distance=3"]
    for index, axes in enumerate(panels):
        np.testing.assert_allclose([line.get_ydata() for line in axes.lines], rates[:, [index + 3, index]])
    assert len({(line.get_color(), line.get_marker()) for line in panels[0].lines}) == 12
    names = {system.name for system in grid.systems}
    assert {label.get_text() for label in plot_speakers(comparison).axes[0].get_yticklabels()} == names
    report_tables = build_tables(comparison)
    assert report_tables.keys() == {"ranking", "conditions", "speakers", "confusions"}
    for table in report_tables.values():
        assert names <= {*table.columns.values(), *(row["name"] for row in table.rows)}
