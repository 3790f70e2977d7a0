"""Multiplying by a matrix that is zero away from its diagonal, as a mel filter bank is."""

import torch
from torch import Tensor, nn

BLOCKS = 4  # more would skip more zeros, but each is a product of its own


class BandedMatrix(nn.Module):
    """`values @ matrix`, from a few blocks of columns with only the rows that they use."""

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.rows: list[slice] = []
        for index, columns in enumerate(matrix.chunk(BLOCKS, 1)):
            used = columns.any(1).nonzero().flatten().tolist() or [0]
            self.rows.append(slice(used[0], used[-1] + 1))
            self.register_buffer(f"block{index}", columns[self.rows[-1]].contiguous(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        products = [values[..., rows] @ block for rows, block in zip(self.rows, self.buffers(), strict=True)]
        return torch.cat(products, -1)
