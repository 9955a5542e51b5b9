"""Triphone HMMs with states tied by phonetic decision trees (Hasegawa-Johnson et al., section 3)."""

from collections.abc import Sequence

import numpy as np

from array_asr.hmm.estimation import sum_by_label
from array_asr.hmm.topology import SILENCE_INDEX
from array_asr.hmm.tying import build_decision_trees
from array_asr.recognizers.phone_hmm import PhoneHmm
from array_asr.recognizers.protocol import Example

# The minimum frames per side and log-likelihood gain of a split, counting one stream per take.
_MIN_LEAF_FRAME_COUNT = 100
_MIN_SPLIT_GAIN = 200


class TriphoneHmm(PhoneHmm):
    """Phone models whose states depend on the adjacent phones."""

    context_weight = 0.4

    def _update_phone_inventory(self, examples: Sequence[Example]) -> None:
        """If `plain`, untie the monophones, accumulate their moments, and tie them by decision trees."""
        if not self.options.plain:
            super()._update_phone_inventory(examples)
            return
        triphones, rows = self._untie_states(examples)
        features, paths = self.realign_examples(examples)
        frames, path = self.gaussians.rotate_features(np.concatenate(features)), np.concatenate(paths)
        sums = np.stack([sum_by_label(path, frames**power, len(rows)) for power in range(3)], axis=1)
        # The streams of a take contain the same speech, so together they have the weight of one.
        sums *= len({example.take for example in examples}) / len(examples)
        triphone_sums = np.split(sums[SILENCE_INDEX + 1 :], len(triphones))
        moments = {key: value for key, value in zip(triphones, triphone_sums, strict=True) if value.any()}
        self.tying = build_decision_trees(
            moments, SILENCE_INDEX + 1, min_frame_count=_MIN_LEAF_FRAME_COUNT, min_gain=_MIN_SPLIT_GAIN
        )
        tied_rows = self._collect_emission_indices(triphones)
        self.estimate_parameters(features, [tied_rows[path] for path in paths], tied_rows.max() + 1)
        self.run_viterbi_training(examples, 2)
