"""The first layers of Whisper's encoder (Radford et al., 2023), on a word alone, without padding to 30 s."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from array_asr.core.float16 import widen_float16
from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array

_LAYER_NORM_EPSILON = 1e-5
_KERNEL_SIZE = 3
_ERF_COEFFICIENTS = tuple(
    np.array([4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 4.22820123e-2, 7.05230784e-2, 1], "f4")
)


class WhisperEncoder:
    """Whisper's convolutions and first transformer layers.

    Parameters
    ----------
    weights : mapping of str to ndarray
        Tensors named as in a Hugging Face checkpoint, without the prefix "model.encoder.". They are
        rounded to float16, the precision in which Whisper was released, so `state` is lossless.
    head_count : int
        The number of attention heads.
    output_layers : sequence of int
        The layers, counted from 1, whose outputs are concatenated.
    """

    def __init__(self, weights: Mapping[str, Array], head_count: int, output_layers: Sequence[int]) -> None:
        # BLAS multiplies a few frames by a transposed matrix fastest if the matrix is column-major.
        self._stored_weights = {
            name: np.asarray(tensor, np.float16, order="F" if "layers." in name else "C")
            for name, tensor in weights.items()
        }
        self.head_count = head_count
        self.output_layers = sorted(output_layers)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        # A worker receives only the float16 weights, a third of the memory.
        return type(self), (self._stored_weights, self.head_count, self.output_layers)

    def __repr__(self) -> str:
        # A comparison's journal identifies an encoder by its repr.
        return f"WhisperEncoder({self._weights_digest}, {self.head_count}, {self.output_layers})"

    @cached_property
    def weights(self) -> dict[str, Array]:
        """The tensors as float32, for BLAS."""
        return {name: widen_float16(tensor) for name, tensor in self._stored_weights.items()}

    @cached_property
    def _weights_digest(self) -> str:
        """The SHA-256 of the tensors."""
        digest = hashlib.sha256()
        for name in sorted(self._stored_weights):
            digest.update(self._stored_weights[name].ravel("K"))
        return digest.hexdigest()

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild an encoder.

        Parameters
        ----------
        state : mapping
            The result of `state`.

        Returns
        -------
        WhisperEncoder
        """
        return cls(state["weights"], state["head_count"], state["output_layers"])

    def state(self) -> dict[str, Any]:
        """Return the hyperparameters and the float16 weights."""
        weights = dict(self._stored_weights)
        return {"weights": weights, "head_count": self.head_count, "output_layers": self.output_layers}

    @property
    def band_count(self) -> int:
        """The number of mel bands in the input."""
        return self.weights["conv1.weight"].shape[1]

    @property
    def dimension_count(self) -> int:
        """The length of an embedding."""
        return len(self.output_layers) * len(self.weights["conv1.weight"])

    def encode(self, log_mels: Sequence[Array]) -> list[Array]:
        """Encode each spectrogram independently; see `Encoder.encode`."""
        inputs = [self._embed_spectrogram(log_mel) for log_mel in log_mels]
        offsets = np.cumsum([0, *map(len, inputs)])
        segments = [slice(start, stop) for start, stop in pairwise(offsets)]
        # One product over the whole batch reads each weight matrix once.
        hidden, outputs = np.vstack(inputs), []
        for index in range(self.output_layers[-1]):
            hidden = hidden + self._apply_attention(f"layers.{index}", hidden, segments)
            hidden += self._apply_feed_forward(f"layers.{index}", hidden)
            if index + 1 in self.output_layers:
                outputs.append(hidden)
        return np.split(np.hstack(outputs), offsets[1:-1])

    def apply_convolutions(self, log_mel: Array) -> Array:
        """Apply the two convolutions that precede the transformer layers.

        Parameters
        ----------
        log_mel : ndarray, (frames, band_count)

        Returns
        -------
        ndarray, (ceil(frames / 2), channels)
        """
        hidden = self._apply_convolution("conv1", log_mel, stride=1)
        return self._apply_convolution("conv2", hidden, stride=2)

    def _embed_spectrogram(self, log_mel: Array) -> Array:
        """Apply both convolutions and add the positional embeddings."""
        hidden = self.apply_convolutions(log_mel)
        positions = self.weights["embed_positions.weight"]
        return hidden + positions.take(np.arange(len(hidden)), axis=0, mode="clip")

    def _apply_convolution(self, name: str, inputs: Array, stride: int) -> Array:
        """Apply a zero-padded convolution and GELU, as one matrix product."""
        padded = np.zeros((len(inputs) + _KERNEL_SIZE - 1, inputs.shape[1]), np.float32)
        padded[1:-1] = inputs
        taps = np.stack([padded[tap : tap + len(inputs) : stride] for tap in range(_KERNEL_SIZE)], axis=2)
        return _apply_gelu(self._apply_linear(name, taps.reshape(len(taps), -1)))

    def _apply_attention(self, layer: str, hidden: Array, segments: Sequence[slice]) -> Array:
        """Return the residual of multi-head self-attention within each segment."""
        normalized = self._apply_layer_norm(f"{layer}.self_attn_layer_norm", hidden)
        queries, keys, values = (
            self._apply_linear(f"{layer}.self_attn.{name}_proj", normalized)
            .reshape(len(hidden), self.head_count, -1)
            .swapaxes(0, 1)
            for name in "qkv"
        )
        queries *= queries.shape[2] ** -0.5
        context = np.empty_like(values)
        for segment in segments:
            logits = queries[:, segment] @ keys[:, segment].mT
            logits -= logits.max(axis=2, keepdims=True)
            # The clamp avoids subnormal numbers, which are slow.
            attention = np.exp(np.maximum(logits, -40, out=logits), out=logits)
            context[:, segment] = attention @ values[:, segment] / attention.sum(axis=2, keepdims=True)
        return self._apply_linear(f"{layer}.self_attn.out_proj", context.swapaxes(0, 1).reshape(hidden.shape))

    def _apply_feed_forward(self, layer: str, hidden: Array) -> Array:
        """Return the residual of the two-layer perceptron."""
        normalized = self._apply_layer_norm(f"{layer}.final_layer_norm", hidden)
        return self._apply_linear(f"{layer}.fc2", _apply_gelu(self._apply_linear(f"{layer}.fc1", normalized)))

    def _apply_linear(self, name: str, inputs: Array) -> Array:
        """Multiply by a weight matrix and add its bias, if it has one."""
        weight = self.weights[f"{name}.weight"]
        outputs = inputs @ weight.reshape(len(weight), -1).T
        if (bias := self.weights.get(f"{name}.bias")) is not None:
            outputs += bias
        return outputs

    def _apply_layer_norm(self, name: str, inputs: Array) -> Array:
        """Standardise each frame, then scale and shift each dimension."""
        outputs = inputs - inputs.mean(axis=1, keepdims=True)
        outputs /= np.sqrt(np.vecdot(outputs, outputs)[:, None] / outputs.shape[1] + _LAYER_NORM_EPSILON)
        outputs *= self.weights[f"{name}.weight"]
        outputs += self.weights[f"{name}.bias"]
        return outputs


@jit_kernel
def _apply_gelu(values: Array) -> Array:
    """Apply GELU in place. erfc is Abramowitz and Stegun's 7.1.28, which vectorises, unlike libm's."""
    flat = values.reshape(-1)
    for index in range(len(flat)):
        magnitude = min(abs(flat[index]), np.float32(8))
        argument, polynomial = magnitude * np.float32(0.5**0.5), np.float32(0)
        for coefficient in _ERF_COEFFICIENTS:
            polynomial = polynomial * argument + coefficient
        for _ in range(4):
            polynomial *= polynomial
        flat[index] = max(flat[index], np.float32(0)) - np.float32(0.5) * magnitude / polynomial
    return values
