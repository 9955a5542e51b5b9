"""The `devices` command."""

import click

from array_asr.cli import options
from array_asr.cli.output import print_diagnostics, print_rows
lazy from array_asr.audio.devices import list_devices

_COLUMNS = ("index", "name", "channels", "rate", "host_api", "default", "array")


@click.command("devices")
@options.output_format
def list_input_devices(output_format: str) -> None:
    """List the input devices.

    The column `array` has the value of --array for a known microphone array. `channels` is empty for a
    sound server, which accepts any channel count.
    """
    devices = list_devices()
    print_rows([dict(zip(_COLUMNS, device, strict=True)) for device in devices], _COLUMNS, output_format)
    print_diagnostics(*(f"{device.name}: {device.note}" for device in devices if device.note))
    if not devices:
        print_diagnostics("No input device is connected, or all are in use.")
