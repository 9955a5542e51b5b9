"""The `review` command. Its prompts go to standard error."""

import sys
from pathlib import Path

import click

from array_asr.cli import options
from array_asr.cli.output import print_diagnostics
from array_asr.core.errors import InputError
from array_asr.core.messages import format_truncated_list
lazy from array_asr.audio.playback import play_recording
lazy from array_asr.corpus.take import Take
lazy from array_asr.live.review import PendingTake, ReviewSession

_KEY_HELP = (
    "Enter or y: confirm   1-5: choose that word   c: type the word   d: discard",
    "r: replay   s: skip   b: back   q: quit (the same command resumes)",
)
_CONFIRM_KEYS, _CANDIDATE_KEYS = ("", "y"), "12345"


@click.command("review")
@click.argument("directory", metavar="DIR", type=options.PATH_TYPE)
def review_takes(directory: Path) -> None:
    """Confirm, correct or discard the takes of `listen --save`.

    The takes with the lowest confidence are played first, and each decision is stored at once. Without a
    terminal, each line of standard input is one key.
    """
    session, player = ReviewSession(directory), _Player()
    takes, reviewed_names, index = session.pending_takes, set(), 0
    print_diagnostics(*(_KEY_HELP if takes else ()))
    while index < len(takes):
        take = takes[index]
        _print_take(take, f"[{index + 1}/{len(takes)}]")
        player.play_take(take)
        key, word = _read_decision(session, take, player)
        if key == "q":
            break
        if word is not None:
            is_stored = session.set_word(take, word)
            reviewed_names.add(take.name)
            outcome = f"stored as {word!r}" if word else "discarded"
            print_diagnostics(f"  {outcome if is_stored else 'the take has been deleted'}")
        index = max(0, index - 1) if key == "b" else index + 1
    print_diagnostics(
        f"{directory}: {len(reviewed_names)} takes reviewed, {len(takes) - len(reviewed_names)} remaining"
    )


class _Player:
    """Plays takes until the output device fails, and reports that once."""

    def __init__(self) -> None:
        self._has_output = True

    def play_take(self, take: PendingTake) -> None:
        """Start playback, or print why it is impossible."""
        try:
            recording = Take(take.path).load()
        except InputError as error:
            print_diagnostics(f"  {error}")
            return
        try:
            if self._has_output:
                play_recording(recording)
        except InputError as error:
            self._has_output = False
            print_diagnostics(f"  continuing without sound, so open each file in a player: {error}")


def _print_take(take: PendingTake, position: str) -> None:
    """Print a take's file, status and numbered candidates."""
    candidates = zip(_CANDIDATE_KEYS, take.candidates, strict=False)
    status = "accepted" if take.is_accepted else "rejected"
    print_diagnostics(
        "",
        f"{position} {take.path}",
        f"  {take.recorded}  {status}, confidence {take.confidence:.2f}",
        "  " + "   ".join(f"[{number}] {word}" for number, word in candidates),
    )


def _read_decision(session: ReviewSession, take: PendingTake, player: _Player) -> tuple[str, str | None]:
    """Read keys until one ends the take. Return it and the word: empty to discard, None for no decision."""
    words_by_key = {"d": ""} | dict(zip(_CANDIDATE_KEYS, take.candidates, strict=False))
    words_by_key |= dict.fromkeys(_CONFIRM_KEYS, take.candidates[0]) if take.candidates else {}
    while (key := _read_key()) not in (*words_by_key, "s", "b", "q"):
        if key == "r":
            player.play_take(take)
        elif key != "c":
            print_diagnostics(*_KEY_HELP)
        elif word := _read_word(session):
            return key, word
    return key, words_by_key.get(key)


def _read_word(session: ReviewSession) -> str | None:
    """Read a word or its unique prefix. Return None if the user cancels."""
    while True:
        click.echo("  word, or its first letters (Enter cancels): ", nl=False, err=True)
        if not (text := sys.stdin.readline().strip()):
            return None
        matches = session.complete_word(text)
        if len(matches) == 1:
            return matches[0]
        if matches:
            print_diagnostics(f"  {text!r} matches {format_truncated_list(matches)}")
            continue
        # A misspelling would otherwise become a word of the model.
        print_diagnostics(f"  no saved take has the word {text!r}; y: use it, any other key: type again")
        if _read_key() == "y":
            return text


def _read_key() -> str:
    """Return one key in lower case: "" for Enter or the space bar, and "q" at the end of the input."""
    try:
        text = click.getchar() if sys.stdin.isatty() else sys.stdin.readline()
    except EOFError, KeyboardInterrupt:
        return "q"
    return text.strip().lower() if text else "q"
