import numpy as np
import pytest
from scipy.special import erf, softmax

from array_asr.encoders import checkpoint
from array_asr.encoders.checkpoint import EncoderUnavailableError, load_encoder
from array_asr.encoders.whisper import WhisperEncoder
from tests.checkpoints import BAND_COUNT, HEAD_COUNT, POSITION_COUNT, WIDTH, write_random_checkpoint


def encode_literally(tensors, log_mel, output_layers):
    """Whisper's encoder in float64, one frame and one head at a time."""

    def apply_gelu(values):
        return values * (1 + erf(values / np.sqrt(2))) / 2

    def apply_linear(name, frames):
        weight, bias = tensors[f"{name}.weight"], tensors.get(f"{name}.bias", 0)
        return np.array([weight @ frame + bias for frame in frames])

    def apply_layer_norm(name, frames):
        standardized = np.array([(frame - frame.mean()) / np.sqrt(frame.var() + 1e-5) for frame in frames])
        return standardized * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def apply_convolution(name, frames, stride):
        padded = np.pad(frames, ((1, 1), (0, 0)))
        outputs = [
            sum(tensors[f"{name}.weight"][:, :, tap] @ padded[start + tap] for tap in range(3))
            for start in range(0, len(frames), stride)
        ]
        return apply_gelu(np.array(outputs) + tensors[f"{name}.bias"])

    hidden = apply_convolution("conv2", apply_convolution("conv1", log_mel.astype(float), 1), 2)
    hidden, outputs = hidden + tensors["embed_positions.weight"][: len(hidden)], []
    for layer in (f"layers.{index}" for index in range(max(output_layers))):
        normalized = apply_layer_norm(f"{layer}.self_attn_layer_norm", hidden)
        queries, keys, values = (
            np.hsplit(apply_linear(f"{layer}.self_attn.{name}_proj", normalized), HEAD_COUNT)
            for name in "qkv"
        )
        heads = [
            [softmax(head_keys @ query / np.sqrt(len(query))) @ head_values for query in head_queries]
            for head_queries, head_keys, head_values in zip(queries, keys, values, strict=True)
        ]
        hidden = hidden + apply_linear(f"{layer}.self_attn.out_proj", np.hstack(heads))
        expanded = apply_linear(f"{layer}.fc1", apply_layer_norm(f"{layer}.final_layer_norm", hidden))
        hidden = hidden + apply_linear(f"{layer}.fc2", apply_gelu(expanded))
        outputs.append(hidden)
    return np.hstack([outputs[layer - 1] for layer in output_layers])


@pytest.fixture
def tensors(tmp_path):
    return write_random_checkpoint(tmp_path)


@pytest.mark.parametrize("output_layers", [(1,), (2, 3), (2, 4)])
def test_each_item_of_a_batch_matches_the_literal_implementation(tmp_path, tensors, rng, output_layers):
    log_mels = [rng.normal(0, 3, (length, BAND_COUNT)).astype(np.float32) for length in (1, 24, 17)]
    encoded = load_encoder(tmp_path, output_layers).encode(log_mels)
    for log_mel, embeddings in zip(log_mels, encoded, strict=True):
        assert embeddings.dtype == np.float32
        np.testing.assert_allclose(embeddings, encode_literally(tensors, log_mel, output_layers), atol=1e-4)


def test_input_may_exceed_the_positional_embeddings(tmp_path, tensors):
    (embeddings,) = load_encoder(tmp_path).encode(
        [np.ones((2 * POSITION_COUNT + 10, BAND_COUNT), np.float32)]
    )
    assert embeddings.shape == (POSITION_COUNT + 5, 2 * WIDTH)


def test_state_is_lossless_and_holds_only_the_layers_in_use(tmp_path, tensors, rng):
    encoder = load_encoder(str(tmp_path), (1, 2))
    state = encoder.state()
    assert set(state["weights"]) == {
        name for name in tensors if not name.startswith(("layers.2", "layers.3"))
    }
    assert {tensor.dtype.name for tensor in state["weights"].values()} == {"float16"}
    log_mels = [rng.normal(size=(20, BAND_COUNT))]
    np.testing.assert_array_equal(WhisperEncoder.from_state(state).encode(log_mels), encoder.encode(log_mels))


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("config.json", '{"model_type": "bert"}', "model_type must be 'whisper', got 'bert'"),
        ("config.json", '{"model_type": "whisper"}', "no entry 'encoder_attention_heads'"),
        ("config.json", "[", "cannot be loaded"),
        ("model.safetensors", "truncated", "cannot be loaded"),
    ],
)
def test_invalid_checkpoint_raises(tmp_path, tensors, file_name, content, message):
    (tmp_path / file_name).write_text(content, encoding="utf-8")
    with pytest.raises(EncoderUnavailableError, match=message):
        load_encoder(tmp_path)


def test_missing_directory_raises(tmp_path):
    with pytest.raises(EncoderUnavailableError, match="neither an existing directory"):
        load_encoder(str(tmp_path / "missing"))


def test_missing_layer_raises(tmp_path, tensors):
    with pytest.raises(EncoderUnavailableError, match=r"no entry 'layers\.4"):
        load_encoder(tmp_path, (5,))


@pytest.mark.parametrize("is_cached", [True, False])
def test_hub_is_contacted_only_for_uncached_files(tmp_path, tensors, monkeypatch, is_cached):
    downloads = []

    def download_file(name, file_name, local_files_only=False):
        if not local_files_only:
            downloads.append((name, file_name))
        elif not is_cached:
            raise FileNotFoundError(file_name)
        return tmp_path / file_name

    monkeypatch.setattr(checkpoint, "hf_hub_download", download_file)
    monkeypatch.setattr(checkpoint, "get_hf_file_metadata", lambda url, timeout: timeouts.append(timeout))
    monkeypatch.setattr(checkpoint.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    timeouts = []
    assert load_encoder("owner/model").dimension_count == 2 * WIDTH
    assert timeouts == ([] if is_cached else [300, 300])
    expected = [] if is_cached else [("owner/model", "config.json"), ("owner/model", "model.safetensors")]
    assert downloads == expected


def test_failed_download_names_the_encoder_and_the_cause(monkeypatch):
    def download_file(name, file_name, local_files_only=False):
        raise FileNotFoundError(file_name) if local_files_only else RuntimeError("no route\ndetails")

    monkeypatch.setattr(checkpoint, "hf_hub_download", download_file)
    monkeypatch.setattr(checkpoint, "get_hf_file_metadata", lambda url, timeout: None)
    with pytest.raises(EncoderUnavailableError, match=r"encoder owner/model: .* failed: no route\)$"):
        load_encoder("owner/model")
