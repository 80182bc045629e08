"""The buffers of cameras and video decoders: where each sample of a pixel lies."""

from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BeforeValidator

from sima_kernels.errors import invalid
from sima_kernels.spec.fields import Count, Positive, Side, listing, one_of, ordered
from sima_kernels.spec.model import Model

FormatName = Literal["gray", "rgb", "bgr", "rgba", "bgra", "nv12", "nv21", "i420", "yuyv", "uyvy"]
Color = Literal["bt601", "bt709", "bt601_full", "bt709_full"]


class Samples(NamedTuple):
    """One component: its plane, its first byte in a row, and the bytes from sample to sample."""

    plane: int
    first: int
    step: int


class Format(NamedTuple):
    """A pixel format. Its components are Y, U and V if it has `chroma`, and else R, G and B."""

    components: tuple[Samples, Samples, Samples]
    # The rows and columns of pixels that share one U and one V.
    chroma: tuple[int, int] | None = None

    @property
    def pixel_bytes(self) -> int:
        """In the first plane."""
        return self.components[0].step


FORMATS: dict[FormatName, Format] = {
    "gray": Format((Samples(0, 0, 1), Samples(0, 0, 1), Samples(0, 0, 1))),
    "rgb": Format((Samples(0, 0, 3), Samples(0, 1, 3), Samples(0, 2, 3))),
    "bgr": Format((Samples(0, 2, 3), Samples(0, 1, 3), Samples(0, 0, 3))),
    "rgba": Format((Samples(0, 0, 4), Samples(0, 1, 4), Samples(0, 2, 4))),
    "bgra": Format((Samples(0, 2, 4), Samples(0, 1, 4), Samples(0, 0, 4))),
    "nv12": Format((Samples(0, 0, 1), Samples(1, 0, 2), Samples(1, 1, 2)), chroma=(2, 2)),
    "nv21": Format((Samples(0, 0, 1), Samples(1, 1, 2), Samples(1, 0, 2)), chroma=(2, 2)),
    "i420": Format((Samples(0, 0, 1), Samples(1, 0, 1), Samples(2, 0, 1)), chroma=(2, 2)),
    "yuyv": Format((Samples(0, 0, 2), Samples(0, 1, 4), Samples(0, 3, 4)), chroma=(1, 2)),
    "uyvy": Format((Samples(0, 1, 2), Samples(0, 0, 4), Samples(0, 2, 4)), chroma=(1, 2)),
}


class Plane(NamedTuple):
    offset: int
    pitch: int
    rows: int

    @property
    def end(self) -> int:
        return self.offset + self.pitch * self.rows


class Frame(Model):
    """A camera's or a video decoder's buffer.

    `color` is the standard and range of a YUV format. `pitch` is the bytes from one row of the
    first plane to the next, and `plane_offsets` the byte at which each plane starts.
    """

    height: Side
    width: Side
    # A name that is spelled nearly alike means other pixels: yv12 is not nv12.
    format: Annotated[FormatName, one_of("format", *FORMATS, guess=False)]
    color: Annotated[Color, one_of("color", *get_args(Color), guess=False)] | None = None
    pitch: Positive | None = None
    plane_offsets: Annotated[tuple[Count, ...], listing(3), BeforeValidator(ordered)] | None = None

    def model_post_init(self, context: Any) -> None:
        chroma = FORMATS[self.format].chroma
        if chroma and not self.color:
            choices = "bt601 or bt709 (limited range), bt601_full or bt709_full"
            raise invalid("color", f"is required for {self.format}; use {choices}")
        if self.color and not chroma:
            raise invalid("color", f"is only for YUV formats; leave it out for {self.format}")
        for field, shared_by in zip(("height", "width"), chroma or ()):
            if (extent := getattr(self, field)) % shared_by:
                reason = f"two pixels of {self.format} share their chroma"
                raise invalid(field, f"is {extent}, but must be even, because {reason}")
        self._check_pitch()
        self._check_offsets()

    def _check_pitch(self) -> None:
        if self.pitch is None:
            return
        if self.pitch < self.row_bytes:
            row = f"a row of {self.width} {self.format} pixels takes {self.row_bytes} bytes"
            raise invalid("pitch", f"is {self.pitch}, but {row}")
        if self.format == "i420" and self.pitch % 2:
            reason = "the chroma rows of i420 have half of it"
            raise invalid("pitch", f"is {self.pitch}, but must be even, because {reason}")

    def _check_offsets(self) -> None:
        if self.plane_offsets is None:
            return
        given, wanted = len(self.plane_offsets), len(self._plane_sizes)
        if given != wanted:
            rule = f"one for each plane, and {self.format} has {wanted}"
            raise invalid("plane_offsets", f"has {given} entries, but needs {rule}")
        in_memory = sorted(enumerate(self.planes), key=lambda numbered: numbered[1].offset)
        for (before, earlier), (after, later) in pairwise(in_memory):
            if later.offset < earlier.end:
                other = f"plane {before}, which takes bytes {earlier.offset} to {earlier.end - 1}"
                raise invalid(f"plane_offsets[{after}]", f"{later.offset} overlaps {other}")

    @property
    def row_bytes(self) -> int:
        """The bytes of one row of the first plane, without padding."""
        return self.width * FORMATS[self.format].pixel_bytes

    @property
    def _plane_sizes(self) -> list[tuple[int, int]]:
        """Each plane's pitch and rows."""
        pitch = self.pitch or self.row_bytes
        in_chroma_planes = {each.plane: each for each in FORMATS[self.format].components[1:]}
        # A chroma plane has a sample for each 2 x 2 pixels.
        return [(pitch, self.height)] + [
            (pitch * samples.step // 2, self.height // 2)
            for plane, samples in in_chroma_planes.items()
            if plane > 0
        ]

    @property
    def planes(self) -> tuple[Plane, ...]:
        """The offset, pitch and rows of each plane."""
        sizes = self._plane_sizes
        packed = accumulate((pitch * rows for pitch, rows in sizes), initial=0)
        return tuple(Plane(at, *size) for at, size in zip(self.plane_offsets or packed, sizes))

    @property
    def storage_bytes(self) -> int:
        """The size of a buffer that ends with the last row of its last plane."""
        return max(plane.end for plane in self.planes)
