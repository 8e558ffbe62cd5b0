"""Embed the phrases that ship: python scripts/embed-phrases.py

Run it after a change to `hoipipe/data/verbs/`. It takes four minutes.
"""

import numpy as np

from hoipipe.data.benchmarks import hico_vocabulary, vcoco_vocabulary
from hoipipe.data.files import checksum, write_whole
from hoipipe.models.networks.siglip import TextTower
from hoipipe.models.perception.weights import snapshot, tokenizer_beside
from hoipipe.models.phrases import EmbeddedVocabulary
from hoipipe.settings.networks import SIGLIP
from hoipipe.stages.phrases import PHRASES_FILE, ShippedPhrases

folder = snapshot(SIGLIP, "text.model", "a folder", download=True)
tokenizer_beside(folder, SIGLIP)
tower = TextTower(str(folder))
embeddings = {}


def embed(phrases):
    for phrase in phrases:
        if phrase not in embeddings:
            embeddings[phrase] = tower.embed(phrase)
    return np.stack([embeddings[phrase] for phrase in phrases])


for vocabulary in (vcoco_vocabulary(), hico_vocabulary()):
    EmbeddedVocabulary.of(embed, vocabulary, vocabulary.declared)
shipped = ShippedPhrases([checksum(folder / "model.safetensors")], embeddings)
write_whole(PHRASES_FILE, shipped.serialised())
