"""A ragged array: variable-length sequences in one flat buffer."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np


class Ragged:
    """Row i is `values[starts[i] : starts[i] + lengths[i]]`."""

    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        self.values = values  # [total] ids or numbers, or [total, C] vectors
        self.lengths = lengths
        self.starts = np.cumsum(lengths) - lengths

    @classmethod
    def from_ids(cls, rows: Iterable[Sequence[int]], suffix: Sequence[int] = ()) -> Self:
        """Concatenate `rows`, appending `suffix` to each."""
        values, lengths = array("i"), array("q")
        for row in rows:
            values.extend(row)
            values.extend(suffix)
            lengths.append(len(row) + len(suffix))
        return cls(np.array(values, np.int32), np.array(lengths, np.int64))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.starts[index] : self.starts[index] + self.lengths[index]]

    def pad_rows(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows at `indices` as [B, max length, ...], right-padded with zeros, and a mask (True = real)."""
        lengths = self.lengths[indices]
        positions = np.arange(lengths.max())
        mask = positions < lengths[:, None]
        values = self.values[(self.starts[indices][:, None] + positions) * mask]
        values[~mask] = 0
        return values.astype(np.int64) if values.dtype == np.int32 else values, mask
