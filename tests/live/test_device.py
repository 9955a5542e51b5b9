"""Tests of the commands on a real PortAudio device: ALSA's file plug-in, which captures from a raw file."""

import ctypes.util
import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from array_asr import ArrayRecognizer, Corpus
from array_asr.live.enrolment import Enrolment
from tests.factories import WORDS, write_corpus
from tests.timelines import interleave_pauses, synthesize_timeline

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not ctypes.util.find_library("portaudio"), reason="needs PortAudio on ALSA"
)

TIMEOUT_SECONDS = 600
# This replaces the system's configuration, which hides real devices. The input file has the requested sample
# format, float32.
# PortAudio 19.6 aborts unless some device fails to open, hence `absent`.
ALSA_CONFIG_TEMPLATE = """
pcm.absent {{ type plug; slave.pcm "nothing" }}
pcm.array {{ type file; slave.pcm {{ type null }}; file "/dev/null"; infile "{path}"; format "raw" }}
"""


def synthesize_raw_audio(words, channels):
    samples = synthesize_timeline([*interleave_pauses(words, 1.3), 1.0], channels=channels)[0].samples
    return ((samples.T * 2**15).astype(int) / 2**15).astype(np.float32).tobytes()


@pytest.fixture
def launcher(tmp_path):
    processes = []

    def start_command(*arguments):
        (tmp_path / "alsa.conf").write_text(ALSA_CONFIG_TEMPLATE.format(path=tmp_path / "input.raw"))
        command = [sys.executable, "-m", "array_asr", *map(str, arguments)]
        environment = os.environ | {"ALSA_CONFIG_PATH": str(tmp_path / "alsa.conf")}
        processes.append(
            subprocess.Popen(
                command,
                env=environment,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # A test run in the background ignores SIGINT, and its children would inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        )
        return processes[-1]

    yield start_command
    for process in processes:
        with process:
            process.kill()


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    corpus = Corpus.load(write_corpus(directory, channels=4, takes_per_word=3))
    ArrayRecognizer("word-hmm").fit(corpus).save(directory / "ana.model")
    return directory / "ana.model"


def test_record_saves_raw_microphones_of_array(tmp_path, launcher):
    prompt_order = Enrolment(WORDS[:2], tmp_path / "ana").remaining_words
    (tmp_path / "input.raw").write_bytes(synthesize_raw_audio(prompt_order, 6))
    (tmp_path / "words.txt").write_text("\n".join(WORDS[:2]))
    arguments = ("-o", tmp_path / "ana", "--device", "array", "--array", "respeaker-4")
    process = launcher("record", tmp_path / "words.txt", *arguments)
    stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert process.returncode == 0, stderr
    assert [line.split()[-1] for line in stderr.splitlines() if "Say:" in line] == prompt_order
    input_bytes = np.fromfile(tmp_path / "input.raw", np.float32).reshape(-1, 6)[:, 1:5].tobytes()
    takes = list(Corpus.load(tmp_path / "ana"))
    assert [take.word for take in takes] == prompt_order
    assert all(take.load().samples.T.tobytes() in input_bytes for take in takes)


@pytest.mark.parametrize(("stop_signal", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 0)])
def test_listen_prints_words_with_times_and_exits_on_signal(
    tmp_path, launcher, model_path, stop_signal, status
):
    (tmp_path / "input.raw").write_bytes(synthesize_raw_audio(WORDS, 4))
    start_time = datetime.now(UTC)
    process = launcher("listen", model_path, "--device", "array", "--format", "json")
    rows = [json.loads(process.stdout.readline()) for _ in WORDS]
    assert tuple(row["best"] for row in rows) == WORDS and list(rows[0])[-1] == "time"
    # The file is delivered faster than real time, so a word may seem to precede the process.
    assert start_time - timedelta(seconds=5) < datetime.fromisoformat(rows[0]["time"]) < datetime.now(UTC)
    process.send_signal(stop_signal)
    assert "Traceback" not in process.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert process.returncode == status


def test_listen_exits_normally_when_its_reader_has_gone(tmp_path, launcher, model_path):
    (tmp_path / "input.raw").write_bytes(synthesize_raw_audio(WORDS, 4))
    process = launcher("listen", model_path, "--device", "array", "--format", "json")
    process.stdout.close()
    assert process.wait(TIMEOUT_SECONDS) == 0
    assert all(line.startswith(("listening to", "array: ")) for line in process.stderr)


def test_listen_resumes_when_lost_device_returns_under_another_index(tmp_path, launcher, model_path):
    """The first device is a FIFO that stalls. It is then listed after another device, with other audio."""
    os.mkfifo(tmp_path / "input.raw")
    fifo_descriptor = os.open(tmp_path / "input.raw", os.O_RDWR)
    os.write(fifo_descriptor, synthesize_raw_audio([], 4)[:32_000])
    (tmp_path / "returned.raw").write_bytes(synthesize_raw_audio(WORDS[:2], 4))
    process = launcher("listen", model_path, "--device", "0", "--format", "json")
    assert any("the device was lost" in line for line in process.stderr)
    other_config = ALSA_CONFIG_TEMPLATE.format(path="/dev/zero").replace("pcm.array", "pcm.another")
    (tmp_path / "new.conf").write_text(
        other_config + ALSA_CONFIG_TEMPLATE.format(path=tmp_path / "returned.raw")
    )
    (tmp_path / "new.conf").replace(tmp_path / "alsa.conf")
    assert process.stderr.readline() == "array: reconnected as device 1; listening resumes\n"
    rows = [json.loads(process.stdout.readline()) for _ in range(2)]
    os.close(fifo_descriptor)
    assert tuple(row["best"] for row in rows) == WORDS[:2] and rows[0]["start"] > 3 + 1.3


def test_check_reports_dead_microphone_of_device(tmp_path, launcher):
    samples = np.frombuffer(synthesize_raw_audio(WORDS[:3], 6), np.float32).reshape(-1, 6)
    (samples * (np.arange(6) != 3)).tofile(tmp_path / "input.raw")
    process = launcher("check", "--device", "array", "--array", "respeaker-4", "--format", "json")
    rows = map(json.loads, process.communicate(timeout=TIMEOUT_SECONDS)[0].splitlines())
    assert {row["channel"]: row["status"] for row in rows} == {2: "ok", 3: "ok", 4: "dead", 5: "ok"}


def test_devices_lists_plug_in_without_channel_count(tmp_path, launcher):
    (tmp_path / "input.raw").touch()
    row = json.loads(launcher("devices", "--format", "json").communicate(timeout=TIMEOUT_SECONDS)[0])
    assert (row["index"], row["name"], row["channels"], row["host_api"]) == (0, "array", None, "ALSA")


def test_unknown_device_error_lists_input_devices(tmp_path, launcher):
    (tmp_path / "input.raw").touch()
    process = launcher("record", "digits", "-o", tmp_path / "ana", "--device", "nowhere")
    stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert process.returncode == 1
    assert "nowhere" in stderr and " array (" in stderr
