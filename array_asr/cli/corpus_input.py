"""Loading of the corpus that a command's arguments name."""

from pathlib import Path

from array_asr.cli.output import print_diagnostics
lazy from array_asr.corpus.corpus import Corpus


def load_corpus(*paths: Path, speakers: tuple[str, ...] | None) -> Corpus:
    """Load a corpus, and print its notes to standard error.

    Parameters
    ----------
    *paths : Path
        Audio files, manifests, directories or UA-Speech trees.
    speakers : tuple of str or None
        The speakers to include. None includes all.

    Returns
    -------
    Corpus
    """
    corpus = Corpus.load(*paths).of_speakers(speakers)
    print_diagnostics(*corpus.notes)
    return corpus
