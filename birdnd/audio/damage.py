"""What can be wrong with a recording, in the words that users read."""

STOPPED_EARLY = "reading stopped early"
CUT_SHORT = "the file is cut short"
WRONG_SIZE = "the header gives a wrong size; all of the sound was read"
RESERVED_SPACE = "the recording was not finished, and the empty space after it was left out"
CORRUPT = "corrupt stretches were read as silence"
NOT_FINITE = "samples that are not finite numbers were read as silence"
NO_SOUND = "the file holds no sound"
ONLY_ZEROS = "the file holds only zeros: space was reserved, but no sound was written to it"
UNKNOWN_FORMAT = "not a known audio format, or damaged beyond reading; try converting it to WAV"
# A longer gap in a file is taken for a garbled number.
LONGEST_GAP_S = 86_400


class UnreadableAudio(Exception):
    """Nothing in a file can be used. The message is the reason."""


def left_out(share: float) -> str:
    return (
        f"the last {max(share, 0.01):.0%} of the file was left out, "
        "because its times cannot be known after a corrupt stretch"
    )
