"""Numbers as text."""


def figure(value: float, spec: str = ".3f") -> str:
    """A score just under 1 gets more decimals, since a threshold of 1 means never."""
    text = format(value, spec)
    if not 0.95 < value < 1 or text.rstrip("0").rstrip(".") != "1":
        return text
    # Up to three digits after the run of nines.
    nines = len(decimals := f"{value:.17f}"[2:]) - len(decimals.lstrip("9"))
    return f"{value:.{nines + 3}f}".rstrip("0")
