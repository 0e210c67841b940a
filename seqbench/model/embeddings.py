"""The input embeddings and the output head, which are the same for every engine."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqbench.data.preprocessor import Preprocessor, Standardizer
from seqbench.data.tokenizers import EOS_ID, Tokenizer
from seqbench.engine import Setup
from seqbench.layers import Dropout, Linear


class EmbeddingsAndHead(nn.Module):
    """Embeds inputs at unit RMS, without positional encoding. A token head is tied to the target embedding.

    Args:
        preprocessor: Provides the source and target vocabularies or feature counts.
        setup: Provides the width and the dropout rate.
    """

    start_token_id = EOS_ID
    """The decoder's first input."""
    stop_token_id = EOS_ID
    """The token that ends an output."""

    def __init__(self, preprocessor: Preprocessor, setup: Setup) -> None:
        super().__init__()
        width = setup.width
        self.target = Embedding(len(preprocessor.target), width) if isinstance(preprocessor.target, Tokenizer) else None
        self.classifier = None if self.target else Linear(width, len(preprocessor.target))
        self.source: nn.Module | None = None  # with a joint vocabulary, sources use the target embedding
        if isinstance(preprocessor.source, Standardizer):
            self.source = Linear(len(preprocessor.source), width)
            nn.init.normal_(self.source.weight, std=len(preprocessor.source) ** -0.5)
            # Without a bias, layer normalization would keep only the sign of a single-channel signal.
            nn.init.normal_(self.source.bias, std=0.5)
        elif preprocessor.source is not None and not preprocessor.has_joint_vocabulary:
            self.source = Embedding(len(preprocessor.source), width)
        self.norm = nn.LayerNorm(width)
        if self.target:
            # A residual stream still holds its input token's embedding, so a tied head would start out predicting its
            # own input. Gains of alternating sign cancel that logit, and keep the scale of all the others.
            self.norm.weight.detach()[1::2] = -1
        self.dropout = Dropout(setup.dropout)

    def embed_source(self, source: Tensor) -> Tensor:
        """Map `source`, token ids [B, S] or vectors [B, S, C], to [B, S, D]."""
        if self.source is None:
            return self.embed_target(source)
        return self.dropout(self.source(source.to(self.norm.weight.dtype) if source.is_floating_point() else source))

    def embed_target(self, ids: Tensor) -> Tensor:
        """Map the token `ids` [B, T] to [B, T, D]."""
        assert self.target is not None
        return self.dropout(self.target(ids))

    def prepare_head_input(self, output: Tensor) -> Tensor:
        """Apply the final normalization and dropout to the engine's `output`."""
        return self.dropout(self.norm(output))

    def get_head_parameters(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight [V, D] and the bias of the output head. V is 1 for regression."""
        if self.classifier is not None:
            return self.classifier.weight, self.classifier.bias
        assert self.target is not None
        return self.target.weight, None


class Embedding(nn.Module):
    """Rows have unit norm, for the tied head; lookups are scaled by √D to unit RMS (Vaswani et al. 2017, §3.4)."""

    def __init__(self, vocabulary_size: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.normal_(torch.empty(vocabulary_size, width), std=width**-0.5))

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.weight) * self.weight.shape[1] ** 0.5
