"""Losses, augmentations and nocall methods: classes that a config file names by `_target_`.

Only the user's own configuration names code. What is stored of a component is its name and keys.
"""

import importlib
import inspect
import linecache
import pkgutil
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import ConfigDict, Field, ValidationError

from birdnd.errors import InputError, invalid_value, suggestion
from birdnd.storage import digest
from birdnd.values import Frozen

_PACKAGE = Path(__file__).parent
# A wheel has them inside the package, and a checkout beside it.
CONFIGS = next(filter(Path.is_dir, (_PACKAGE / "configs", _PACKAGE.with_name("configs"))))
TARGET = "_target_"


def options(group: str, folders: Iterable[Path] = ()) -> list[str]:
    """The choices for a config group: birdnd's own, and those in the user's `folders`."""
    files = (path for folder in (CONFIGS, *folders) for path in (folder / group).glob("*.yaml"))
    return sorted({path.stem for path in files})


@cache
def shipped(group: str, option: str) -> dict[str, Any]:
    """The keys of one of birdnd's own options, or none if it has no such option."""
    return read_config(CONFIGS / group / f"{option}.yaml") if option in options(group) else {}


def read_config(path: Path) -> dict[str, Any]:
    # Imported late, since `birdnd.Model` needs no configuration.
    from omegaconf import OmegaConf

    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(path)))


# The source of each class that is not birdnd's, as it was when Python ran it.
_SOURCES: dict[type, str] = {}


class Plugin(Frozen):
    """The base of all components. A subclass declares its keys as annotated fields."""

    name: str

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        if not cls.__module__.startswith("birdnd."):
            _SOURCES[cls] = _source(cls)

    def recorded(self) -> Component:
        """With a digest of any code that is not birdnd's, so that editing that starts new runs."""
        sources = [_SOURCES[each] for each in type(self).__mro__ if each in _SOURCES]
        code = {"source_digest": digest(sources)} if sources else {}
        return Component.model_validate(self.model_dump(mode="json") | code)

    def try_out(self) -> None:
        """Raise an InputError if a user's subclass does not do what its base asks."""


def _source(kind: type) -> str:
    if file := getattr(sys.modules[kind.__module__], "__file__", None):
        return Path(file).read_text("latin-1")
    # A notebook has no file, but keeps the text of each cell.
    codes = (each.__code__ for each in vars(kind).values() if inspect.isfunction(each))
    return repr([(each.co_code, linecache.getlines(each.co_filename)) for each in codes])


def _class_named(target: str, folders: Sequence[Path]) -> object:
    """As its file is now, also in a session that imported it before an edit."""
    if target.startswith("birdnd."):
        return pkgutil.resolve_name(target)
    # Last, so that nothing in them can stand in for an installed package.
    places = [str(each.absolute()) for each in (*folders, Path())]
    sys.path += [each for each in places if each not in sys.path]
    importlib.invalidate_caches()
    module = importlib.import_module(target.rpartition(".")[0])
    own = PathFinder.find_spec(module.__name__, places[:-1])
    if (
        own
        and own.origin
        and "." not in module.__name__
        and own.origin != vars(module).get("__file__")
    ):
        raise ImportError(f"Python has another module of that name, so rename {own.origin}")
    kind = pkgutil.resolve_name(target)
    if kind in _SOURCES and kind.__module__ != "__main__" and _SOURCES[kind] != _source(kind):
        return getattr(importlib.reload(sys.modules[kind.__module__]), kind.__name__)
    return kind


class Component(Frozen):
    """A component's name and keys. One that comes from the configuration has a `target` too."""

    model_config = ConfigDict(extra="allow")

    name: Annotated[str, Field(pattern=r"^[A-Za-z][\w-]*$")]
    target: str | None = Field(default=None, alias="_target_", exclude=True)
    folders: tuple[Path, ...] = Field(default=(), alias="_folders_", exclude=True)

    def __str__(self) -> str:
        """For people: its name, and those of its keys that are in effect."""
        keys = (f"{k} = {v}" for k, v in self.keys.items() if v and k != "source_digest")
        return ", ".join([self.name, *keys])

    @property
    def keys(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def is_foreign(self) -> bool:
        """Of a stored one: whether its code was the user's own."""
        return "source_digest" in self.keys

    def build[Built: Plugin](self, base: type[Built], section: str) -> Built:
        """`section` is where its keys stand in the configuration, such as loss."""
        assert self.target
        try:
            kind = _class_named(self.target, self.folders)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{section}.{TARGET}={self.target} cannot be loaded: {error}. It must be "
                "module.Class, with module.py in the --config-dir folder and its imports installed."
            ) from error
        if not (isinstance(kind, type) and issubclass(kind, base)) or "__init__" in vars(kind):
            raise InputError(
                f"{section}.{TARGET}={self.target} must be a subclass of birdnd.{base.__name__}, "
                "with fields in place of an __init__. docs/extending.md has an example."
            )
        try:
            built = kind.model_validate({"name": self.name, **self.keys})
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join([section, *map(str, first["loc"][:1])])
            if first["type"] != "extra_forbidden":
                raise invalid_value(key, first) from error
            known = [f"{section}.{name}" for name in kind.model_fields]
            raise InputError(
                f"{self.target} has no key {key}.{suggestion(key, known)} "
                "Drop it, or declare it as a field of that class."
            ) from error
        if kind in _SOURCES and self.name in options(section):
            raise InputError(
                f"birdnd has its own {section}={self.name}. Give {self.target} another name:, "
                "so that results tell them apart."
            )
        built.try_out()
        return built
