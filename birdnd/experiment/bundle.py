"""One file that runs birdnd on a Linux machine without a network, such as a Kaggle notebook.

It has a Python of its own, since a notebook's is too old, and so it touches none of its packages.
"""

import asyncio
import shutil
import subprocess
import sys
import tarfile
import uuid
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import rattler

from birdnd.components import CONFIGS
from birdnd.errors import InputError
from birdnd.experiment.jobs import Done, Jobs
from birdnd.installation import is_light, package_of
from birdnd.ownership import publishing, require_own
from birdnd.terminal import say
from birdnd.versions import installed_version

BUNDLE = "birdnd.run"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# The oldest C library that it runs on. pip takes only the wheels whose tag it is given.
GLIBC_MINOR = 28
GLIBC = f"2.{GLIBC_MINOR}"
WHEEL_TAGS = [f"manylinux_2_{minor}_x86_64" for minor in range(5, GLIBC_MINOR + 1)]
WHEEL_TAGS += ["manylinux2014_x86_64"]
# Hydra needs it, and it is published only as source.
UNBUILT = "antlr4-python3-runtime"
# The archive follows these lines. A folder gets its name only once it is whole.
LAUNCHER = """#!/bin/sh
set -e
folder="${{XDG_CACHE_HOME:-$HOME/.cache}}/birdnd-{name}"
if [ ! -d "$folder" ]; then
    mkdir -p "$folder.$$"
    sed '1,/^exec /d' "$0" | tar -xzf - --no-same-owner -C "$folder.$$"
    mv -T "$folder.$$" "$folder" || rm -r "$folder.$$"
fi
exec "$folder/bin/python{python}" -I -m birdnd "$@"
"""


def bundle(jobs: Jobs) -> Done[Path]:
    out = jobs[0].out
    require_own(out, [BUNDLE])
    with TemporaryDirectory() as temporary:
        root = Path(temporary, "root")
        site = root / f"lib/python{PYTHON}/site-packages"
        say(f"Downloading Python {PYTHON} and birdnd's libraries, for Linux")
        _add_python(root)
        _add_libraries(site, Path(temporary, "wheels"))
        _add_birdnd(site)
        with publishing(out) as staging:
            _pack(root, staging / BUNDLE)
    say(f"Wrote {out / BUNDLE}. In a notebook, type `!sh {BUNDLE}` in place of `birdnd`.")
    return Done([out / BUNDLE])


def _add_python(root: Path) -> None:
    linux = rattler.Subdir("linux-64")
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in (("__glibc", GLIBC), ("__unix", "0"))
    ]

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"python {PYTHON}.* *_cp{PYTHON.replace('.', '')}", "libstdcxx"],
            platforms=[linux, "noarch"],
            virtual_packages=system,
        )
        await rattler.install(
            records, root, platform=linux, execute_link_scripts=False, show_progress=False
        )

    try:
        asyncio.run(install())
    except Exception as error:
        # rattler's errors share no base class.
        raise InputError(
            f"Python could not be downloaded from conda-forge: {error}. "
            "Check the connection, then run again."
        ) from error


def _add_libraries(site: Path, wheels: Path) -> None:
    """In the versions that are installed here, so that the scores are the same."""
    needed = [each for each in metadata.requires("birdnd") or () if "extra ==" not in each]
    pinned = [_as_installed(package_of(each)) for each in needed if is_light(each)]
    _pip("wheel", "--no-deps", f"--wheel-dir={wheels}", _as_installed(UNBUILT))
    _pip(
        *("install", "--no-compile", "--only-binary=:all:", f"--find-links={wheels}"),
        *(f"--platform={tag}" for tag in WHEEL_TAGS),
        f"--target={site}",
        *pinned,
    )


def _as_installed(package: str) -> str:
    return f"{package}=={metadata.version(package)}"


def _pip(*arguments: str) -> None:
    done = subprocess.run([sys.executable, "-m", "pip", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise InputError(
            f"pip could not fetch birdnd's libraries:\n{done.stderr.strip()[-1000:]}\n"
            "Check the connection, then run again."
        )


def _add_birdnd(site: Path) -> None:
    shutil.copytree(Path(__file__).parents[1], site / "birdnd")
    shutil.copytree(CONFIGS, site / "birdnd/configs", dirs_exist_ok=True)
    (about := site / f"birdnd-{installed_version()}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Name: birdnd\nVersion: {installed_version()}\n")


def _pack(root: Path, path: Path) -> None:
    def runnable(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        """Windows keeps no mark of which files are programs."""
        is_spare = Path(member.name).name in ("__pycache__", "tests", "conda-meta")
        return None if is_spare else member.replace(mode=0o755, uname="", gname="", deep=False)

    with path.open("wb") as file:
        file.write(LAUNCHER.format(name=uuid.uuid4().hex, python=PYTHON).encode())
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
            archive.add(root, ".", filter=runnable)
