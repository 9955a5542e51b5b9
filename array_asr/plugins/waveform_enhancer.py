"""Validated calls to a user's function `(samples, rate) -> mono samples`."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from array_asr.audio.limits import MAX_SAMPLE_MAGNITUDE
from array_asr.audio.recording import Recording
from array_asr.core.errors import ChoiceError
from array_asr.plugins.discovery import Plugin, PluginError, find_plugin


@dataclass(frozen=True)
class WaveformEnhancer:
    """A beamformer or denoiser that is a plug-in."""

    plugin: Plugin

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Import a plug-in, and raise ChoiceError unless it is a function of two arguments.

        Parameters
        ----------
        name : str
            MODULE:NAME.

        Returns
        -------
        WaveformEnhancer
        """
        plugin = find_plugin(name)
        function = plugin.load_object()
        requirement = f"plug-in {name} must be a function (samples, rate) -> mono samples"
        if isinstance(function, type) or not callable(function):
            kind = "a class" if isinstance(function, type) else type(function).__name__
            raise ChoiceError(f"{requirement}, got {kind}")
        try:
            with suppress(ValueError):  # a compiled function may have no signature
                inspect.signature(function).bind("samples", "rate")
        except TypeError as error:
            raise ChoiceError(f"{requirement}, but a call with two arguments fails: {error}") from error
        return cls(plugin)

    def enhance_recording(self, recording: Recording) -> Recording:
        """Apply the function to a copy of all channels.

        Parameters
        ----------
        recording : Recording

        Returns
        -------
        Recording
            Mono, with the input's length and sample rate.

        Raises
        ------
        PluginError
            If the function raises an exception, or its result has an invalid type, shape or value.
        """
        function, length = self.plugin.load_object(), recording.samples.shape[1]
        with self.plugin.convert_exceptions(f"failed on {recording.name} with"):
            output = function(recording.samples.copy(), recording.rate)
        if not isinstance(output, np.ndarray):
            violation = f"a numpy array, got {type(output).__name__}"
        elif output.dtype.kind != "f":
            violation = f"real floating-point samples, got the dtype {output.dtype}"
        elif output.shape not in ((length,), (1, length)):
            violation = f"mono samples of the input's length, with the shape ({length},), got {output.shape}"
        elif invalid_count := np.count_nonzero(~(np.abs(output, dtype=float) <= MAX_SAMPLE_MAGNITUDE)):
            violation = f"finite samples, got {invalid_count} that are NaN, infinite or above 2**32"
        else:
            # The function may reuse its output buffer.
            samples = np.array(output, np.float32)
            return Recording(
                samples, recording.rate, recording.name, offset=recording.offset, notes=recording.notes
            )
        raise PluginError(f"plug-in {self.plugin} must return {violation} for {recording.name}")
