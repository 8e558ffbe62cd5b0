"""A protocol per benchmark: how its predictions are matched, and which means are reported."""

from hoipipe.data.benchmarks import CUSTOM, HICODET, VCOCO
from hoipipe.data.split import Split
from hoipipe.metrics.protocols.pair_protocols import HicoDetProtocol, PairProtocol
from hoipipe.metrics.protocols.protocol import Protocol
from hoipipe.metrics.protocols.role_protocol import VCocoProtocol

PROTOCOLS: dict[str, type[Protocol]] = {
    VCOCO.name: VCocoProtocol,
    HICODET.name: HicoDetProtocol,
    CUSTOM.name: PairProtocol,
}


def protocol_for(split: Split, training: Split | None = None, zero_shot: str = "none") -> Protocol:
    """Return the protocol that scores predictions on `split`. `Protocol` explains the arguments."""
    return PROTOCOLS[split.benchmark.name](split, training, zero_shot)
