"""What was found in the model, in sentences."""

import math

import numpy as np

from infsup.compiler.estimation.linear.setting import Setting
from infsup.compiler.sets.ellitope.majorant import product_entries
from infsup.compiler.sets.ellitope.region import Region
from infsup.runtime.wording import rounded_up

OUTER = "The risk is proved on a simpler set that holds the model's, so it may be larger than it need be."
AT_WORST = "The design takes each variance at its largest, so the risk may be larger than it need be."
THROUGH_EUCLIDEAN = "The loss is bounded through the Euclidean error, so the risk may be larger than it need be."


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def is_outer(region: Region, with_products: bool) -> bool:
    """Rays do not count: an estimate of finite risk is unbiased along them in both senses."""
    views = [v for v in region.views if not (with_products and v.vertices is not None and product_entries(v))]
    return any(v.is_outer for v in region.every) or any(len(v.cuts) or v.thin or v.offsets is not None for v in views)


def structure(setting: Setting, with_products: bool) -> list[str]:
    region, sentences = setting.region, []
    if len(region.views) == 1:
        body = region.views[0].body
        kind = "a spectratope" if body.heights else "an ellitope"
        sentences.append(f"{kind} of dimension {body.dimension:,} with {counted(body.limits.count, 'constraint')}")
    elif region.views:
        largest = max(view.body.dimension for view in region.views)
        sentences.append(f"{len(region.views):,} ellitopes of dimension up to {largest:,}")
    if region.points.shape[1]:
        sentences.append(counted(region.points.shape[1], "vertex", "vertices"))
    sentences = [f"the signals lie in {'the hull of ' * (region.count > 1)}{' and '.join(sentences)}"]
    if region.lines.size:
        free = counted(int(np.linalg.matrix_rank(region.lines / np.abs(region.lines).max(axis=0))), "direction")
        rays = ", counting rays as lines" if any(view.has_rays for view in region.every) else ""
        sentences.append(f"the set is unbounded in {free}{rays}, along which the estimate is unbiased")
    if is_outer(region, with_products):
        is_tightened = with_products and any(map(product_entries, region.views))
        sentences.append(f"this is an outer set{', tightened by products of its constraints' * is_tightened}")
    for observation, _ in setting.features.varying:
        sentences.append(f"the variance of `{observation.name}` is bounded by an affine function of the signals")
    return sentences


def near_optimality(setting: Setting) -> list[str]:
    """Juditsky and Nemirovski's factors, with their quantities replaced by bounds that need no solve."""
    region, features = setting.region, setting.features
    if len(region.every) > 1 or region.is_lifted or not region.views[0].is_exact or region.views[0].body.heights:
        return []
    body = region.views[0].body
    count = body.limits.count
    factor = rounded_up(2 * math.sqrt(math.log(5 * count)), 3)
    sentences = [
        "no linear estimate has a smaller risk"
        if count == 1
        else f"in theory the risk is within a factor {factor} of the best linear estimate's"
    ]
    is_white = not features.is_subgaussian and not setting.reduced.exact.size
    if is_white and not region.lines.size and not body.limits.allowance and setting.pilot > 0:
        spans = np.abs(setting.reduced.wanted)
        largest = min(np.sum(spans**2), spans.sum(axis=0).max() * spans.sum(axis=1).max()) * body.radius**2
        factor = rounded_up(math.sqrt(6 * math.log(8 * largest * count / setting.pilot)), 3)
        sentences.append(f"in theory it is within a factor {factor} of the best risk of any estimate")
    return sentences
