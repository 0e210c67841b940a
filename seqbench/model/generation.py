"""Greedy search, beam search and sampling, for every engine. An output never depends on the rest of its batch."""

import math
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from seqbench.data.tokenizers import EOS_ID, UNKNOWN_ID, PretrainedTokenizer, Tokenizer
from seqbench.engine import State
from seqbench.layers.linear import create_packed_linear
from seqbench.layers.modes import are_fast_paths_disabled
from seqbench.model.model import Model, evaluation_mode
from seqbench.options import DecodingOptions, Options

_LOGITS_PER_CHUNK = 1 << 21
"""Search computes this many logits at a time on a CPU, so that they fit in its cache."""
_MAX_ACTIVE_FRACTION = 0.85
"""Removing finished examples copies the decoder state, so it waits until at most this fraction is active."""
_TOPK_GROUP_SIZE = 64
_LOG2_E = math.log2(math.e)


class Hypothesis(NamedTuple):
    tokens: list[int]
    """The output token ids, without the stop token."""
    log_probability: float | None
    truncated: bool
    """Whether it reached its maximum length without a stop token."""


class SamplingOptions(Options):
    length: Annotated[int, Field(gt=0, le=100_000)] = 200
    """The maximum number of tokens to generate."""
    temperature: NonNegativeFloat = 1.0
    """The divisor of the logits. 0 means greedy decoding."""
    top_k: PositiveInt | None = None
    """Sample only from this many of the most probable tokens."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0


def run_beam_search(
    model: Model,
    state: State,
    max_lengths: Tensor,
    decoding: DecodingOptions,
    max_unfinished: int = 0,
    with_probability: bool = True,
) -> list[Hypothesis | None]:
    """Return the best hypothesis for each row of `state`.

    Each step keeps the `beam` most probable candidates, and those that end in the stop token are finished. An example's
    search ends when `beam` hypotheses are finished, or no other can beat the best. A beam of 1 is thus greedy search.

    Args:
        model: A model in eval mode.
        state: The initial decoder state.
        max_lengths: [B], each output's maximum token count, including the stop token.
        decoding: The beam size and the length penalty.
        max_unfinished: Stop when at most this many examples are unfinished, and return None for those.
        with_probability: False lets greedy search skip the softmax, and return no `log_probability`.
    """
    beam_size, stop_token_id, device = decoding.beam, model.ends.stop_token_id, max_lengths.device
    batch_size = len(max_lengths)
    should_normalize = with_probability or beam_size > 1
    head = _CandidateHead(model, beam_size, should_normalize, row_count=batch_size * beam_size)
    best_hypotheses: list[Hypothesis | None] = [Hypothesis([], -torch.inf, True)] * batch_size
    # A is the number of examples that are still in the batch, and K the number of hypotheses for each.
    best_scores = torch.full((batch_size,), -torch.inf, device=device)  # [A]
    finished_counts = torch.zeros_like(max_lengths)  # [A]
    example_indices = torch.arange(batch_size, device=device)  # [A]
    log_probs = torch.zeros(batch_size, 1, device=device)  # [A, K], cumulative; -inf for a finished hypothesis
    sequences = torch.full((batch_size, 1), model.ends.start_token_id, device=device)  # [A · K, length]

    while True:
        output, state = model.engine.decode(model.ends.embed_target(sequences[:, -1:]), state)
        example_count, hypothesis_count = log_probs.shape
        candidates, tokens = head.extend_hypotheses(output[:, -1], log_probs.view(-1))  # [A · K, beam_size]
        candidate_count = candidates.shape[1]
        candidates, tokens = candidates.view(example_count, -1), tokens.view(example_count, -1)
        log_probs, candidate_indices = candidates.topk(min(beam_size, candidates.shape[1]))
        row_offsets = torch.arange(0, example_count * hypothesis_count, hypothesis_count, device=device)[:, None]
        parent_rows, tokens = candidate_indices // candidate_count + row_offsets, tokens.gather(1, candidate_indices)

        length = sequences.shape[1]
        is_finished = ((tokens == stop_token_id) | (length >= max_lengths)[:, None]) & (log_probs > -torch.inf)
        scores, beam_indices = torch.where(is_finished, log_probs, -torch.inf).max(1)
        scores = scores / length**decoding.length_penalty
        improved_rows = (scores > best_scores).nonzero()[:, 0]
        if len(improved_rows):
            index = improved_rows, beam_indices[improved_rows]
            outputs = torch.cat([sequences[parent_rows[index], 1:], tokens[index][:, None]], 1).tolist()
            improved = zip(example_indices[improved_rows].tolist(), outputs, log_probs[index].tolist(), strict=True)
            for example_index, ids, log_prob in improved:
                has_stopped = ids[-1] == stop_token_id
                best_hypotheses[example_index] = Hypothesis(
                    ids[:-1] if has_stopped else ids, log_prob if should_normalize else None, not has_stopped
                )
        best_scores, finished_counts = torch.maximum(best_scores, scores), finished_counts + is_finished.sum(1)
        log_probs = log_probs.masked_fill(is_finished, -torch.inf)

        # Log-probabilities only decrease, and no length exceeds `max_lengths`.
        score_upper_bound = log_probs.amax(1) / max_lengths**decoding.length_penalty
        is_active = (finished_counts < beam_size) & (score_upper_bound > best_scores)
        active_count = int(is_active.sum())
        if active_count <= max_unfinished:
            for example_index in example_indices[is_active].tolist():
                best_hypotheses[example_index] = None
            return best_hypotheses
        log_probs = torch.where(is_active[:, None], log_probs, -torch.inf)
        if should_compact := active_count <= _MAX_ACTIVE_FRACTION * example_count:
            example_indices, max_lengths = example_indices[is_active], max_lengths[is_active]
            best_scores, finished_counts = best_scores[is_active], finished_counts[is_active]
            log_probs, parent_rows, tokens = log_probs[is_active], parent_rows[is_active], tokens[is_active]
        if beam_size > 1 or should_compact:
            rows = parent_rows.flatten()
            sequences, state = sequences.index_select(0, rows), model.engine.reorder(state, rows)
        sequences = torch.cat([sequences, tokens.view(-1, 1)], 1)


class _CandidateHead:
    """The output head of `model`, reduced to the `k` most probable next tokens. `row_count` is the batch's size."""

    def __init__(self, model: Model, k: int, should_normalize: bool, row_count: int) -> None:
        self.ends, self.k, self.should_normalize = model.ends, k, should_normalize
        weight, bias = model.ends.get_head_parameters()
        self.chunk_size = min(row_count, max(16, _LOGITS_PER_CHUNK // len(weight))) if weight.is_cpu else row_count
        self.compute_logits = create_packed_linear(weight, bias, self.chunk_size)

    def extend_hypotheses(self, output: Tensor, log_probs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cumulative log-probabilities and the last tokens [N, k] of each hypothesis's best extensions.

        Args:
            output: The engine's output [N, D].
            log_probs: [N]. Rows with -inf are finished, and skip the head.
        """
        is_active = log_probs > -torch.inf
        hidden = self.ends.prepare_head_input(output[is_active])
        results = [
            compute_topk_log_probs(self.compute_logits(chunk), self.k, self.should_normalize)
            for chunk in hidden.tensor_split(-(-len(hidden) // self.chunk_size))
        ]
        result_rows = is_active.cumsum(0) - 1  # a finished row gets another row's index, and is masked below
        token_log_probs, tokens = (torch.cat(chunks)[result_rows] for chunks in zip(*results, strict=True))
        return torch.where(is_active[:, None], log_probs[:, None] + token_log_probs, -torch.inf), tokens


def compute_topk_log_probs(logits: Tensor, k: int, should_normalize: bool = True) -> tuple[Tensor, Tensor]:
    """Compute `logits.log_softmax(1).topk(k)`, overwriting `logits`.

    Without `should_normalize`, the values are relative to each row's largest logit.
    """
    row_count, vocabulary_size = logits.shape
    if are_fast_paths_disabled() or not logits.is_cpu or vocabulary_size < 4 * _TOPK_GROUP_SIZE * k:
        values, ids = logits.log_softmax(1).topk(min(k, vocabulary_size))
        return values if should_normalize else values - values[:, :1], ids
    # On a CPU, `amax` is ten times faster than `argmax`. The top k tokens are in the k groups with the largest maxima,
    # or in the remainder after the last full group.
    grouped_size = vocabulary_size // _TOPK_GROUP_SIZE * _TOPK_GROUP_SIZE
    group_indices = logits[:, :grouped_size].view(row_count, -1, _TOPK_GROUP_SIZE).amax(2).topk(k).indices
    ids = (group_indices[:, :, None] * _TOPK_GROUP_SIZE + torch.arange(_TOPK_GROUP_SIZE)).flatten(1)
    ids = torch.cat([ids, torch.arange(grouped_size, vocabulary_size).expand(row_count, -1)], 1)
    top_logits, indices = logits.gather(1, ids).topk(k)
    max_logits = top_logits[:, :1]
    values = top_logits - max_logits
    if should_normalize:  # `exp2` is nearly twice as fast as the `exp` in `log_softmax`
        exponents = torch.add(max_logits * -_LOG2_E, logits, alpha=_LOG2_E, out=logits)
        values -= exponents.exp2_().sum(1, keepdim=True).log_()
    return values, ids.gather(1, indices)


def generate_continuation(model: Model, prompt: str, sampling: SamplingOptions, generator: torch.Generator) -> str:
    """Sample the text that follows `prompt` from a language model.

    When the context window is full, decoding restarts from the most recent half of it.
    """
    tokenizer, context_length = model.preprocessor.target, model.engine.setup.max_length
    assert isinstance(tokenizer, Tokenizer)
    (prompt_ids,) = tokenizer.encode([prompt])
    ids, start_token_id, device = list(prompt_ids), model.ends.start_token_id, model.device
    input_ids, state, state_length = [start_token_id, *_get_suffix(ids, context_length - 1)], None, 0
    with evaluation_mode(model):
        for _ in range(sampling.length):
            if state_length + len(input_ids) > context_length:
                input_ids, state, state_length = [start_token_id, *_get_suffix(ids, context_length // 2)], None, 0
            logits, state = model.decode_step(torch.tensor([input_ids], device=device), state)
            if not isinstance(tokenizer, PretrainedTokenizer):
                logits[0, [UNKNOWN_ID, EOS_ID]] = -torch.inf  # special tokens are not text
            if (token_id := sample_next_token(logits[0].cpu(), sampling, generator)) == model.ends.stop_token_id:
                break
            ids.append(token_id)
            input_ids, state_length = [token_id], state_length + len(input_ids)
    # Decoding the new tokens without the prompt would drop their leading space.
    return tokenizer.decode(ids)[len(tokenizer.decode(prompt_ids)) :]


def sample_next_token(logits: Tensor, sampling: SamplingOptions, generator: torch.Generator) -> int:
    """Sample a token id from `logits` [V], with the temperature and top-k of `sampling`."""
    if not sampling.temperature:
        return int(logits.argmax())
    top_logits, ids = logits.double().topk(min(sampling.top_k or len(logits), len(logits)))
    probabilities = ((top_logits - top_logits[0]) / sampling.temperature).softmax(0)
    return int(ids[torch.multinomial(probabilities, 1, generator=generator)])


def _get_suffix(ids: list[int], length: int) -> list[int]:
    return ids[max(0, len(ids) - length) :]
