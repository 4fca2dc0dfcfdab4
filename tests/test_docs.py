import re
from pathlib import Path

from birdnd.config import parse_jobs
from tests.support import settings_of

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def test_every_key_is_documented():
    keys = []
    for name, value in settings_of().model_dump().items():
        keys += (
            [f"{name}.{part}" for part in value if part != "name"]
            if isinstance(value, dict)
            else [name]
        )
    assert [key for key in keys if not re.search(rf"`{re.escape(key)}[`=]", TEXT)] == []


def test_the_overrides_in_documented_commands_are_valid():
    lines = re.findall(r"^    birdnd (.*)", TEXT, re.MULTILINE)
    assert lines
    for words in map(str.split, lines):
        assert parse_jobs([word for word in words if "=" in word], sweep="-m" in words)
