"""Measure formant errors against the values of Hillenbrand, Getty, Clark and Wheeler (1995).

    python tools/bench_formants.py MANIFEST

The manifest has the columns path, word, speaker, group, steady_time, f1 and f2. The analysis receives only
the audio and steady_time. The settings were tuned on the speakers with an even index in sorted order.
"""

import sys
from dataclasses import replace

import numpy as np

from array_asr.analysis.vowels import analyze_vowels
from array_asr.corpus.corpus import Corpus
from array_asr.io.relative_names import RelativeNames


def main(manifest: str) -> None:
    """Print the errors of each LPC setting on each subset of speakers."""
    corpus = Corpus.load(manifest)
    unannotated = [
        replace(take, group="", extra={"steady_time": take.extra["steady_time"]}) for take in corpus
    ]
    reference = np.array([[take.extra[name] or "nan" for name in ("f1", "f2")] for take in corpus], float)
    names = RelativeNames([take.path for take in corpus], set(corpus.words))
    paths = [names.get_name(take.path) for take in corpus]
    is_tuning_set = np.array([take.speaker in corpus.speakers[::2] for take in corpus])
    groups = np.array([take.group for take in corpus])
    subsets = {
        "all": np.ones_like(is_tuning_set),
        "tuning talkers": is_tuning_set,
        "other talkers": ~is_tuning_set,
    }
    subsets |= {group: groups == group for group in np.unique(groups)}
    print("settings | talkers | tokens | median F1 % | median F2 % | gross % | flagged | gross and flagged")
    for name, order in {"default": None, "order 12": 12}.items():
        rows = {row["path"]: row for row in analyze_vowels(Corpus(unannotated), order=order).tables["tokens"]}
        estimates = np.array(
            [[rows.get(path, {}).get(name) for name in ("f1", "f2")] for path in paths], float
        )
        flagged = np.array([bool(rows.get(path, {"flag": "missing"})["flag"]) for path in paths])
        # A missing estimate counts as an error; a missing reference value is not scored.
        errors = np.where(np.isnan(estimates), np.inf, 100 * np.abs(estimates / reference - 1))
        is_gross = (errors > 20).any(axis=1)
        for subset, mask in subsets.items():
            f1, f2 = np.nanmedian(errors[mask], axis=0)
            counts = f"{flagged[mask].sum()} | {(flagged & is_gross)[mask].sum()} of {is_gross[mask].sum()}"
            cells = f"{f1:.2f}", f"{f2:.2f}", f"{100 * is_gross[mask].mean():.1f}"
            print(name, subset, mask.sum(), *cells, counts, sep=" | ")


if __name__ == "__main__":
    main(sys.argv[1])
