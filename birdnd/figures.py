"""Numbers as text."""


def figure(value: float, spec: str = ".3f") -> str:
    """A score just under 1 gets more decimals, since a threshold of 1 means never."""
    text = format(value, spec)
    if not 0.95 < value < 1 or text.rstrip("0").rstrip(".") != "1":
        return text
    # Up to three digits after the run of nines.
    nines = len(decimals := f"{value:.17f}"[2:]) - len(decimals.lstrip("9"))
    return f"{value:.{nines + 3}f}".rstrip("0")


def duration(seconds: float) -> str:
    """No more exact than an estimate deserves."""
    if seconds < 50:
        return "under a minute"
    if seconds < 90:
        return "about a minute"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {round(seconds / 1800) / 2:g} hours"


def length(seconds: float) -> str:
    """Of audio."""
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
