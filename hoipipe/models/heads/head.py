"""What every head offers to training and scoring."""

from pkgutil import resolve_name
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.heads.appearance import Appearance, Standardiser
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.curriculum import Curriculum
from hoipipe.models.heads.inputs import Corpus, FeatureSizes, InputSizes
from hoipipe.settings.head_settings import MAIN_FEATURES, HeadSettings


class Head(nn.Module):
    """A network that scores every action (A) of every pair (P) in a `Batch`.

    A subclass sets `epoch_scale` and `by_vocabulary`, and implements `losses` and `forward`, which
    gives the logits of the actions (P, A) and of interactiveness (P,). Its settings say what it needs.
    """

    epoch_scale: ClassVar[float]  # the default schedule has epoch_scale · images^-0.3 epochs
    # Whether a pair's score depends on other pairs. Such a head gets whole images, each instance once.
    sees_rivals: ClassVar[bool] = False
    # The sub-modules that a starting model can give only if it had the same...
    by_vocabulary: ClassVar[tuple[str, ...]]  # actions and categories
    by_backbone: ClassVar[tuple[str, ...]] = ()  # main backbone
    by_more_backbones: ClassVar[tuple[str, ...]] = ()  # further backbones
    admitted: Tensor  # (objects + 1, A): the combinations that are scored; "no object" is last
    interactive: Tensor  # (A,): the actions that make a pair an interacting one

    def __init__(self, settings: Any, vocabulary: Vocabulary, inputs: InputSizes) -> None:
        super().__init__()
        self.settings = settings
        self.vocabulary = vocabulary
        self.inputs = inputs
        self.appearance = Standardiser(FeatureSizes(MAIN_FEATURES, inputs.channels, inputs.summary))
        self.more_appearance = nn.ModuleList(map(Standardiser, inputs.more_features))
        self.register_buffer("admitted", torch.tensor(vocabulary.declared))
        self.register_buffer("interactive", torch.tensor(vocabulary.interactive), persistent=False)

    @property
    def standardisers(self) -> dict[str, Standardiser]:
        """The standardiser of each feature set that the head has, by the set's name."""
        modules = (self.appearance, *self.more_appearance)
        return {
            module.sizes.name: module
            for module in modules
            if isinstance(module, Standardiser) and module.sizes.channels
        }

    def features(self, batch: Batch, name: str = MAIN_FEATURES) -> Appearance:
        """The batch's standardised maps and crops in one feature set. Call it once per batch."""
        standardisers = self.standardisers
        if name not in standardisers:
            raise HoipipeError(
                f"{type(self).__name__} asks for the feature set {name!r}, but has "
                f"{listing(map(repr, standardisers)) or 'none'}. A head gets those that its settings' "
                "`needs` names, if they have a backbone."
            )
        return standardisers[name](batch)

    def score(self, batch: Batch) -> dict[str, Tensor]:
        """Probabilities by name: `interactiveness` (P,), and each of its settings' `streams` (P, A)."""
        actions, interactiveness = self(batch)
        return {"verb_score": actions.sigmoid(), "interactiveness": interactiveness.sigmoid()}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted losses by name, each a scalar. Training minimises their sum."""
        raise NotImplementedError

    def curriculum(self, corpus: Corpus) -> Curriculum:
        """How this head is trained on these images."""
        return Curriculum()

    def interacts(self, batch: Batch) -> Tensor:
        """Each pair's interactiveness label (P,): 1 if it has an interactive action, and else 0."""
        assert batch.labels is not None
        return (batch.labels & self.interactive).any(1).float()

    def object_categories(self, batch: Batch) -> Tensor:
        """The category (P,) of each pair's object, where "no object" comes after the last one."""
        return batch.category[batch.target].masked_fill(batch.alone, len(self.vocabulary.objects))


def build_head(settings: HeadSettings, vocabulary: Vocabulary, inputs: InputSizes) -> Head:
    """The head that these settings belong to, with new weights."""
    head: Head = resolve_name(settings.implementation)(settings, vocabulary, inputs)
    return head
