"""Find the boxes that lie on a better one."""

import numpy as np

from fastlm.kernels.runtime.jit import kernel

_SAME = 0.4  # the intersection over union from which two boxes are on one face
_WITHIN = 0.65  # the share of a doubtful box that may lie in a better one


@kernel
def mark_repeats(
    boxes: np.ndarray,
    images: np.ndarray,
    merits: np.ndarray,
    doubtful: np.ndarray,
    order: np.ndarray,
    repeats: np.ndarray,
) -> None:
    """`order` sorts the (n, 4) boxes by image and then by left side, so few pairs are compared."""
    for place in range(order.size):
        one = order[place]
        for other in order[place + 1 :]:
            if images[other] != images[one] or boxes[other, 0] >= boxes[one, 2]:
                break
            worse, better = (one, other) if merits[one] < merits[other] else (other, one)
            a, b = boxes[worse], boxes[better]
            shared = (min(a[2], b[2]) - max(a[0], b[0])) * (min(a[3], b[3]) - max(a[1], b[1]))
            own, theirs = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
            inside = doubtful[worse] and shared > _WITHIN * own
            repeats[worse] |= inside or shared > _SAME * (own + theirs - shared)
