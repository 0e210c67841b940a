"""The packed KV cache against the plain one."""

import pytest
import torch

from seqbench.engine import Seq2Seq, Setup
from seqbench.layers import KVCache, SelfAttention, pack_cache, unpack_cache
from seqbench.task import Shape

ENGINE = Seq2Seq(None, Setup(8, Shape.N_TO_M, 100))


@pytest.fixture(autouse=True)
def _disable_gradients():
    with torch.no_grad():
        yield


def sample_rows(row_count, group_size):
    """Return the rows of a beam search step, and their group size. One step in eight ignores the groups."""
    if torch.rand(()) < 1 / 8:
        return torch.randint(row_count, (4,)), 1
    group_count, next_size = row_count // group_size, [1, 3, 3, 3, 17][torch.randint(5, ())]
    groups = torch.randperm(group_count)[: max(2, group_count - int(torch.randint(2, ())))].sort().values
    return (groups[:, None] * group_size + torch.randint(group_size, (len(groups), next_size))).flatten(), next_size


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_packed_cache_matches_plain_cache_under_random_reordering(seed, has_mask):
    torch.manual_seed(seed)
    attention = SelfAttention(8, 2, causal=True, rotary=True)
    rows, group_size, plain, packed = torch.arange(5), 1, None, None
    for length in [4, *[1] * 20, 3, 1, 1]:
        x, mask = torch.randn(len(rows), length, 8), torch.rand(len(rows), length) < 0.8
        mask[:, 0] |= plain is None  # every query has a real key
        expected, plain = attention(x, mask if has_mask else None, plain)
        actual, packed = attention(x, mask if has_mask else None, packed)
        torch.testing.assert_close(actual, expected)
        rows, group_size = sample_rows(len(rows), group_size)
        plain, packed = ENGINE.reorder((plain, pack_cache(packed)), rows)
        torch.testing.assert_close(tuple(unpack_cache(packed)), tuple(plain))
        assert ENGINE.state_bytes(packed) == ENGINE.state_bytes(plain)


def test_beams_share_keys_and_steps_write_in_place():
    attention = SelfAttention(8, 2, causal=True)
    _, prefix = attention(torch.randn(2, 30, 8), None)
    cache = ENGINE.reorder(pack_cache(prefix), torch.tensor([0, 0, 0, 1, 1, 1]))
    assert cache.keys is prefix.keys
    buffers = []
    for _ in range(5):
        _, cache = attention(torch.randn(6, 1, 8), None, cache)
        cache = ENGINE.reorder(cache, torch.tensor([2, 0, 0, 4, 5, 3]))
        buffers.append(cache.keys)
    assert all(buffer is buffers[0] for buffer in buffers)


def test_cache_stays_plain_with_gradients_enabled():
    cache = KVCache(torch.zeros(1, 1, 1, 2), torch.zeros(1, 1, 1, 2), None)
    with torch.enable_grad():
        assert pack_cache(cache) is cache
