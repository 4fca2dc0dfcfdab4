"""Losses, augmentations and nocall methods: classes that a config file names by `_target_`.

Only the user's own configuration names code. What is stored of a component is its name and keys.
"""

import inspect
import pkgutil
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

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
    from omegaconf import OmegaConf

    if option not in options(group):
        return {}
    loaded = OmegaConf.to_container(OmegaConf.load(CONFIGS / group / f"{option}.yaml"))
    return cast(dict[str, Any], loaded)


class Plugin(Frozen):
    """The base of all components. A subclass declares its keys as annotated fields."""

    name: str

    def recorded(self) -> "Component":
        """With a digest of any code that is not birdnd's, so that editing that starts new runs."""
        sources = [_source(each) for each in type(self).__mro__[: -len(Plugin.__mro__)]]
        code = {"source_digest": digest(sources)} if self.is_foreign else {}
        return Component.model_validate(self.model_dump(mode="json") | code)

    @property
    def is_foreign(self) -> bool:
        return not type(self).__module__.startswith("birdnd.")


def _source(kind: type) -> str:
    if kind.__module__.startswith("birdnd."):
        return ""
    if file := getattr(sys.modules[kind.__module__], "__file__", None):
        return Path(file).read_text("latin-1")
    # A notebook has no file, but keeps the text of each function.
    return "".join(map(inspect.getsource, filter(inspect.isfunction, vars(kind).values())))


Built = TypeVar("Built", bound=Plugin)


class Component(Frozen):
    """A component's name and keys. One that comes from the configuration has a `target` too."""

    model_config = ConfigDict(extra="allow")

    name: Annotated[str, Field(pattern=r"^[A-Za-z][\w-]*$")]
    target: str | None = Field(default=None, alias="_target_", exclude=True)
    folders: tuple[Path, ...] = Field(default=(), alias="_folders_", exclude=True)

    @property
    def keys(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def is_foreign(self) -> bool:
        """Of a stored one: whether its code was the user's own."""
        return "source_digest" in self.keys

    def build(self, base: type[Built], section: str) -> Built:
        """`section` is where its keys stand in the configuration, such as loss."""
        assert self.target
        if not self.target.startswith("birdnd."):
            # Last, so that nothing in them can stand in for an installed package.
            places = (str(each.absolute()) for each in (*self.folders, Path()))
            sys.path += [each for each in places if each not in sys.path]
        try:
            kind = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{section}.{TARGET}={self.target} cannot be loaded: {error}. "
                "Write it as module.Class, with module.py in the --config-dir folder."
            ) from error
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise InputError(
                f"{section}.{TARGET}={self.target} must be a subclass of birdnd.{base.__name__}. "
                "docs/extending.md has an example."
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
        if built.is_foreign and self.name in options(section):
            raise InputError(
                f"birdnd has its own {section}={self.name}. Give {self.target} another name:, "
                "so that results tell them apart."
            )
        return built
