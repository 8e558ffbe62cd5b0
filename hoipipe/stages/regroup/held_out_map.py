"""A head's mAP on its held-out images, while it trains.

It is regrouped by the built-in defaults. The figure is stored with the model, whose key holds no
`regroup.*` setting.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from hoipipe.data.split import ScoredTriplets, Split
from hoipipe.metrics.protocols import protocol_for
from hoipipe.metrics.ranking import mean_over
from hoipipe.models.regrouping import count_shares
from hoipipe.settings.stage_settings import RegroupSettings
from hoipipe.stages.regroup.fitting import FittedRegrouping, unfitted
from hoipipe.stages.regroup.predictions_node import final_triplets

if TYPE_CHECKING:
    from hoipipe.models.heads.head import Head
    from hoipipe.stages.graph.cached_corpus import CachedCorpus

IMAGES_AT_ONCE = 16


def held_out_map(
    head: "Head", training: Split, held_out: "CachedCorpus", device: str
) -> Callable[[], float | None]:
    """A function that gives the headline score of the head as it then is; None with no label to find."""
    from hoipipe.models.heads.inputs import Example, candidate_pairs
    from hoipipe.stages.score.scoring import score_together

    protocol = protocol_for(training.take(held_out.rows))
    regrouping = FittedRegrouping(
        unfitted(RegroupSettings()), count_shares(training), head.vocabulary
    )

    def measure() -> float | None:
        if not len(protocol.split.triplets):
            return None
        masks = head.admitted.cpu().numpy(), head.paired().cpu().numpy()
        parts = []
        for start in range(0, len(held_out), IMAGES_AT_ONCE):
            images = range(start, min(start + IMAGES_AT_ONCE, len(held_out)))
            samples = (held_out.sample(image) for image in images)
            examples = [Example(own, candidate_pairs(own.instances, *masks)) for own in samples]
            records = score_together(head, examples, device)
            triplets = final_triplets(regrouping, records)
            parts.append(replace(triplets, image=triplets.image + start))
        predictions = ScoredTriplets.concatenate(parts)
        ranking = protocol.headline_ranking(protocol.match(predictions), predictions.score)
        return mean_over(ranking.average_precision(), protocol.headline_classes)

    return measure
