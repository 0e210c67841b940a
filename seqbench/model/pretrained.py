"""The contract for an externally pretrained engine, which has its own tokenizer, embeddings, head and size."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from seqbench.data.preprocessor import Preprocessor
from seqbench.data.tokenizers import PretrainedTokenizer
from seqbench.engine import Seq2Seq, Setup
from seqbench.layers import Dropout, Linear
from seqbench.model.embeddings import EmbeddingsAndHead
from seqbench.options import Options
from seqbench.task import Shape


@dataclass(frozen=True)
class PretrainedInfo:
    """The metadata of a pretrained model, available without loading its weights."""

    config: Options
    """The options, pinned so that they identify one set of weights. They are part of the run id."""
    libraries: str
    """The versions of the libraries that the engine runs, other than seqbench and torch."""
    shapes: frozenset[Shape]
    width: int
    lr: float
    pretraining: str | None
    """A description of the pretraining, for the report. None if the weights are random."""


class PretrainedEngine(Seq2Seq):
    """A new instance has random weights: a run then calls `load_weights`, and a stored model loads its state dict."""

    @classmethod
    def resolve_info(cls, config: Any, directory: Path) -> PretrainedInfo:
        """Return the model's metadata.

        Args:
            config: The engine's options.
            directory: The base directory of relative paths in `config`.
        """
        raise NotImplementedError

    @classmethod
    def load_tokenizer(cls, config: Any, shape: Shape) -> PretrainedTokenizer:
        """Load the model's tokenizer.

        Args:
            config: The pinned options from `resolve_info`.
            shape: The task's shape.
        """
        raise NotImplementedError

    @classmethod
    def build_with_embeddings(
        cls, config: Any, setup: Setup, preprocessor: Preprocessor
    ) -> tuple[EmbeddingsAndHead, Self]:
        """Build the embeddings, head and engine with random weights, without downloading anything.

        Args:
            config: The pinned options from `resolve_info`.
            setup: The task shape, maximum length and dropout rate to build for.
            preprocessor: Holds the model's tokenizer, whose `architecture` describes the layers.
        """
        raise NotImplementedError

    def load_weights(self, ends: EmbeddingsAndHead, preprocessor: Preprocessor) -> None:
        """Load the pretrained weights into this engine and into `ends`.

        Args:
            ends: The embeddings and head that `build_with_embeddings` returned with this engine.
            preprocessor: The one that was passed to `build_with_embeddings`.
        """
        raise NotImplementedError


class PretrainedEmbeddingsAndHead(EmbeddingsAndHead):
    """A pretrained model's embedding table and output head. Classification and regression get a new head.

    Args:
        preprocessor: Its `target` determines whether the head is new.
        setup: Provides the width and dropout rate of a new head.
        table: The embedding table, for both source and target.
        head: The output head, or None to tie it to `table`.
        scale: The factor that multiplies the engine's output before the head.
        logit_bias: A constant [V] that is added to the logits, for a `head` that has no bias of its own.
    """

    logit_bias: Tensor | None

    def __init__(
        self,
        preprocessor: Preprocessor,
        setup: Setup,
        table: nn.Embedding,
        head: nn.Linear | None,
        scale: float,
        logit_bias: Tensor | None = None,
    ) -> None:
        nn.Module.__init__(self)
        self.register_buffer("logit_bias", logit_bias)
        if logit_bias is not None:
            self.register_load_state_dict_pre_hook(_add_missing_logit_bias)
        self.table, self.output, self.scale = table, head, scale
        self.dropout = Dropout(0.0 if isinstance(preprocessor.target, PretrainedTokenizer) else setup.dropout)
        if isinstance(preprocessor.target, PretrainedTokenizer):
            self.start_token_id, self.stop_token_id = preprocessor.target.start, preprocessor.target.stop
        else:
            self.output = Linear(setup.width, len(preprocessor.target))
            nn.init.normal_(self.output.weight, std=0.02)

    def embed_source(self, source: Tensor) -> Tensor:
        return self.table(source)

    def embed_target(self, ids: Tensor) -> Tensor:
        return self.table(ids)

    def prepare_head_input(self, output: Tensor) -> Tensor:
        return self.dropout(output * self.scale)

    def get_head_parameters(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = (self.table.weight, None) if self.output is None else (self.output.weight, self.output.bias)
        return weight, bias if self.logit_bias is None else self.logit_bias.to(weight.dtype)


def _add_missing_logit_bias(module: Any, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A format 1 model was trained without a `logit_bias`."""
    state_dict.setdefault(f"{prefix}logit_bias", module.logit_bias.new_zeros(module.logit_bias.shape))
