"""Conversion of a corpus, or of recognition results, to another format."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.corpus import Corpus
from array_asr.corpus.kaldi import write_kaldi
from array_asr.corpus.lhotse import write_lhotse
from array_asr.corpus.manifest import MANIFEST_FILENAME, write_manifest
from array_asr.corpus.take import Take
from array_asr.corpus.textgrid_export import export_textgrids
from array_asr.io.overwrite_protection import OutputDirectory


class Conversion(NamedTuple):
    """The outcome of `convert_corpus`."""

    paths: list[Path]
    """The files that were written."""
    notes: list[str]


def convert_corpus(
    data: Corpus | str | os.PathLike[str], output: str | os.PathLike[str], *, to: str
) -> Conversion:
    """Write the labels of a corpus in another format. No audio is copied and no file is overwritten.

    Parameters
    ----------
    data : Corpus or path-like
        Anything that `Corpus.load` reads, including the CSV output of `recognize` and `listen`.
    output : path-like
        A directory, which must be new or empty for "kaldi" and "lhotse"; or a `.csv` or `.TextGrid` file.
    to : {"manifest", "kaldi", "lhotse", "textgrid"}

    Returns
    -------
    Conversion
        Its notes include those from loading `data`, if that is a path.
    """
    writers = {
        "manifest": _export_manifest,
        "kaldi": write_kaldi,
        "lhotse": write_lhotse,
        "textgrid": export_textgrids,
    }
    if to not in writers:
        raise ChoiceError(f"to must be one of {', '.join(writers)}, got {to!r}")
    corpus = data if isinstance(data, Corpus) else Corpus.load(data)
    notes = [] if corpus is data else list(corpus.notes)
    takes = [take for take in corpus if take.extra.get("status") != "error" or "best" not in take.extra]
    if len(takes) < len(corpus):
        notes.append(f"skipped {len(corpus) - len(takes)} row(s) whose status is error")
    if not takes:
        raise InputError("the data has no takes to convert, apart from any rows whose status is error")
    if takes[0].name in ("-", "device") and "status" in takes[0].extra:
        raise InputError(
            f"the results are from a live stream (path is {takes[0].name!r}); "
            "save the stream as an audio file, and put its path in that column"
        )
    output = Path(output)
    is_file = (to, output.suffix.lower()) in (("manifest", ".csv"), ("textgrid", ".textgrid"))
    with OutputDirectory(output.parent if is_file else output).lock():
        # A leftover file, such as `segments`, would be read as a part of the new data.
        if to in ("kaldi", "lhotse") and any(not path.name.startswith(".") for path in output.iterdir()):
            raise InputError(f"{output}: is not empty and will not be overwritten; choose a new directory")
        paths, writer_notes = writers[to](output, takes)
    return Conversion(paths, notes + writer_notes)


def _export_manifest(output: Path, takes: Sequence[Take]) -> tuple[list[Path], list[str]]:
    """Write a new manifest to a `.csv` file or into a directory."""
    path = output if output.suffix.lower() == ".csv" else output / MANIFEST_FILENAME
    OutputDirectory(path.parent).check_replaceable(path, hint="choose another output")
    write_manifest(path, [replace(take, path=Path(take.base_directory, take.path)) for take in takes])
    return [path], []
