"""The Transformer's decoder by itself, as in GPT.

Radford, Narasimhan, Salimans and Sutskever 2018, "Improving language understanding by generative pre-training";
Liu et al. 2018, "Generating Wikipedia by summarizing long sequences", §4.2.3.

The Transformer has two stacks and three kinds of attention. This has one of each. The source and the target are written
as one sequence, and every position attends to those before it:

    c a t <end> <start> K AE T
                        ^ reads the source and the target so far, with the same masked self-attention

    x = x + MaskedSelfAttention(LayerNorm(x))        a block; the engine is a stack of them
    x = x + FeedForward(LayerNorm(x))

Every task becomes "continue this text", which is why one such model can be pretrained on raw text and then do them all.
The cost is that a source position cannot attend to later ones. The state is the KV cache of source and target.

The later engines share the stack, and change only the `Mixer`: the layer that passes information between positions.

Departures: the loss counts target tokens only. Pre-norm, as in GPT-2, and rotary positions (Su et al. 2021), as in
most of its successors. GPT itself has `positions: learned` and `activation: gelu`.
"""

from pydantic import PositiveInt
from torch import Tensor

from seqbench.engine import Seq2Seq, Setup
from seqbench.hooks import hookimpl
from seqbench.layers import AnyKVCache, PositionKind, SelfAttention, pack_cache
from seqbench.mixer import Mixer, MixerStack
from seqbench.options import Options


class AttentionOptions(Options):
    heads: PositiveInt = 4
    positions: PositionKind = "rotary"
    scale_scores: bool = True


class Attention(Mixer):
    name = "attention"
    Config = AttentionOptions
    zeroed_padding = False  # attention applies the padding mask

    def __init__(self, config: AttentionOptions, setup: Setup) -> None:
        super().__init__(config, setup)
        rotary = config.positions == "rotary"
        self.attention = SelfAttention(
            setup.width, config.heads, causal=True, rotary=rotary, scaled=config.scale_scores
        )

    def forward(self, x: Tensor, mask: Tensor, cache: AnyKVCache | None) -> tuple[Tensor, AnyKVCache]:
        y, cache = self.attention(x, mask, cache)
        return y, pack_cache(cache)


class DecoderOnly(MixerStack):
    name = "decoder_only"
    year = 2018
    idea = "One causal stack reads the source and carries on with the target: every task is next-token prediction."
    paper = "Radford, Narasimhan, Salimans and Sutskever 2018"
    lr = 8e-3
    mixer = Attention


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [DecoderOnly]
