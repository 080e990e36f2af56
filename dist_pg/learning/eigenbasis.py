"""The axes along which a weight matrix's gradients are uncorrelated, by row and by column."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from dist_pg.policies.kernels import standing_product

DECAY = 0.98

Calls = list[Callable[[], object]]  # to be made in turn, as often as needed


class Eigenbasis:
    def __init__(self, gradient: Tensor, max_width: int) -> None:
        """`gradient` is the matrix's live gradient. The axes start as the matrix's own.

        A side wider than `max_width` keeps them, since the cost grows with the cube of the width.
        """
        self._gradient, self._scratch = gradient, torch.empty_like(gradient)
        widths = {side: n for side, n in enumerate(gradient.shape) if 1 < n <= max_width}
        self._moments = {side: gradient.new_zeros(n, n) for side, n in widths.items()}
        self._axes = {side: gradient.new_ones(n).diag() for side, n in widths.items()}
        rows, columns = self._axes.get(0), self._axes.get(1)
        self._inward = None if rows is None else rows.T, columns
        self._outward = rows, None if columns is None else columns.T

    def entering(self, matrix: Tensor) -> Calls:
        """What turns `matrix`, in place, to the axes that there are at that time."""
        return self._multiplying(matrix, *self._inward)

    def leaving(self, matrix: Tensor) -> Calls:
        return self._multiplying(matrix, *self._outward)

    def observe(self) -> None:
        for side, moments in self._moments.items():
            gradient = self._gradient.T if side else self._gradient
            moments.addmm_(gradient, gradient.T, beta=DECAY)

    def renew(self, *, exactly: bool) -> None:
        """Sorted by variance, so that Adam's second moments still roughly fit.

        If not `exactly`, the axes take one step of orthogonal iteration, as in SOAP's paper.
        """
        for side, moments in self._moments.items():
            # An overflow is for the learner to report, by the weights.
            finite, axes = moments.double().nan_to_num(0, 0, 0), self._axes[side]
            if exactly:
                axes.copy_(torch.linalg.eigh(finite).eigenvectors)
            else:
                images = finite @ axes.double()
                largest_first = (axes * images).sum(0).argsort(descending=True)
                axes.copy_(torch.linalg.qr(images[:, largest_first]).Q.flip(1))

    def state(self) -> dict[str, Tensor]:
        parts = {"moments": self._moments, "axes": self._axes}
        return {f"{name}.{side}": part[side] for name, part in parts.items() for side in part}

    def _multiplying(self, matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Calls:
        """`matrix = left @ matrix @ right`, where None stands for the identity."""
        scratch, back = self._scratch, partial(matrix.copy_, self._scratch)
        if left is None:
            return [] if right is None else [standing_product(matrix, right, scratch), back]
        second = back if right is None else standing_product(scratch, right, matrix)
        return [standing_product(left, matrix, scratch), second]
