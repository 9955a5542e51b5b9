"""The `array-asr` command group, and the conversion of errors to messages and exit statuses.

Command modules import numerical code with `lazy import`, so `--help` does not load numpy.
"""

import io
import os
import re
import sys
import warnings

import click

from array_asr.cli import (
    analyze,
    check,
    compare,
    convert,
    demo,
    devices,
    endpoints,
    enhance,
    info,
    listen,
    locate,
    recognize,
    record,
    review,
    score,
    separate,
    simulate,
    split,
    train,
)
from array_asr.cli.path_expansion import install_path_expansion
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.garbage_collection import relax_garbage_collection
from array_asr.core.messages import escape_control_characters
from array_asr.core.version import __version__


class _CommandGroup(click.Group):
    """A group that lists commands in registration order, and reports user errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return self._invoke_command(ctx)
        except click.ClickException as error:
            # Indented, a line from a word or a file name cannot be mistaken for a separate message.
            vars(error)["message"] = re.sub(r"\n *", "\n  ", escape_control_characters(error.message))
            raise

    def _invoke_command(self, ctx: click.Context) -> object:
        """Run the subcommand, and convert its errors to click's."""
        try:
            return super().invoke(ctx)
        except ChoiceError as error:
            raise click.UsageError(str(error)) from error
        except InputError as error:
            message = str(error)
        except MemoryError as error:
            raise click.ClickException("out of memory; use fewer --jobs, or less data") from error
        except BrokenPipeError:
            raise  # click exits without a message when a reader such as `head` closes the pipe
        except OSError as error:
            raise click.ClickException(f"{error.filename or 'system'}: {error.strerror or error}") from error
        # click retains the exception in a cycle, so it must not refer to frames that hold a model or audio.
        raise click.ClickException(message)


@click.group(
    "array-asr",
    cls=_CommandGroup,
    commands=[
        demo.run_demo,
        check.check_channels,
        endpoints.detect_endpoints,
        enhance.enhance_recordings,
        separate.separate_recording,
        locate.locate_recordings,
        score.score_signals,
        train.train_model,
        info.show_model,
        recognize.recognize_recordings,
        compare.compare_systems,
        simulate.simulate_recordings,
        split.split_recording,
        convert.convert_data,
        analyze.analyze_speech,
        devices.list_input_devices,
        record.record_takes,
        listen.recognize_stream,
        review.review_takes,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="array-asr")
def cli() -> None:
    """Process microphone-array recordings, and recognise spoken commands in them."""


install_path_expansion(cli)


def main() -> None:
    """Configure the process and run the command line."""
    # The matrices are small, so BLAS threads only contend with joblib's workers.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    relax_garbage_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    format_warning = warnings.formatwarning
    warnings.formatwarning = lambda *args, **kwargs: escape_control_characters(
        format_warning(*args, **kwargs)
    )
    cli(prog_name="array-asr", windows_expand_args=False)
