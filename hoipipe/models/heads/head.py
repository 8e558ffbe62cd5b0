"""`Head`, the base class of networks that score pairs, and the classes that say how one is trained."""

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
from hoipipe.settings.plugin_settings import ConfiguredPlugin

MEASURED_SIZES = (300, 4000, 36_000)  # images


@dataclass(frozen=True)
class AutomaticEpochs:
    """A head's default epochs: `on_few` images (300), `on_some` (4,000) and `on_many` (36,000)."""

    on_few: float
    on_some: float
    on_many: float

    def on(self, images: int) -> float:
        """Return the epochs for this many images: interpolated on a log scale, constant outside."""
        return float(np.interp(np.log(images), np.log(MEASURED_SIZES), astuple(self)))


@dataclass(frozen=True)
class Phase:
    """A part of training, with its plugin length, learning rate and batch size."""

    name: str
    epochs: float = 1  # its share of all the epochs
    rate: float = 1  # a factor on the learning rate
    batch: int = 1  # a factor on the batch size


class Curriculum:
    """The phases in which a head is trained, and the hooks that training calls.

    The base class has a single phase, and its hooks do nothing. A head that needs more has a subclass.
    """

    def phases(self) -> list[Phase]:
        """Return the phases, in order."""
        return [Phase("training")]

    def begin(self, phase: str) -> None:
        """Prepare for a phase, as it starts or resumes."""

    def augment(self, example: Example, image: int, random: np.random.Generator) -> Example:
        """Return the example to train on in place of `example`, the corpus's image number `image`."""
        return example

    def findings(self) -> dict[str, Any]:
        """Return measurements of the trained head, to be stored with it."""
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
    # The sub-modules that are loaded from a starting model only if it had the same main backbone, and
    # those loaded only if it had the same further backbones. None stands for every sub-module.
    by_backbone: ClassVar[tuple[str, ...] | None] = None
    by_more_backbones: ClassVar[tuple[str, ...] | None] = None
    # A candidate that scores less is left out of the scores.
    least_score: ClassVar[float] = 0
    stored_in_half: ClassVar[bool] = False  # whether the model file stores the weights in float16
    # The buffers that describe the vocabulary. They are never loaded from a starting model.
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
        """Return the batch's standardised maps and crops in one feature set. Call it once per batch."""
        standardisers = self.standardisers
        if name not in standardisers:
            raise HoipipeError(
                f"{type(self).__name__} asks for the feature set {name!r}, but has "
                f"{listing(map(repr, standardisers)) or 'none'}. A head gets those that its settings' "
                "`needs` names, if they have a backbone."
            )
        return standardisers[name](batch)

    def logits(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Run `forward`, check the shapes, and return the action and interactiveness (or None) logits."""
        output = self(batch)
        is_pair = isinstance(output, tuple | list) and len(output) == 2
        actions, interactiveness = output if is_pair else (output, None)
        self.require_shape("forward", "the actions' logits", actions, batch.allowed.shape)
        if interactiveness is not None:
            self.require_shape("forward", "interactiveness", interactiveness, batch.alone.shape)
        return actions, interactiveness

    def require_shape(self, method: str, what: str, values: object, shape: Sequence[int]) -> None:
        """Raise unless `values`, which `method` returned, is a tensor of `shape`: (), (P,) or (P, A)."""
        if isinstance(values, Tensor) and values.shape == tuple(shape):
            return
        given = tuple(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
        expected = ("of one number", "(pairs,)", "(pairs, actions)")[len(shape)]
        raise HoipipeError(
            f"{type(self).__name__}.{method} must give {what} as a tensor {expected}, "
            f"here {tuple(shape)}, not {given}"
        )

    def score(self, batch: Batch) -> dict[str, Tensor]:
        """Return probabilities by name: `interactiveness` (P,), and each of `settings.streams` (P, A)."""
        actions, interactiveness = self.logits(batch)
        if interactiveness is None:
            interactiveness = actions.new_full(batch.alone.shape, torch.inf)
        return {"verb_score": actions.sigmoid(), "interactiveness": interactiveness.sigmoid()}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted losses by name, each a scalar. Training minimises their sum.

        The default is the mean cross-entropy of the allowed actions, and a tenth of that of
        interactiveness.
        """
        return self.cross_entropies(batch, interactiveness_weight=0.1)

    def cross_entropies(self, batch: Batch, interactiveness_weight: float) -> dict[str, Tensor]:
        """Return the allowed actions' mean cross-entropy, and the weighted one of interactiveness."""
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
        """Return a mask (objects + 1,) of the categories to pair in scoring. "No object" is last."""
        return self.admitted.any(1)

    def prepare(self, batches: Iterable[Batch]) -> None:
        """Compute any constants from these training batches. A starting model is already loaded."""

    def curriculum(self, corpus: Corpus) -> Curriculum:
        """Return the curriculum by which this head is trained on `corpus`."""
        return Curriculum()

    def interacts(self, batch: Batch) -> Tensor:
        """Return each pair's interactiveness label (P,): 1 if it has an interactive action, else 0."""
        assert batch.labels is not None
        return (batch.labels & self.interactive).any(1).float()

    def object_categories(self, batch: Batch) -> Tensor:
        """Return the category (P,) of each pair's object. "No object" follows the last category."""
        return batch.category[batch.target].masked_fill(batch.alone, len(self.vocabulary.objects))


def build_head(
    settings: HeadSettings,
    vocabulary: Vocabulary,
    inputs: InputSizes,
    plugin: ConfiguredPlugin | None = None,
) -> Head:
    """Build the head that `settings` belong to, with new weights. `plugin` is a user's class, if any."""
    if not plugin:
        shipped: Head = resolve_name(settings.implementation)(settings, vocabulary, inputs)
        return shipped
    head: Head = plugin.instance(settings, vocabulary, inputs)
    name = plugin.code.name
    if "vocabulary" not in vars(head):
        raise HoipipeError(
            f"{name}.__init__ must call super().__init__(settings, vocabulary, inputs)"
        )
    if type(head).forward is Head.forward and type(head).score is Head.score:
        raise HoipipeError(f"{name} must implement forward")
    return head
