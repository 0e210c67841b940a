"""The model that wraps an engine, its input batches and its loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqbench.data.encoding import EncodedSplit
from seqbench.data.preprocessor import IGNORE_INDEX, Preprocessor, Standardizer, WindowScaler
from seqbench.engine import Encoded, Seq2Seq, Setup, State
from seqbench.layers.linear import apply_linear, multiply_matrices, pad_rows, sum_outer_products
from seqbench.layers.modes import are_fast_paths_disabled
from seqbench.model.embeddings import EmbeddingsAndHead
from seqbench.model.pretrained import PretrainedEngine
from seqbench.options import Options
from seqbench.task import Shape

_LOGITS_PER_CHUNK = 1 << 22
"""The fused loss computes this many logits at a time, so that they fit in the CPU cache."""
_MIN_FUSED_VOCABULARY_SIZE = 500
"""With a smaller vocabulary, the cost of the logits is negligible."""


class Batch(NamedTuple):
    """Right-padded examples. A field is None where the task shape, or inference, has no use for it."""

    source: Tensor | None = None  # [B, S] token ids or [B, S, C] vectors
    mask: Tensor | None = None  # [B, S]
    target: Tensor | None = None  # [B, T]; T is 1 for N-to-1, and a forecast has [B, 1, horizon]
    loss_indices: Tensor | None = None  # [N]: the indices in the flattened target that count towards the loss


class Model(nn.Module):
    """An engine (`engine`) with its embeddings and output head (`ends`).

    Args:
        engine_class: The engine to build.
        config: An instance of `engine_class.Config`.
        setup: The width, task shape, maximum length and dropout rate.
        preprocessor: The fitted source and target encoders.
    """

    def __init__(self, engine_class: type[Seq2Seq], config: Options, setup: Setup, preprocessor: Preprocessor) -> None:
        super().__init__()
        self.shape, self.preprocessor = setup.shape, preprocessor
        self.is_regression = isinstance(preprocessor.target, Standardizer | WindowScaler)
        self.engine: Seq2Seq
        if issubclass(engine_class, PretrainedEngine):
            self.ends, self.engine = engine_class.build_with_embeddings(config, setup, preprocessor)
        else:
            self.ends, self.engine = EmbeddingsAndHead(preprocessor, setup), engine_class(config, setup)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, batch: Batch) -> Tensor:
        """Return the engine's output [B, T, D] for each target position of `batch`. A decoder uses teacher forcing."""
        if self.shape == Shape.N_TO_N:
            return self.encode_batch(batch).features
        if self.shape == Shape.N_TO_1:
            return self.encode_batch(batch).summary[:, None]
        assert batch.target is not None
        decoder_inputs = self.ends.embed_target(self.create_decoder_inputs(batch.target))
        if batch.source is None:
            return self.engine.decode(decoder_inputs, None)[0]
        return self.engine(self.ends.embed_source(batch.source), batch.mask, decoder_inputs)

    def create_decoder_inputs(self, target: Tensor) -> Tensor:
        """Shift the token ids `target` [B, T] right: prepend the start token and drop the last token."""
        return F.pad(target[:, :-1], (1, 0), value=self.ends.start_token_id)

    def encode_batch(self, batch: Batch) -> Encoded:
        """Embed and encode the source of `batch`."""
        assert batch.source is not None and batch.mask is not None
        return self.engine.encode(self.ends.embed_source(batch.source), batch.mask)

    def decode_step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """Return the logits [B, V] of the token after `tokens`, and the new decoder state.

        Args:
            tokens: The next token ids [B, T].
            state: The state from `encode_batch` or from the previous step; None to start a language model.
        """
        output, state = self.engine.decode(self.ends.embed_target(tokens), state)
        return self.compute_logits(output[:, -1]), state

    def compute_logits(self, output: Tensor) -> Tensor:
        """Apply the output head to the engine's `output` [..., D]. Regression gives standardized values."""
        return apply_linear(self.ends.prepare_head_input(output), *self.ends.get_head_parameters())

    def compute_loss(self, batch: Batch, label_smoothing: float = 0.0) -> Tensor:
        """Return the mean cross-entropy, or for regression the mean squared error of the standardized values.

        Args:
            batch: The mean is over its `loss_indices`.
            label_smoothing: As in `F.cross_entropy`.
        """
        assert batch.target is not None and batch.loss_indices is not None
        output = self(batch).flatten(0, 1).index_select(0, batch.loss_indices)
        labels = batch.target.flatten(0, 1).index_select(0, batch.loss_indices)
        if self.is_regression:
            return F.mse_loss(self.compute_logits(output).view_as(labels).float(), labels)
        hidden = self.ends.prepare_head_input(output)
        return compute_linear_cross_entropy(hidden, *self.ends.get_head_parameters(), labels, label_smoothing)


