"""Sample QC at scoring: is this sample like the reference? Each row is judged on its own."""

import numpy as np

from concord_contracts.cohort import Floats, Positions
from concord_registry.signatures.document import Limits, Quality
from concord_stats.sums import ordered_sum

WATCHED = 1000
FEW_VALUES = 10


def watched(width: int) -> Positions:
    """An even spread of columns, which bounds the cost of the checks that need many."""
    return np.arange(min(width, WATCHED)) * width // min(width, WATCHED)


def floored(sd: Floats, features: int) -> Floats:
    """Keep a nearly constant feature, or sentinel, from ruling its block's distance."""
    blocks = [block for block in np.split(sd, [features]) if len(block)]
    return np.concatenate([np.maximum(block, np.median(block) / 2) for block in blocks])


def levelled(sd: Floats) -> Floats:
    """Floor SDs at their median, as even a small batch effect swamps the quieter genes."""
    return np.maximum(sd, np.median(sd))


def distance(z: Floats) -> Floats:
    """Give the RMS of the z-scores that are present."""
    absent = np.isnan(z)
    present = np.maximum(z.shape[1] - absent.sum(axis=1), 1)
    rms: Floats = np.sqrt(ordered_sum(np.where(absent, 0, z * z)) / present)
    return rms


def identical_share(x: Floats) -> Floats:
    """Give the share of present values that equal the commonest one."""
    # Single precision, so that averages of one constant still count as equal.
    values = np.sort(x.astype(np.float32), axis=1)
    position = np.arange(1, x.shape[1])
    run_start = np.maximum.accumulate(
        np.where(values[:, 1:] != values[:, :-1], position, 0), axis=1
    )
    longest = (position - run_start).max(axis=1, initial=0) + 1
    present = (~np.isnan(values)).sum(axis=1)
    # Among a handful of values a tie or two is ordinary; only total sameness counts.
    counts = (longest > 1) & ((present >= FEW_VALUES) | (longest == present))
    return np.where(counts, longest / np.maximum(present, 1), 0.0)


def structure(deviations: Floats, sd: Floats, axes: Floats) -> Floats:
    """Give the log of how much the reference's SDs and axes narrow a sample's deviations.

    A real sample strays most in the genes that vary most, and in genes that move together. With
    its ids shifted it does neither, and this is near zero.
    """
    present = ~np.isnan(deviations)
    count = np.maximum(present.sum(axis=1), 1)
    deviations = np.where(present, deviations, 0)
    z = deviations / sd
    plain, scaled = (np.log(ordered_sum(np.abs(v)) + 1e-300) for v in (deviations, z))
    by_sds = plain - scaled - ordered_sum(present * np.log(sd)) / count
    along = np.stack([ordered_sum(z * axis) for axis in axes], axis=1)
    share = ordered_sum(along * along) / (ordered_sum(z * z) + 1e-300)
    # Blanks shorten a sample along every axis, by about their number.
    gain: Floats = by_sds - np.log(1 - np.minimum(share * len(sd) / count, 0.99)) / 2
    return gain


def slope(x: Floats, mean: Floats) -> Floats:
    """Regress each sample's present values on the genes' means: 1 on their scale, 0.69 for ln."""
    present = ~np.isnan(x)
    centre = ordered_sum(present * mean) / np.maximum(present.sum(axis=1), 1)
    profile = present * (mean - centre[:, None])
    spread = np.maximum(ordered_sum(profile * profile), 1e-300)
    return ordered_sum(profile * np.where(present, x, 0)) / spread


class Inspector:
    """Holds measurements, features then sentinels, against a reference's frozen limits."""

    def __init__(self, quality: Quality, mean: Floats, sd: Floats, features: int) -> None:
        self._quality, self._mean, self._features = quality, mean, features
        self._sd = floored(sd, features)
        self._watched = watched(len(mean))
        self._levelled = levelled(sd[self._watched])
        self._axes = np.array(quality.structure.axes if quality.structure else [])

    def faults(self, x: Floats) -> dict[int, str]:
        """Give, by row, the first reason to refuse a sample."""
        quality, found = self._quality, {}
        z = (x - self._mean) / self._sd
        identical = identical_share(x.take(self._watched, axis=1))
        for row in np.flatnonzero(identical > quality.identical):
            found[int(row)] = (
                f"{identical[row]:.0%} of the values are identical: the assay may have failed, "
                "or blanks were filled with a constant"
            )
        blocks = zip(
            ("signature", "sentinel"),
            np.split(z, [self._features], axis=1),
            (quality.features, quality.sentinels),
            strict=True,
        )
        for name, block, limits in blocks:
            if limits is not None:
                found = self._distant(name, block, limits, x) | found
        return self._rescaled(x) | self._unstructured(x) | found

    def _distant(self, name: str, z: Floats, limits: Limits, x: Floats) -> dict[int, str]:
        far = distance(z)
        # A targeted panel has no sentinels, and still scores.
        judged = np.isnan(z).mean(axis=1) <= 0.5
        return {
            int(row): f"unlike the reference (distance {far[row]:.3g} on {name} features, limits "
            f"{limits.low:.3g} to {limits.high:.3g}): "
            + self._likely_cause(x[row], far[row] < limits.low)
            for row in np.flatnonzero(judged & ~((far >= limits.low) & (far <= limits.high)))
        }

    def _rescaled(self, x: Floats) -> dict[int, str]:
        if (limits := self._quality.slope) is None:
            return {}
        x = x.take(self._watched, axis=1)
        judged, found = np.isnan(x).mean(axis=1) <= 0.2, slope(x, self._mean[self._watched])
        return {
            int(row): f"its values span {found[row]:.2f} times the reference's range (limits "
            f"{limits.low:.2f} to {limits.high:.2f}): it may be logged to another base, or its ids "
            "shifted against the values"
            for row in np.flatnonzero(judged & ((found < limits.low) | (found > limits.high)))
        }

    def _unstructured(self, x: Floats) -> dict[int, str]:
        if self._quality.structure is None:
            return {}
        deviations = x.take(self._watched, axis=1) - self._mean[self._watched]
        judged = np.isnan(deviations).mean(axis=1) <= 0.2
        found = structure(deviations, self._levelled, self._axes)
        lacking = found < self._quality.structure.least
        reason = (
            "its genes do not vary as the reference's do: the ids may be shifted "
            "against the values, or it is another tissue"
        )
        return dict.fromkeys(np.flatnonzero(judged & lacking).tolist(), reason)

    def _likely_cause(self, x: Floats, too_near: bool) -> str:
        present = ~np.isnan(x)
        size = np.sqrt(np.mean(x[present] ** 2) / np.mean((self._mean**2 + self._sd**2)[present]))
        if size > 2 and self._quality.standardised:
            return "the reference was standardised, and these values seem not to be"
        if size > 2:
            return "the values are far larger, so they may be counts or not logged"
        if size < 0.6:
            return "the values are far smaller, so they may be log10, logged twice or standardised"
        if too_near:
            return "it is nearer the mean than a real sample, so it may be pooled or imputed"
        return (
            "the ids may be shifted against the values, or it comes from another platform or "
            "tissue, which needs a bridge"
        )
