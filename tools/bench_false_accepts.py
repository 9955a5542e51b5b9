"""Count the words that an English digit model accepts in English sentences without digits.

Each selected speaker of DATA/speakers enrols two takes of the digits in the scene `desk`. The
sentences of the reporting speakers of DATA/sentences then follow each other with pauses of 1.4 to 3.2 s, so
each is a separate utterance, and none becomes background as a television would.
"""

import argparse
from itertools import batched
from pathlib import Path

import numpy as np
from calibration import stream_trials
from fit_confidence import REPORTING_TALKER_COUNT

from array_asr.live.listening import listen

SENTENCES_PER_STREAM = 50


def main() -> None:
    """Parse the command line and print the counts of each speaker's model."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--channel-count", type=int, default=7, choices=range(1, 8))
    parser.add_argument("--speakers", nargs="+", help="default: the first four")
    parser.add_argument("--any-speaker", action="store_true")
    arguments = parser.parse_args()
    data_directory, rng = arguments.data_directory, np.random.default_rng(0)
    sentences = [
        stream_trials.Item(path, "sentence") for path in stream_trials.list_sentences(data_directory, 1)
    ]
    speakers = sorted(path.name for path in data_directory.glob("speakers/*/"))
    for speaker in arguments.speakers or speakers[:REPORTING_TALKER_COUNT]:
        session = stream_trials.Session(speaker, "desk", arguments.channel_count)
        takes = stream_trials.list_takes(data_directory, session.talker)
        estimator = stream_trials.train_estimator(data_directory, session, takes, rng)
        if arguments.any_speaker:
            estimator.set_params(any_speaker=True)
        words, duration = [], 0.0
        for items in batched(sentences, SENTENCES_PER_STREAM, strict=False):
            recording, _ = stream_trials.render_items(data_directory, session, list(items), rng)
            words += [result.word for result in listen(estimator, recording) if result.word]
            duration += recording.duration
        print(
            f"{session.talker}: {len(sentences)} sentences in {duration / 60:.1f} minutes, accepted {words}",
            flush=True,
        )


if __name__ == "__main__":
    main()
