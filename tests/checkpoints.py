"""A small Whisper checkpoint with random weights, for tests that must run offline."""

import json

import numpy as np
from huggingface_hub import constants
from safetensors.numpy import save_file

from array_asr.encoders.checkpoint import DEFAULT_ENCODER

WIDTH, HEAD_COUNT, LAYER_COUNT, BAND_COUNT, POSITION_COUNT = 32, 4, 4, 80, 100


def write_random_checkpoint(directory, seed=0):
    """Write config.json and model.safetensors; return the encoder's tensors without their prefix."""
    rng, tensors = np.random.default_rng(seed), {}

    def add_linear(name, *shape, has_bias=True):
        tensors[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        if has_bias:
            tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])

    add_linear("conv1", WIDTH, BAND_COUNT, 3)
    add_linear("conv2", WIDTH, WIDTH, 3)
    tensors["embed_positions.weight"] = rng.normal(0, 0.01, (POSITION_COUNT, WIDTH))
    for layer in (f"layers.{index}" for index in range(LAYER_COUNT)):
        for projection in ("q", "k", "v", "out"):
            add_linear(f"{layer}.self_attn.{projection}_proj", WIDTH, WIDTH, has_bias=projection != "k")
        add_linear(f"{layer}.fc1", 4 * WIDTH, WIDTH)
        add_linear(f"{layer}.fc2", WIDTH, 4 * WIDTH)
        for norm in ("self_attn_layer_norm", "final_layer_norm"):
            tensors[f"{layer}.{norm}.weight"] = rng.normal(1, 0.1, WIDTH)
            tensors[f"{layer}.{norm}.bias"] = rng.normal(0, 0.1, WIDTH)
    tensors = {name: tensor.astype(np.float16).astype(np.float32) for name, tensor in tensors.items()}
    stored = {f"model.encoder.{name}": tensor for name, tensor in tensors.items()}
    save_file(stored | {"model.decoder.layers.0.fc1.bias": np.zeros(1)}, directory / "model.safetensors")
    config = {"model_type": "whisper", "encoder_attention_heads": HEAD_COUNT}
    (directory / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return tensors


def write_hub_cache(cache_directory):
    """Store a random checkpoint under the default encoder's name, in the hub's cache layout."""
    repository, commit = cache_directory / f"models--{DEFAULT_ENCODER.replace('/', '--')}", "0" * 40
    snapshot_directory = repository / "snapshots" / commit
    snapshot_directory.mkdir(parents=True)
    write_random_checkpoint(snapshot_directory)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit, encoding="utf-8")


def configure_hub(monkeypatch, cache_directory, *, offline=True):
    """Set the hub client's cache and offline mode, in this process and in its subprocesses."""
    for name, value in {"HF_HUB_CACHE": str(cache_directory), "HF_HUB_OFFLINE": offline}.items():
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(constants, name, value)
