import pytest

from array_asr import Corpus
from tests.factories import write_corpus


@pytest.fixture(scope="session")
def array_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("array")
    return Corpus.load(
        write_corpus(directory, words=("aia", "sou", "oi"), speakers=("ana", "ben"), channels=3)
    )


@pytest.fixture(scope="session")
def mono_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mono")
    return Corpus.load(write_corpus(directory, words=("aia", "sou", "oi"), takes_per_word=3, channels=1))
