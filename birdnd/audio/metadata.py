"""When and where a recording was made, as far as the recorder or the path tells."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path, PurePosixPath

from birdnd.audio.riff import chunks

MOST_HEADER_BYTES = 1 << 16
AUDIOMOTH = re.compile(
    r"Recorded at (\d\d:\d\d:\d\d \d\d/\d\d/\d{4}) \(UTC(?:([+-])(\d+)(?::(\d+))?)?\)"
)
TIME_IN_NAME = re.compile(
    r"(?<!\d)(\d{8})[_T$-](\d{6})(?!\d)(Z|[+-](?:0\d|1[0-4])(?:00|30|45)(?!\d))?"
)
# Recorders make folders like these, which say nothing about the site.
NOT_A_SITE = re.compile(r"data\d*|audio|recordings|\d{4}([-_]?\d\d){0,2}", re.IGNORECASE)


def read_origin(path: Path, name: str) -> tuple[datetime | None, str]:
    """The start time, with a zone only if the recorder gives one, and the site.

    `name` is the path below the input folder. Its first folder, or else what the file's name
    has before the time, stands for a site that the recorder does not name.
    """
    headers = _headers(path)
    guano = {
        key.strip(): value.strip("\0 \r\t")
        for key, _, value in (line.partition(":") for line in headers.get(b"guan", "").split("\n"))
    }
    in_name = TIME_IN_NAME.search(path.stem)
    start = None
    # In rising order of trust. A time that is no real date is passed over.
    with suppress(ValueError):
        if in_name:
            start = datetime.fromisoformat(f"{in_name[1]}T{in_name[2]}{in_name[3] or ''}")
    with suppress(ValueError):
        start = _audiomoth_time(headers.get(b"LIST", "")) or start
    with suppress(ValueError):
        stamped = datetime.fromisoformat(
            re.sub(r"([+-])(\d:\d\d)$", r"\g<1>0\2", guano.get("Timestamp", ""))
        )
        if stamped.tzinfo or not (start and start.tzinfo):
            start = stamped
    folders = [part for part in PurePosixPath(name).parts[:-1] if not NOT_A_SITE.fullmatch(part)]
    prefix = path.stem[: in_name.start()].strip("_- ") if in_name else ""
    # GUANO has no standard field for it, so any namespace will do.
    named = next((value for key, value in guano.items() if key.split("|")[-1] == "Site Name"), "")
    return start, named or (folders[0] if folders else prefix)


def _headers(path: Path) -> dict[bytes, str]:
    found: dict[bytes, str] = {}
    with suppress(OSError), path.open("rb") as file:
        if file.read(4) in (b"RIFF", b"RF64"):
            for chunk in chunks(file):
                if chunk.name in (b"guan", b"LIST"):
                    text = file.read(min(chunk.size, MOST_HEADER_BYTES)).decode(errors="replace")
                    found[chunk.name] = found.get(chunk.name, "") + text
    return found


def _audiomoth_time(comment: str) -> datetime | None:
    match = AUDIOMOTH.search(comment)
    if not match:
        return None
    offset = timedelta(hours=int(match[3] or 0), minutes=int(match[4] or 0))
    zone = timezone(-offset if match[2] == "-" else offset)
    return datetime.strptime(match[1], "%H:%M:%S %d/%m/%Y").replace(tzinfo=zone)
