"""Regenerate data_specs/cmudict from the CMU Pronouncing Dictionary (github.com/cmusphinx/cmudict).

    python tools/make_cmudict.py DIRECTORY

DIRECTORY contains its cmudict.dict and LICENSE.
"""

import gzip
import shutil
import sys
from pathlib import Path

from array_asr.corpus.lexicon import Lexicon
from array_asr.io.specs import SPECS_DIRECTORY


def main(source_directory: Path) -> None:
    """Write the compressed dictionary and copy its licence."""
    entries = Lexicon.load(source_directory / "cmudict.dict").entries
    lines = sorted("\t".join([word, *map(" ".join, variants)]) for word, variants in entries.items())
    (SPECS_DIRECTORY / "cmudict" / "cmudict.txt.gz").write_bytes(
        gzip.compress("\n".join(lines).encode(), mtime=0)
    )
    shutil.copyfile(source_directory / "LICENSE", SPECS_DIRECTORY / "cmudict" / "LICENSE")
    print(f"{len(lines)} words")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
