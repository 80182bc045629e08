"""The extents that a shapeless trace shows to the user's code."""

from typing import NoReturn

from sima_kernels.errors import KernelError


class Extent:
    """An extent in a shapeless trace, which has no value to go stale."""

    def _refuse(self, *others: object) -> NoReturn:
        advice = "use -1 in reshape, open-ended slices, or jit without shapeless=True"
        raise KernelError(
            "trace", "", f"a shapeless trace cannot use an extent as a number; {advice}"
        )

    def __repr__(self) -> str:
        return "?"


for _name in "add sub mul truediv floordiv mod divmod pow lshift rshift and or".split():  # noqa: SIM905
    setattr(Extent, f"__{_name}__", Extent._refuse)
    setattr(Extent, f"__r{_name}__", Extent._refuse)
for _name in "index int float bool neg abs eq ne lt le gt ge hash array".split():  # noqa: SIM905
    setattr(Extent, f"__{_name}__", Extent._refuse)


def refuse_extent(value: object) -> None:
    if isinstance(value, Extent):
        value._refuse()
