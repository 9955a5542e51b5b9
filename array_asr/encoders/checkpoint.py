"""Loading of an encoder from a Hugging Face checkpoint, by name or from a directory."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
lazy from huggingface_hub.errors import HFValidationError
lazy from safetensors import SafetensorError, safe_open

from array_asr.core.errors import InputError
from array_asr.encoders.whisper import WhisperEncoder

DEFAULT_ENCODER = "openai/whisper-base"
DEFAULT_OUTPUT_LAYERS = (2, 3)
_TENSOR_PREFIX = "model.encoder."
# An environment may disable the hub's timeout with a value that overflows the selector's milliseconds.
_MAX_PROBE_TIMEOUT_SECONDS = 300


class EncoderUnavailableError(InputError):
    """An encoder's checkpoint cannot be downloaded, found or read."""


class Checkpoint(NamedTuple):
    """A loaded encoder. A process that receives it needs neither the files nor a network."""

    encoder: WhisperEncoder
    hub_name: str | None
    """None if it was read from a directory."""


type EncoderSource = str | os.PathLike[str] | Checkpoint


def load_checkpoint(source: EncoderSource | None = None) -> Checkpoint:
    """Load an encoder with the default layers, unless it is already loaded.

    Parameters
    ----------
    source : str, path-like or Checkpoint, optional
        As for `load_encoder`, whose exception propagates. None selects `DEFAULT_ENCODER`.

    Returns
    -------
    Checkpoint
    """
    if isinstance(source, Checkpoint):
        return source
    source = DEFAULT_ENCODER if source is None else source
    return Checkpoint(load_encoder(source), str(source) if _is_hub_name(source) else None)


def load_encoder(
    source: str | os.PathLike[str] = DEFAULT_ENCODER, output_layers: Sequence[int] = DEFAULT_OUTPUT_LAYERS
) -> WhisperEncoder:
    """Read the first layers of a Whisper checkpoint.

    Parameters
    ----------
    source : str or path-like
        A directory with config.json and model.safetensors, or the name of a model on the Hugging Face hub.
        A model that is in the hub's local cache is read without network access.
    output_layers : sequence of int
        The layers, counted from 1, whose outputs are concatenated. Deeper layers are not read.

    Returns
    -------
    WhisperEncoder

    Raises
    ------
    EncoderUnavailableError
        If the files cannot be obtained, or are not a Whisper checkpoint with these layers.
    """
    layer_count = max(output_layers)
    modules = ("conv1.", "conv2.", "embed_positions.", *(f"layers.{index}." for index in range(layer_count)))
    prefixes = tuple(_TENSOR_PREFIX + module for module in modules)
    try:
        config = json.loads(_resolve_file(source, "config.json").read_bytes())
        if (model_type := config["model_type"]) != "whisper":
            raise ValueError(f"model_type must be 'whisper', got {model_type!r}")
        with safe_open(_resolve_file(source, "model.safetensors"), framework="numpy") as file:
            names = [name for name in file.offset_keys() if name.startswith(prefixes)]
            weights = {name.removeprefix(_TENSOR_PREFIX): file.get_tensor(name) for name in names}
        encoder = WhisperEncoder(weights, config["encoder_attention_heads"], output_layers)
        # A missing or misshapen tensor must fail here, and not during training.
        encoder.encode([np.zeros((2, encoder.band_count), np.float32)])
    except KeyError as error:
        raise EncoderUnavailableError(f"encoder {source}: the checkpoint has no entry {error}") from error
    except (OSError, TypeError, ValueError, SafetensorError) as error:
        raise EncoderUnavailableError(f"encoder {source}: cannot be loaded ({error})") from error
    return encoder


def _is_hub_name(source: str | os.PathLike[str]) -> bool:
    """Return whether `source` names a model on the hub, and not a directory."""
    return isinstance(source, str) and not Path(source).is_dir()


def _resolve_file(source: str | os.PathLike[str], file_name: str) -> Path:
    """Return the local path of a checkpoint's file, downloading it if it is not cached."""
    if not _is_hub_name(source):
        return Path(source, file_name)
    # The client reads its environment variable only on import, which may have happened already.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(hf_hub_download(str(source), file_name, local_files_only=True))
    except HFValidationError as error:
        raise OSError("it is neither an existing directory nor a valid name on the hub") from error
    except FileNotFoundError:
        pass
    try:
        # This request fails within one timeout, whereas `hf_hub_download` retries for minutes.
        timeout = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_PROBE_TIMEOUT_SECONDS)
        get_hf_file_metadata(hf_hub_url(str(source), file_name), timeout=timeout)
        return Path(hf_hub_download(str(source), file_name))
    except Exception as error:  # the hub's client also propagates the exceptions of its HTTP backends
        reason = str(error).strip().partition("\n")[0]
        raise OSError(f"not a directory, and the download of {file_name} failed: {reason}") from error
