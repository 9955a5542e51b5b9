import numpy as np
import pytest
from huggingface_hub import constants

from array_asr import ArrayRecognizer
from array_asr.encoders.checkpoint import EncoderUnavailableError, load_encoder
from tests.checkpoints import configure_hub, write_hub_cache, write_random_checkpoint
from tests.factories import make_training_set

USER_HUB_CACHE, IS_USER_OFFLINE = constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE


def pytest_addoption(parser):
    parser.addoption(
        "--require-pretrained", action="store_true", help="fail the tests marked pretrained without weights"
    )


@pytest.fixture(scope="session", autouse=True)
def isolate_hub(tmp_path_factory):
    """Make the hub offline and its cache empty, so that default training falls back to word-hmm."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        configure_hub(monkeypatch, tmp_path_factory.mktemp("empty-hub-cache"))
        yield


@pytest.fixture(autouse=True)
def provide_pretrained_weights(request):
    """Give a test marked `pretrained` the user's hub settings, and skip it without the default encoder."""
    if request.node.get_closest_marker("pretrained"):
        configure_hub(request.getfixturevalue("monkeypatch"), USER_HUB_CACHE, offline=IS_USER_OFFLINE)
        try:
            load_encoder()
        except EncoderUnavailableError as error:
            if request.config.getoption("--require-pretrained"):
                raise
            pytest.skip(str(error))


@pytest.fixture(scope="session")
def checkpoint_directory(tmp_path_factory):
    """A small checkpoint with random weights, for the parameter `encoder`."""
    directory = tmp_path_factory.mktemp("checkpoint")
    write_random_checkpoint(directory)
    return directory


@pytest.fixture
def cached_default_encoder(tmp_path_factory, monkeypatch):
    """Make the default encoder a small cached checkpoint with random weights."""
    cache_directory = tmp_path_factory.mktemp("hub-cache")
    write_hub_cache(cache_directory)
    configure_hub(monkeypatch, cache_directory)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def takes():
    """Two seven-channel takes of each factory word, and their labels."""
    return make_training_set(np.random.default_rng(100))


@pytest.fixture(scope="session")
def trained(takes):
    """A fitted word-hmm estimator. Tests must not modify it."""
    return ArrayRecognizer("word-hmm").fit(*takes)
