import os
import sys

import pytest

from array_asr import Result
from array_asr.actions import dispatcher
from array_asr.actions.bindings import ActionBindings
from array_asr.actions.dispatcher import ActionDispatcher

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses FIFOs and POSIX programs")


def build_command(code, *arguments):
    return (sys.executable, "-S", "-c", f"import os, sys, time; {code}", *map(str, arguments))


def run_actions(commands, words, timeout=60):
    notes = []
    with ActionDispatcher(ActionBindings(commands, timeout), notes.append) as actions:
        for word in words:
            actions.dispatch_result(Result("accepted", word))
    return notes


def test_only_accepted_words_run_with_literal_arguments_and_no_standard_output(capfd):
    text = "$HOME; * `a` 'b'"
    command = build_command("print(sys.argv[1] + sys.stdin.read())", text)
    with ActionDispatcher(ActionBindings({"up": command})) as actions:
        for result in (Result("rejected", "up"), Result("accepted", "down"), Result("accepted", "up")):
            actions.dispatch_result(result)
    assert tuple(capfd.readouterr()) == ("", text + "\n")


def test_short_actions_keep_their_order(capfd, monkeypatch):
    monkeypatch.setattr(dispatcher, "_ORDERING_TIMEOUT", 60)
    run_actions({"on": build_command("time.sleep(0.2); print(1)"), "off": ("echo", "2")}, ["on", "off"])
    assert capfd.readouterr().err == "1\n2\n"


def test_slow_action_blocks_neither_caller_nor_next_action(tmp_path, monkeypatch):
    """The first action can end only after the second has started."""
    monkeypatch.setattr(dispatcher, "_ORDERING_TIMEOUT", 0.01)
    os.mkfifo(fifo := tmp_path / "fifo")
    commands = {mode: build_command("open(*sys.argv[1:])", fifo, mode) for mode in "rw"}
    assert run_actions(commands, "rw") == []


def test_failures_are_reported(tmp_path):
    commands = {
        "status": build_command("sys.exit(3)"),
        "signal": build_command("os.kill(os.getpid(), 9)"),
        "missing": (str(tmp_path / "removed"),),
    }
    missing, signal, status = sorted(run_actions(commands, commands))
    assert "'missing': cannot start" in missing and "signal 9" in signal and "exit status 3" in status


def test_timeout_kills_and_reaps_program_and_kills_its_children(tmp_path):
    """The FIFO reaches its end only when the child, which also holds it, has been killed."""
    os.mkfifo(fifo := tmp_path / "fifo")
    command = ("sh", "-c", 'exec >"$0"; sleep 600 & echo $$; wait', str(fifo))
    notes = []
    with ActionDispatcher(ActionBindings({"up": command}, 1), notes.append) as actions:
        actions.dispatch_result(Result("accepted", "up"))
        process_id = int(fifo.read_text())
    assert notes == ["action 'up': timed out after 1 s, and was killed"]
    with pytest.raises(ChildProcessError):
        os.waitpid(process_id, os.WNOHANG)


def test_excess_actions_are_skipped_and_exception_kills_the_rest(monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_ACTIVE_COUNT", 2)
    monkeypatch.setattr(dispatcher, "_ORDERING_TIMEOUT", 0.01)
    monkeypatch.setattr(dispatcher, "_GRACE_PERIOD", 0.1)
    notes, bindings = [], ActionBindings({"up": ("sleep", "600")}, 600)
    with pytest.raises(SystemExit), ActionDispatcher(bindings, notes.append) as actions:
        for _ in range(3):
            actions.dispatch_result(Result("accepted", "up"))
        sys.exit()
    assert [note.split()[2] for note in notes] == ["skipped,", "killed,", "killed,"]