def collate_batch(split: EncodedSplit, indices: np.ndarray, device: torch.device) -> Batch:
    """Pad the examples of `split` at `indices`, and copy them to `device`."""
    arrays: dict[str, np.ndarray] = {}
    if split.sources is not None:
        arrays["source"], arrays["mask"] = split.sources.pad_rows(indices)
    if split.targets is not None:
        arrays["target"], target_mask = split.targets.pad_rows(indices)
        # Computed on the host, because on a GPU the data-dependent size would force a synchronization.
        is_labelled = arrays["target"].dtype.kind == "f" or arrays["target"] != IGNORE_INDEX
        arrays["loss_indices"] = np.flatnonzero(target_mask & is_labelled)
    pin_memory = device.type == "cuda"
    tensors = {}
    for name, array in arrays.items():
        tensor = torch.from_numpy(array)
        tensors[name] = (tensor.pin_memory() if pin_memory else tensor).to(device, non_blocking=pin_memory)
    return Batch(**tensors)


@contextmanager
def evaluation_mode(model: Model) -> Iterator[None]:
    """Put `model` in eval mode with gradients disabled, and restore its mode on exit."""
    was_training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(was_training)


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def serialize_weights(module: nn.Module, metadata: dict[str, str] | None = None) -> bytes:
    """Return the state dict as safetensors. Tensors are copied, since it rejects shared or non-contiguous storage."""
    tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in module.state_dict().items()}
    return safetensors.torch.save(tensors, metadata)


def compute_linear_cross_entropy(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, label_smoothing: float
) -> Tensor:
    """Compute `F.cross_entropy(F.linear(hidden, weight, bias), labels, label_smoothing=label_smoothing)`."""
    if (
        are_fast_paths_disabled()
        or bias is not None
        or len(weight) < _MIN_FUSED_VOCABULARY_SIZE
        or not (hidden.is_cpu and hidden.requires_grad)
    ):
        return F.cross_entropy(apply_linear(hidden, weight, bias).float(), labels, label_smoothing=label_smoothing)
    return _FusedLinearCrossEntropy.apply(hidden, weight, labels, label_smoothing)


class _FusedLinearCrossEntropy(torch.autograd.Function):
    """With a large vocabulary, the elementwise passes over the logits [N, V] cost more than the matmuls.

    This makes one pass, the softmax, chunk by chunk. It computes the gradients in `forward`, so it saves no logits:

        d loss / d logits = softmax - (1 - smoothing) · one_hot - smoothing / V
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        token_count, vocabulary_size = len(hidden), len(weight)
        loss = hidden.new_zeros((), dtype=torch.float32)
        hidden_grads, weight_grad = [], None
        chunk_size = max(64, _LOGITS_PER_CHUNK // vocabulary_size // 64 * 64)
        chunks = zip(map(pad_rows, hidden.split(chunk_size)), labels.split(chunk_size), strict=True)
        for hidden_chunk, label_chunk in chunks:
            logits = multiply_matrices(hidden_chunk, weight.T)
            label_index = torch.arange(len(label_chunk)), label_chunk
            label_logits = logits[label_index].float()
            probabilities = torch.softmax(logits, 1, out=logits)
            label_probabilities = probabilities[label_index].float()
            # The negative log-likelihood. The rest of the smoothing term needs only the mean logit; it is added below.
            loss += (smoothing * label_logits - label_probabilities.clamp(min=1e-37).log()).sum()
            logit_grad = probabilities  # in place
            logit_grad[label_index] = (label_probabilities - (1 - smoothing)).to(logit_grad.dtype)
            hidden_grads.append(multiply_matrices(logit_grad, weight)[: len(label_chunk)])
            chunk_weight_grad = sum_outer_products(logit_grad, hidden_chunk)
            weight_grad = chunk_weight_grad if weight_grad is None else weight_grad.add_(chunk_weight_grad)
        assert weight_grad is not None
        weight_mean, hidden_sum = weight.mean(0), hidden.sum(0)
        loss -= smoothing * (weight_mean.float() @ hidden_sum.float())
        ctx.token_count = token_count
        ctx.save_for_backward(
            torch.cat(hidden_grads).sub_(weight_mean, alpha=smoothing),
            weight_grad.sub_(hidden_sum, alpha=smoothing / vocabulary_size),
        )
        return loss / token_count

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden_grad, weight_grad = ctx.saved_tensors
        scale = float(grad) / ctx.token_count
        return hidden_grad * scale, weight_grad * scale, None, None
