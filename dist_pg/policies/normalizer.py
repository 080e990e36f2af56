"""Running means and variances, kept inside the model so that they travel and save with it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dist_pg.process.ranks import ALONE, Ranks

_MIN_STD = 1e-8
# float32 cannot resolve a spread much smaller than this share of the mean.
_MIN_RELATIVE_STD = 5e-7
OUTLIER_STDS = 100.0
# A column's far values are believed once they are this share of so many updates in a row.
_LASTING_SHARE, _LASTING_UPDATES = 0.01, 5
# A column that has never changed may turn out to have this many times the spread of the widest.
_UNSEEN_SPREAD = 1e4
_ROWS_FOR_A_MEDIAN = 8192
_NUMBERS_IN_A_CACHE = 2**16


class Normalizer(nn.Module):
    """Standardizes by the moments of every row that `update` has seen; the identity until then.

    It has no least scale, unless a column has never changed, so any units will do.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor
    _pinned: Tensor
    _streaks: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._images: list[tuple[slice, tuple[int, int, int]]] = []
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("_pinned", torch.zeros(shape, dtype=torch.bool), persistent=False)
        self.register_buffer("_streaks", torch.zeros(shape), persistent=False)

    def pin(self, columns: slice, *, shift: float, scale: float) -> None:
        """`update` leaves these columns' shift and scale alone."""
        self.shift[columns], self.scale[columns], self._pinned[columns] = shift, scale, True

    def center(self, columns: slice, mean: Tensor, rows: int) -> None:
        """Shift pinned columns by their running mean. `mean` is of the last `update`'s rows."""
        self.mean[columns] += rows / self.count * (mean - self.mean[columns])
        self.shift[columns] = self.mean[columns]

    def pool(self, columns: slice, shape: tuple[int, int, int]) -> None:
        """These columns are an image, `[channels, pixels, channels]`, scaled channel by channel."""
        self._images.append((columns, shape))

    def update(self, rows: Tensor, columns: Tensor | None = None, ranks: Ranks = ALONE) -> None:
        """Merge the moments of all ranks' `[N, *shape]` rows, by Chan's formula.

        With `columns` the rows hold only those, and all others must be pinned.
        """
        count, parts = sum(ranks.counts(rows)), _in_parts(rows)
        sums = torch.stack([part.double().sum(0) for part in parts])
        mean = ranks.add_up(sums.sum(0)) / count
        squares = torch.stack([(part.double() - mean).square_().sum(0) for part in parts])
        variance = ranks.add_up(squares.sum(0)) / count
        if columns is not None:
            mean = self.mean.index_copy(0, columns, mean)
            variance = self.variance.index_copy(0, columns, variance)
        self.count += count
        share, gap = count / self.count, mean - self.mean
        self.mean += share * gap
        self.variance += share * (variance - self.variance + (1 - share) * gap.square())
        mean, variance = self._pooled()
        self.shift.copy_(self.shift.where(self._pinned, mean))
        self.scale.copy_(self.scale.where(self._pinned, self._scale_for(mean, variance)))

    def without_outliers(
        self, rows: Tensor, columns: Tensor | None = None, ranks: Ranks = ALONE
    ) -> tuple[Tensor, Tensor]:
        """The rows for `update`, with the mean in place of each outlier; and the farthest of
        those, in standard deviations. Call it once for each update."""
        if not rows.shape[1]:
            return rows, rows.new_zeros(())
        chosen = slice(None) if columns is None else columns
        if self.count:
            center = self.shift[chosen]
            spread = self.scale[chosen].where(self.variance[chosen] > 0, 0)
        else:
            some = ranks.evenly_spaced(rows, most=_ROWS_FOR_A_MEDIAN)
            center = some.median(0).values
            spread = (some - center).abs_().kthvalue(len(some) * 9 // 10 + 1, 0).values
        spread = spread.where(spread > 0, _UNSEEN_SPREAD * spread.max())
        spread = spread.where(spread > 0, torch.inf)
        farthest = (ranks.extremes(rows) - center).abs_().amax(0) / spread
        if farthest.max() <= OUTLIER_STDS:
            self._streaks.zero_()
            return rows, rows.new_zeros(())
        is_far = (rows - center).abs_() > OUTLIER_STDS * spread
        far_rows = ranks.add_up(is_far.sum(0))
        is_common = far_rows >= _LASTING_SHARE * sum(ranks.counts(rows))
        self._streaks[chosen] = streaks = (self._streaks[chosen] + 1).where(is_common, 0)
        is_doubted = (far_rows > 0) & (streaks < _LASTING_UPDATES)
        return torch.where(is_far & is_doubted, center, rows), farthest.where(is_doubted, 0).max()

    def farthest_outlier(self, rows: Tensor) -> Tensor:
        """In standard deviations, or 0; for rows that the moments never take."""
        distance = self.standardize(rows).abs_().where(self.variance > 0, 0).max()
        return distance.where(distance > OUTLIER_STDS, 0)

    def forget(self) -> None:
        """The next `update` starts the moments anew."""
        for moment in (self.count, self.mean, self.variance, self.shift):
            moment.zero_()
        self.scale.fill_(1)

    def standardize(self, value: Tensor) -> Tensor:
        return (value - self.shift).div_(self.scale)

    def restore(self, standardized: Tensor) -> Tensor:
        return standardized * self.scale + self.shift

    def _pooled(self) -> tuple[Tensor, Tensor]:
        mean, variance = self.mean.clone(), self.variance.clone()
        for columns, shape in self._images:
            means, variances = mean[columns].view(shape), variance[columns].view(shape)
            between = means.var(1, correction=0, keepdim=True)
            variances.copy_(variances.mean(1, keepdim=True) + between)
            means.copy_(means.mean(1, keepdim=True))
        return mean, variance

    def _scale_for(self, mean: Tensor, variance: Tensor) -> Tensor:
        scale = variance.sqrt().maximum(_MIN_RELATIVE_STD * mean.abs())
        return scale.clamp(min=torch.finfo(torch.float32).tiny).where(scale > 0, _MIN_STD)


def _in_parts(rows: Tensor) -> Sequence[Tensor]:
    """On a CPU, doubles of all rows at once would cost more in fresh memory than in arithmetic."""
    if not rows.is_cpu or rows.numel() <= _NUMBERS_IN_A_CACHE:
        return [rows]
    return rows.split(max(_NUMBERS_IN_A_CACHE // rows[0].numel(), 32))
