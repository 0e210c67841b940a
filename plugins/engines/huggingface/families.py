"""The three Transformer architectures, each as an engine that wraps the layers of a `transformers` model."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
lazy from transformers import DynamicCache, EncoderDecoderCache
lazy from transformers.pytorch_utils import Conv1D

from seqbench.engine import Encoded, Seq2Seq, Setup
from seqbench.layers import align_left, align_right, apply_linear
from seqbench.task import Shape


class DecoderState(NamedTuple):
    cache: Any  # the KV cache of `transformers`; None before the first step
    mask: Tensor  # [B, S] for an encoder-decoder; [B, cached positions] for a decoder
    source: Tensor | None = None  # [B, S, D]: the encoder's output


class Family(Seq2Seq):
    is_encoder_decoder: ClassVar[bool] = False

    def __init__(self, network: Any, setup: Setup) -> None:
        super().__init__(None, setup)

    @classmethod
    @torch.no_grad()
    def compute_reference_output(cls, network: Any, ids: Tensor, return_logits: bool) -> Tensor:
        """Return the logits or the last hidden state of the unmodified `network` for the token `ids`."""
        inputs = {"input_ids": ids} | ({"decoder_input_ids": ids} if cls.is_encoder_decoder else {})
        return network(**inputs).logits if return_logits else network.base_model(**inputs).last_hidden_state

    def reorder(self, state: DecoderState, rows: Tensor) -> DecoderState:
        if state.cache is not None:
            state.cache.reorder_cache(rows)
        return DecoderState(state.cache, *super().reorder(state[1:], rows))

    def state_bytes(self, state: DecoderState) -> int:
        return super().state_bytes([[*layer] for layer in state.cache or ()] + [state.mask, state.source])


class Encoder(Family):
    idea = "an encoder, like BERT"
    shapes = frozenset({Shape.N_TO_1, Shape.N_TO_N})
    lr = 5e-5

    def __init__(self, network: Any, setup: Setup) -> None:
        super().__init__(network, setup)
        self.layers = _adapt_layers(network)
        self.layers.pooler = None  # it belongs to another objective, and many checkpoints never trained it

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        features = self.layers(inputs_embeds=source, attention_mask=mask).last_hidden_state
        return Encoded(features, summary=features[:, 0])


class EncoderDecoder(Family):
    idea = "an encoder-decoder, like T5"
    shapes = frozenset({Shape.N_TO_M})
    lr = 3e-4
    is_encoder_decoder = True

    def __init__(self, network: Any, setup: Setup) -> None:
        super().__init__(network, setup)
        self.encoder = _adapt_layers(network.get_encoder())
        self.decoder = _adapt_layers(network.get_decoder())

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        # Marian's and Pegasus's encoders scale only the embeddings that they look up; their decoders scale any.
        source = source * getattr(self.encoder, "embed_scale", 1.0)
        features = self.encoder(inputs_embeds=source, attention_mask=mask).last_hidden_state
        return Encoded(features, features[:, 0], DecoderState(None, mask, features))

    def decode(self, target: Tensor, state: DecoderState, use_cache: bool = True) -> tuple[Tensor, DecoderState]:
        output = self.decoder(
            inputs_embeds=target,
            encoder_hidden_states=state.source,
            encoder_attention_mask=state.mask,
            cache=state.cache or (EncoderDecoderCache(DynamicCache(), DynamicCache()) if use_cache else None),
            use_cache=use_cache,
        )
        return output.last_hidden_state, state._replace(cache=output.cache)

    def forward(self, source: Tensor, mask: Tensor, target: Tensor) -> Tensor:
        return self.decode(target, self.encode(source, mask).state, use_cache=False)[0]


class Decoder(Family):
    """The source is left-padded, so that no padding separates it from the target."""

    idea = "a decoder, like GPT"
    lr = 1e-4

    def __init__(self, network: Any, setup: Setup) -> None:
        super().__init__(network, setup)
        self.layers = _adapt_layers(network.base_model)

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        use_cache = self.setup.shape == Shape.N_TO_M
        x, state = self._run_layers(align_right(source, mask), mask.flip(1), None, use_cache)
        return Encoded(align_left(x, mask), x[:, -1], state)

    def decode(self, target: Tensor, state: DecoderState | None) -> tuple[Tensor, DecoderState]:
        mask = _extend_mask(state.mask if state else None, target)
        return self._run_layers(target, mask, state.cache if state else None, use_cache=True)

    def forward(self, source: Tensor, mask: Tensor, target: Tensor) -> Tensor:
        sequence = torch.cat([align_right(source, mask), target], 1)
        x, _ = self._run_layers(sequence, _extend_mask(mask.flip(1), target), None, use_cache=False)
        return x[:, source.shape[1] :]

    def _run_layers(self, x: Tensor, mask: Tensor, cache: Any, use_cache: bool) -> tuple[Tensor, DecoderState]:
        """`mask` covers the positions in `cache`, followed by those of `x`."""
        position_ids = (mask.cumsum(1) - 1).clamp(min=0)[:, -x.shape[1] :]
        output = self.layers(
            inputs_embeds=x, attention_mask=mask, position_ids=position_ids, cache=cache, use_cache=use_cache
        )
        return output.last_hidden_state, DecoderState(output.cache, mask)


FAMILIES: dict[str, type[Family]] = {"encoder": Encoder, "encoder-decoder": EncoderDecoder, "decoder": Decoder}


def _adapt_layers(layers: Any) -> Any:
    """Remove the input embeddings, and use `apply_linear`, which is twice as fast in fp32 on some processors."""
    layers.set_input_embeddings(nn.Identity())
    for module in layers.modules():
        if type(module) in (nn.Linear, Conv1D):
            module.forward = partial(_run_linear_layer, module)
    return layers


def _run_linear_layer(layer: Any, x: Tensor) -> Tensor:
    return apply_linear(x, layer.weight if isinstance(layer, nn.Linear) else layer.weight.T, layer.bias)


def _extend_mask(mask: Tensor | None, target: Tensor) -> Tensor:
    """Return `mask`, if any, followed by True for each position of `target`."""
    target_mask = target.new_ones(target.shape[:2], dtype=torch.bool)
    return target_mask if mask is None else torch.cat([mask, target_mask], 1)
