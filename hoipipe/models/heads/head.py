"""What every head offers to training and scoring."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hoipipe.data.vocabulary import Vocabulary
from hoipipe.errors import HoipipeError, listing
from hoipipe.models.heads.appearance import Appearance, Standardiser
from hoipipe.models.heads.batch import Batch
from hoipipe.models.heads.inputs import Corpus, Example, FeatureSizes, InputSizes
from hoipipe.models.heads.layers import masked_mean
from hoipipe.settings.head_settings import MAIN_FEATURES, HeadSettings
from hoipipe.settings.own_parts import OwnPart

MEASURED_SIZES = (300, 4000, 36_000)  # images


@dataclass(frozen=True)
class AutomaticEpochs:
    """The epochs that a head needs `on_few` images (300), `on_some` (4,000) and `on_many` (36,000)."""

    on_few: float
    on_some: float
    on_many: float

    def on(self, images: int) -> float:
        """The epochs for any number of images: between those sizes on a log scale, and level beyond."""
        return float(np.interp(np.log(images), np.log(MEASURED_SIZES), astuple(self)))


@dataclass(frozen=True)
class Phase:
    """A part of training, with its own length, learning rate and batch size."""

    name: str
    epochs: float = 1  # its share of all the epochs
    rate: float = 1  # a factor on the learning rate
    batch: int = 1  # a factor on the batch size


class Curriculum:
    """How a head is trained: its phases, and the hooks that training calls.

    This one has a single phase, and its hooks do nothing. A head that needs more has a subclass.
    """

    def phases(self) -> list[Phase]:
        """The phases, in order."""
        return [Phase("training")]

    def begin(self, phase: str) -> None:
        """Prepare for a phase, as it starts or resumes."""

    def augment(self, example: Example, image: int, random: np.random.Generator) -> Example:
        """A training example as the head is to see it. `image` is its position in the corpus."""
        return example

    def findings(self) -> dict[str, Any]:
        """Measurements of the trained head, to be stored with it."""
        return {}


class Head(nn.Module):
    """A network that scores every action (A) of every pair (P) in a `Batch`.

    A subclass implements `forward`. It gives the logits of the actions (P, A), or those and the logits of
    interactiveness (P,). The subclass may also override `losses`, and have `Settings` of its own.
    """

    role = "Head"
    Settings: ClassVar[type[HeadSettings]] = HeadSettings
    schedule: ClassVar[AutomaticEpochs] = AutomaticEpochs(on_few=20, on_some=12, on_many=12)
    # Whether a pair's score depends on other pairs. Such a head gets whole images, each instance once.
    sees_rivals: ClassVar[bool] = False
    # The sub-modules that a starting model can give only if it had the same main backbone, and the same
    # further ones. None stands for all of them.
    by_backbone: ClassVar[tuple[str, ...] | None] = None
    by_more_backbones: ClassVar[tuple[str, ...] | None] = None
    # A candidate that scores less is left out of the scores.
    least_score: ClassVar[float] = 0
    stored_in_half: ClassVar[bool] = False  # whether its file has its weights in float16
    # The buffers that describe its vocabulary, which no starting model gives.
    by_vocabulary: ClassVar[tuple[str, ...]] = ("admitted",)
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

    def logits(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """What `forward` gives, checked: the actions' logits, and those of interactiveness if any."""
        output = self(batch)
        is_pair = isinstance(output, tuple | list) and len(output) == 2
        actions, interactiveness = output if is_pair else (output, None)
        self.require_shape("forward", "the actions' logits", actions, batch.allowed.shape)
        if interactiveness is not None:
            self.require_shape("forward", "interactiveness", interactiveness, batch.alone.shape)
        return actions, interactiveness

    def require_shape(self, method: str, what: str, values: object, shape: Sequence[int]) -> None:
        """Refuse a method's result that is no tensor of this shape: (), (P,) or (P, A)."""
        if isinstance(values, Tensor) and values.shape == tuple(shape):
            return
        given = tuple(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
        expected = ("of one number", "(pairs,)", "(pairs, actions)")[len(shape)]
        raise HoipipeError(
            f"{type(self).__name__}.{method} must give {what} as a tensor {expected}, "
            f"here {tuple(shape)}, not {given}"
        )

    def score(self, batch: Batch) -> dict[str, Tensor]:
        """Probabilities by name: `interactiveness` (P,), and each of its settings' `streams` (P, A)."""
        actions, interactiveness = self.logits(batch)
        if interactiveness is None:
            interactiveness = actions.new_full(batch.alone.shape, torch.inf)
        return {"verb_score": actions.sigmoid(), "interactiveness": interactiveness.sigmoid()}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted losses by name, each a scalar. Training minimises their sum.

        These are the mean cross-entropy of the allowed actions, and a tenth of that of interactiveness.
        """
        return self.cross_entropies(batch, interactiveness_weight=0.1)

    def cross_entropies(self, batch: Batch, interactiveness_weight: float) -> dict[str, Tensor]:
        """The mean cross-entropy of the allowed actions, and that of interactiveness times a weight."""
        assert batch.labels is not None
        actions, interactiveness = self.logits(batch)
        cross_entropy = functional.binary_cross_entropy_with_logits
        action_losses = cross_entropy(actions, batch.labels.float(), reduction="none")
        losses = {"action": masked_mean(action_losses, batch.allowed)}
        if interactiveness is not None:
            loss = cross_entropy(interactiveness, self.interacts(batch))
            losses["interactiveness"] = interactiveness_weight * loss
        return losses

    def paired(self) -> Tensor:
        """The categories (objects + 1,) whose pairs it is given in scoring. "No object" is last."""
        return self.admitted.any(1)

    def prepare(self, batches: Iterable[Batch]) -> None:
        """Take any constants from these training batches, after a starting model has been loaded."""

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


def build_head(
    settings: HeadSettings, vocabulary: Vocabulary, inputs: InputSizes, own: OwnPart | None = None
) -> Head:
    """The head that these settings belong to, with new weights. `own` is its class, if a user's."""
    if not own:
        shipped: Head = resolve_name(settings.implementation)(settings, vocabulary, inputs)
        return shipped
    head: Head = own.instance(settings, vocabulary, inputs)
    name = own.plugin.name
    if "vocabulary" not in vars(head):
        raise HoipipeError(
            f"{name}.__init__ must call super().__init__(settings, vocabulary, inputs)"
        )
    if type(head).forward is Head.forward and type(head).score is Head.score:
        raise HoipipeError(f"{name} must implement forward")
    return head
