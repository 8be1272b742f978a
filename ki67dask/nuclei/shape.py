"""The settings that size a UV-Net."""

from dataclasses import dataclass

STAGES = 4  # of a V-block


@dataclass(frozen=True)
class Shape:
    """The size of a UV-Net.

    Attributes
    ----------
    depth : Poolings on the way down.
    width : Channels that enter the first V-block (the paper's f); a multiple of 4.
    stem : Stride of the first convolution, undone by a pixel shuffle at the end.
        1 works at full resolution, as the paper does.
    """

    depth: int = 2
    width: int = 32
    stem: int = 4

    def __post_init__(self) -> None:
        if not 1 <= self.depth <= 5 or self.stem not in (1, 2, 4):
            raise ValueError("depth must be 1 to 5, and stem 1, 2 or 4")
        if self.width % STAGES or not 0 < self.width <= 128:
            raise ValueError("width must be a multiple of 4, up to 128")


PAPER_SHAPE = Shape(depth=4, width=16, stem=1)
