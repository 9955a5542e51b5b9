"""The combiner registry."""

from array_asr.core.registry import load_class
lazy from array_asr.combiners.protocol import Combiner

COMBINERS = {
    "single": "single.Single",
    "best-channel": "best_channel.BestChannel",
    "vote": "vote.Vote",
    "fusion": "fusion.Fusion",
    "delay-and-sum": "delay_and_sum.DelayAndSum",
    "mvdr": "mvdr.Mvdr",
    "wpe-mvdr": "wpe_mvdr.WpeMvdr",
    "auto": "auto.Auto",
}


def create_combiner(name: str) -> Combiner:
    """Instantiate a registered combiner.

    Parameters
    ----------
    name : str
        A key of `COMBINERS`.

    Returns
    -------
    Combiner
    """
    return load_class(name, "combiner", COMBINERS)()
