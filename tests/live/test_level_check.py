import numpy as np
import pytest
from click.testing import CliRunner
from rich.console import Console

from array_asr import ChoiceError, Recording
from array_asr.cli.main import cli
from array_asr.cli.meter_display import render_meters
from array_asr.live.level_check import measure_levels
from tests.factories import SAMPLE_RATE


@pytest.fixture
def recording(rng):
    """Six channels of noise at -40 dB for 9 s. Channel 3 is zero from 2 s."""
    samples = 0.01 * rng.standard_normal((6, 9 * SAMPLE_RATE))
    samples[2, 2 * SAMPLE_RATE :] = 0
    return Recording(samples, SAMPLE_RATE, "[bold]array")


def test_readings_follow_levels_and_faults_of_raw_microphones(recording):
    first, *_, last = measure_levels(recording, array="respeaker-4", duration=8.5)
    assert (first.time, first.inspection.faults) == (1, {})
    assert (last.time, last.inspection.faults) == (8.5, {3: "dead"})
    np.testing.assert_allclose([first.levels, last.levels], [[-40] * 4, [-40, -120, -40, -40]], atol=0.7)


def test_meter_has_one_line_per_channel_with_proportional_bar(recording):
    *_, reading = measure_levels(recording, channels=[2, 3])
    console = Console(width=62)
    with console.capture() as capture:
        console.print(render_meters(reading, 62))
    title, _, working, dead, _ = capture.get().splitlines()
    assert title.strip() == "[bold]array"
    assert (working.count("█"), working.count("·"), working.split()[-1]) == (10, 10, "ok")
    assert (dead.count("█"), dead.split()[-1]) == (0, "dead")


def test_duration_below_one_second_is_refused(recording):
    with pytest.raises(ChoiceError, match="at least 1 second"):
        next(measure_levels(recording, duration=0.5))


@pytest.mark.parametrize("arguments", ["", "a.wav --device 0", "a.wav --duration 2"])
def test_check_requires_either_inputs_or_device(arguments):
    result = CliRunner().invoke(cli, ["check", *arguments.split()])
    assert result.exit_code == 2 and "--device" in result.stderr
