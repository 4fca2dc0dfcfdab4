"""Bare AAC has neither timestamps nor a steady bit rate, so its times end at the first damage."""

from birdnd.audio.view import View

HEADER_BYTES, READ_BYTES = 7, 1 << 20


def intact_end(view: View) -> int:
    """The byte at which frames, and tags between them, stop following one another."""
    position = view.after_id3()
    while len(content := view.at(position, READ_BYTES)) >= HEADER_BYTES:
        offset = 0
        while offset + HEADER_BYTES <= len(content):
            header = int.from_bytes(content[offset : offset + 6])
            size = header >> 5 & 0x1FFF
            if header >> 32 & 0xFFF6 != 0xFFF0 or size < HEADER_BYTES:
                break
            offset += size
        following = view.after_id3(position + offset)
        if following == position:
            break
        position = following
    return min(position, view.size)
