"""How far the world turned out from the video that the model predicted."""

from torch import Tensor


def surprise(predicted: Tensor, observed: Tensor) -> Tensor:
    """The RMS distance of two chunks' latents, each 1 × channels × frames × height × width.

    At each place in the image, the nearest pair of a predicted and an observed frame counts. So an
    arm that is early or late, as it is whenever chunks overlap, is hardly a surprise.
    """
    differences = predicted.float()[0, :, :, None] - observed.float()[0, :, None]
    return differences.square().mean(dim=0).amin(dim=(0, 1)).mean().sqrt()
