"""The engine contract.

An engine is the middle of a model: it maps vectors to vectors. The framework owns the embeddings, the output head, the
loss and the search, so that they are the same for every engine.

Shapes: B batch size, S source length, T target length, D width. In every mask, True means real and False padding.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

from torch import Tensor, nn

from seqbench.options import Options
from seqbench.task import Shape
from seqbench.torch_internals import get_tree_leaves, map_tree_leaves

State = Any
"""A decoder state: nested tuples, named tuples, lists or dicts of batch-first tensors and `StateObject`s."""

ObjectiveName = Literal["next-token", "masked-tokens", "span-corruption"]


@dataclass(frozen=True)
class Setup:
    """The hyperparameters that the framework sets for an engine."""

    width: int
    """Hidden size D, solved so that the parameter count matches `budget.parameters`."""
    shape: Shape
    max_length: int
    """Upper bound on the source length plus the target length."""
    dropout: float = 0.0


class StateObject(ABC):
    """A part of a decoder state that manages its own storage. `Seq2Seq.reorder` and `state_bytes` delegate to it."""

    @abstractmethod
    def select_rows(self, rows: Tensor) -> Self:
        """Return the batch rows with the indices `rows`, which may repeat or omit rows."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The size in bytes."""


class Encoded(NamedTuple):
    """The result of `Seq2Seq.encode`."""

    features: Tensor  # [B, S, D], used for N-to-N
    summary: Tensor  # [B, D], used for N-to-1
    state: State = None  # the initial decoder state, used for N-to-M


class Seq2Seq(nn.Module):
    """Subclass this, build only what `setup.shape` needs, and return the class from the `seqbench_engines` hook.

    Inputs have unit RMS and no positional encoding, and are right-padded. The framework normalizes the outputs.

    Args:
        config: An instance of the class's `Config`.
        setup: The width, task shape, maximum length and dropout rate to build for.
    """

    name: ClassVar[str]
    year: ClassVar[int]
    place: ClassVar[int] = 0
    """Sort key among the engines of the same `year`."""
    idea: ClassVar[str]
    """A one-line description that a student can follow."""
    paper: ClassVar[str] = ""
    shapes: ClassVar[frozenset[Shape]] = frozenset(Shape)
    lr: ClassVar[float] = 4e-3
    """The peak learning rate when none is given or tuned."""
    objective: ClassVar[ObjectiveName | None] = None
    """The default pretraining objective. None derives it from `shapes`."""
    argument: ClassVar[str | None] = None
    """The option that `NAME:VALUE` sets, wherever an engine is named."""
    Config: ClassVar[type[Options]] = Options

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__()
        self.config = config
        self.setup = setup

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        """Encode a batch of sources.

        Args:
            source: Input vectors [B, S, D].
            mask: [B, S]. Every row has at least one real position.
        """
        raise NotImplementedError

    def decode(self, target: Tensor, state: State) -> tuple[Tensor, State]:
        """Return the outputs [B, T, D] for the next target positions, and the state after them.

        Decoding a target in chunks must give the same outputs as decoding it in one call.

        Args:
            target: The next T >= 1 input vectors [B, T, D].
            state: The result of `encode` or of the previous call; None at the start of a language model's sequence.
                No state is used twice, so it may be modified in place.
        """
        raise NotImplementedError

    def forward(self, source: Tensor, mask: Tensor, target: Tensor) -> Tensor:
        """Run the N-to-M training pass with teacher forcing. An override must equal `encode` followed by `decode`.

        Args:
            source: Encoder inputs [B, S, D].
            mask: The source mask [B, S].
            target: Decoder inputs [B, T, D].
        """
        return self.decode(target, self.encode(source, mask).state)[0]

    def reorder(self, state: State, rows: Tensor) -> State:
        """Select batch rows of a state, for beam search.

        Args:
            state: A decoder state.
            rows: Batch indices, which may repeat or omit rows.
        """

        def select_rows(leaf: Tensor | StateObject) -> Tensor | StateObject:
            return leaf.index_select(0, rows) if isinstance(leaf, Tensor) else leaf.select_rows(rows)

        return map_tree_leaves((Tensor, StateObject), select_rows, state)

    def state_bytes(self, state: State) -> int:
        """Return the total size in bytes of the tensors in `state`."""
        return sum(leaf.nbytes for leaf in get_tree_leaves(state) if isinstance(leaf, Tensor | StateObject))

    def auxiliary_loss(self) -> Tensor | None:
        """Return a term to add to the loss of the latest training pass."""
        return None
