"""The base of every declared thing: frozen, strict about keys, and compared by value."""

import threading
from collections.abc import Mapping
from inspect import Parameter, Signature
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, get_type_hints

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator
from typing_extensions import Self

from sima_kernels.caching import cached_property
from sima_kernels.errors import unknown
from sima_kernels.float_mode import in_default_mode
from sima_kernels.locks import importing

_building = threading.RLock()


class _TakesPositions(type(BaseModel)):  # type: ignore[misc]
    """Lets fields be given by position. With an `__init__`, nested models are validated twice."""

    @in_default_mode
    def __call__(cls, /, *values: Any, **fields: Any) -> Any:
        if values:
            names = _arguments(cls)
            if len(values) > len(names) or any(name in fields for name in names[: len(values)]):
                raise TypeError(f"{cls.__name__} takes {', '.join(names)}, each once")
            fields.update(zip(names, values))
        if not cls.__pydantic_complete__:
            cls.model_rebuild()
        return super().__call__(**fields)

    @property
    def __signature__(cls) -> Signature:
        """For `help`. pydantic's own comes only after first use, and is full of validators."""
        fields = {name: cls.model_fields[name] for name in _arguments(cls)}
        annotations = {name: field.annotation for name, field in fields.items()}
        types = get_type_hints(SimpleNamespace(__annotations__=annotations))
        parameters: list[Parameter] = []
        kind: Any = Parameter.POSITIONAL_OR_KEYWORD
        for name, field in fields.items():
            default = Parameter.empty if field.is_required() else field.default
            # A signature cannot have a required position after an optional one.
            if field.is_required() and any(it.default is not it.empty for it in parameters):
                kind = Parameter.KEYWORD_ONLY
            parameters.append(Parameter(name, kind, default=default, annotation=types[name]))
        return Signature(parameters)

    @__signature__.setter
    def __signature__(cls, pydantics_own: object) -> None:
        pass


def _arguments(model: Any) -> list[str]:
    """The fields of a class, without the one that only names it."""
    return [name for name in model.model_fields if name not in ("kind", "op")]


if TYPE_CHECKING:
    _Base = BaseModel
else:

    class _Base(BaseModel, metaclass=_TakesPositions):
        model_config = ConfigDict(defer_build=True)


class Model(_Base):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ignored_types=(cached_property,)
    )

    if TYPE_CHECKING:

        def __init__(self, /, *values: Any, **fields: Any) -> None: ...

    @classmethod
    @in_default_mode
    def model_validate(cls, *args: Any, **options: Any) -> Self:
        if not cls.__pydantic_complete__:
            cls.model_rebuild()
        return super().model_validate(*args, **options)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """A class is built on first use. Halfway through, it would validate as its parent does."""
        with importing(), _building:
            return super().model_rebuild(**options)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and not data.keys() <= cls.model_fields.keys():
            key = next(key for key in data if key not in cls.model_fields)
            raise unknown(
                "key",
                key,
                [name for name in cls.model_fields if name != "kind"],
                field=str(key)[:80],
            )
        return data

    def _given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}

    def _fill_in(self, name: str, value: object) -> None:
        """Fill in a field whose default depends on the others."""
        object.__setattr__(self, name, value)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with some fields changed, validated again."""
        return self.model_validate({**self._given(), **(update or {})})

    def __copy__(self) -> Self:
        return self.model_copy()

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self.model_copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).model_validate, (self._given(),)

    def _identity(self) -> object:
        return comparable({name: getattr(self, name) for name in type(self).model_fields})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or type(other) is not type(self):
            return False
        return self is other or self._identity() == other._identity()

    def __hash__(self) -> int:
        if "_hash" not in self.__dict__:
            self._fill_in("_hash", hash(self._identity()))
        return self.__dict__["_hash"]  # type: ignore[no-any-return]


def comparable(value: object) -> object:
    """A hashable stand-in that is equal exactly where the values give the same results."""
    if isinstance(value, np.ndarray):
        exact = value.astype(np.float64) if value.dtype.kind == "f" else value
        return value.shape, exact.tobytes()
    if isinstance(value, dict):
        return tuple((key, comparable(each)) for key, each in value.items())
    # repr tells 1 from 1.0 and 0.0 from -0.0, and makes NaN equal to itself.
    return repr(value) if isinstance(value, int | float) else value
