"""A section: the typed, frozen settings under one prefix, validated by pydantic."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from hoipipe.errors import SettingError, suggest

T = TypeVar("T")
Count = Annotated[int, Field(ge=1)]
AUTO = "auto"
TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
RANGE_ERRORS = ("greater_than_equal", "less_than_equal", "finite_number")


def setting(
    default: T, doc: str, low: float | None = None, high: float | None = None, why: str = ""
) -> T:
    """Declare a field of a `Section`. If its type admits None, users write that as `auto`.

    `why` is the reason for the default, which the manual shows.
    """
    field: T = Field(default, description=doc, ge=low, le=high, json_schema_extra={"why": why})
    return field


def show(value: Any) -> str:
    """Format a value as `--set` takes it."""
    if value is None:
        return AUTO
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return ",".join(map(show, value))
    return str(value)


def _item_type(annotation: Any) -> Any:
    """Return the type of one value of a field: `int` for `int | None` and for `tuple[int, ...]`."""
    while get_args(annotation) and get_origin(annotation) is not Literal:
        annotation = get_args(annotation)[0]
    return annotation


def _plain_item(value: Any, item_type: Any) -> Any:
    """Strip a value, and turn a path or a misplaced bool into text: pydantic would read `true` as 1."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bool) and item_type is not bool:
        value = show(value)
    return value.strip() if isinstance(value, str) else value


class Section(BaseModel):
    """The settings under one `prefix`. A subclass declares each as an annotated `setting`.

    `added` holds the settings that came after the first release, each with the value that gives the
    behaviour from before it. With that value a setting is in no key, and older model files get it.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )
    prefix: ClassVar[str]
    added: ClassVar[dict[str, Any]] = {}

    @field_validator("*", mode="before")
    @classmethod
    def _as_users_write(cls, value: Any, info: ValidationInfo) -> Any:
        """Read `auto` as None, and text as a list with commas between its items."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        item_type = _item_type(annotation)
        if get_origin(annotation) in (tuple, list):
            if isinstance(value, str):
                value = [item for item in value.split(",") if item]
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(_plain_item(item, item_type) for item in items)
        value = _plain_item(value, item_type)
        if type(None) in get_args(annotation) and show(value) == AUTO:
            return None
        return value

    @classmethod
    def of(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Build from values by short name, or raise `SettingError`. Other settings keep their defaults.

        Messages use `prefix`, if the user knows the settings under another prefix than the class's.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            prefix = prefix or cls.prefix
            if not first["loc"]:
                raise SettingError(f"{prefix}.*: {first['msg']}") from None
            name = str(first["loc"][0])
            full_name = f"{prefix}.{name}"
            if name not in values:
                raise SettingError(f"{full_name} needs a value", full_name) from None
            message = f"{full_name}={show(values[name])} {cls._fault(name, first)}"
            raise SettingError(message, full_name) from None

    @classmethod
    def _fault(cls, name: str, error: Mapping[str, Any]) -> str:
        """Describe what is wrong with a setting's value, from pydantic's error."""
        field = cls.model_fields[name]
        if error["type"] == "value_error":
            return str(error["ctx"]["error"])
        if choices := cls.choices(name):
            return f"is not allowed; {suggest(str(error['input']), choices)}"
        if error["type"] not in RANGE_ERRORS:
            return f"must be {TYPE_NAMES.get(_item_type(field.annotation), 'of another type')}"
        limits = dict(error.get("ctx", {}))  # the one that was passed, which may be an item's
        for rule in field.metadata:
            limits |= {key: getattr(rule, key) for key in ("ge", "le") if hasattr(rule, key)}
        if "ge" in limits and "le" in limits:
            return f"is out of range: it must be from {limits['ge']:.10g} to {limits['le']:.10g}"
        if "ge" in limits:
            return f"is out of range: it must be at least {limits['ge']:.10g}"
        return f"is out of range: {error['msg'].lower()}"

    @classmethod
    def choices(cls, name: str) -> tuple[str, ...]:
        """Return the words that a setting allows, or () if it is not limited to a list."""
        item_type = _item_type(cls.model_fields[name].annotation)
        return get_args(item_type) if get_origin(item_type) is Literal else ()

    @classmethod
    def meaning(cls, name: str) -> str:
        """Return a setting's description, with the words that it allows."""
        description = cls.model_fields[name].description or ""
        choices = cls.choices(name)
        return f"{description} ({', '.join(choices)})" if choices else description

    def changed(self, **values: Any) -> Self:
        """Return a validated copy with these values."""
        return self.of(dict(self) | values)

    def pick(self, *names: str, prefix: str = "") -> dict[str, Any]:
        """Return the named settings, or all of them, by full name. Paths become strings."""
        values = {
            f"{prefix or self.prefix}.{name}": getattr(self, name) for name in names or dict(self)
        }
        return {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in values.items()
        }

    def keyed(self, *names: str) -> dict[str, Any]:
        """Return `pick` for a cache key: without the `added` settings that have their old value."""
        unchanged = {f"{self.prefix}.{name}": value for name, value in self.added.items()}
        return {
            name: value
            for name, value in self.pick(*names).items()
            if name not in unchanged or value != unchanged[name]
        }


class OwnSettings(Section):
    """Base class of a plug-in's settings. The plug-in holds a subclass as its `Settings`.

    Declare each as `width: int = 64`, or with a description and limits by `setting`. A file that a
    setting names is in the cache's keys by its content, and so is a folder that a `Path` names.
    """

    # Empty stands for the prefix of the plug-in's role, such as `head`.
    prefix: ClassVar[str] = ""
