"""What holds for a benchmark's images and classes. `metrics.protocols` has how each is scored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Benchmark:
    """The benchmark that a split belongs to.

    A `published` one has a fixed list of classes, labels that can be trusted to be in pixels, and
    file names that each stand for one photograph, in whatever folder. With `reuses_image_numbers`,
    an image's number says which image it is only within its split.
    """

    name: str
    published: bool
    reuses_image_numbers: bool = False


VCOCO = Benchmark("vcoco", published=True)
HICODET = Benchmark("hicodet", published=True, reuses_image_numbers=True)
CUSTOM = Benchmark("custom", published=False)  # a user's own labels or photographs
