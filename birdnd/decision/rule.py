"""The one rule that turns logits into calls, for tuning, evaluation and prediction alike.

logits: [window, species]. outlier: the detectors' outlier logits, [window, group], with NaN
where a detector is absent or was not run. group_of: [species].
"""

import numpy as np
from pydantic import Field

from birdnd.arrays import Flags, Floats, Integers
from birdnd.values import AskedRule, Frozen, Rule, is_none

# A cutoff that no logit passes. It is finite so that JSON can hold it.
OPEN = 1e9
# Beyond this a probability is 0 or 1, and twice this would overflow exp in 32 bits.
LOGIT_LIMIT = 40.0
# The logit of something that cannot be there, such as a bird in digital silence.
IMPOSSIBLE = -LOGIT_LIMIT
# The logit of a score just under 0.001. Of a model with thousands of species, none lower is stored.
FLOOR = -6.91
# The lengths of the recordings that a threshold for whole ones is tuned on.
WHOLE_WINDOWS = range(3, 25)


class Decision(Frozen):
    """A gate rule with its tuned logits: a threshold per species and a cutoff per group.

    `whole_threshold` is for naming the birds of a whole recording. `smoothing` is the share of
    each score that comes from the windows beside it. With `unheard`, soft detectors hear only
    the windows with a candidate call, and that outlier logit stands for them in the others.
    """

    rule: Rule
    thresholds: tuple[float, ...]
    cutoffs: tuple[float, ...]
    whole_threshold: float | None = None
    smoothing: float = 0
    unheard: float | None = Field(default=None, exclude_if=is_none)

    @property
    def hears_every_window(self) -> bool:
        """Whether the detectors matter even where no species would be called."""
        is_soft = self.rule == "soft" and self.unheard is None
        return is_soft or (self.smoothing > 0 and self.rule != "none")


def rule_meant(asked: AskedRule, best: Rule) -> Rule:
    return best if asked == "auto" else asked


def smoothed(logits: Floats, share: float) -> Floats:
    """The logits of one recording's consecutive windows, each blended with its neighbours'."""
    if not share or len(logits) < 2:
        return logits
    # Both sides are blended, since the probability alone would saturate.
    odds = np.stack([probability(logits), probability(-logits)])
    padded = np.pad(odds, [(0, 0), (1, 1), (0, 0)], "reflect")
    present, absent = (1 - share) * odds + share * (padded[:, :-2] + padded[:, 2:]) / 2
    return np.where(logits > IMPOSSIBLE, np.log(present / absent), logits).astype(np.float32)


def gated_logits(logits: Floats, outlier: Floats, group_of: Integers, rule: Rule) -> Floats:
    """The logits that are ranked and thresholded. Only `soft` changes them."""
    if rule != "soft":
        return logits
    odds_absent = np.exp(-logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT))
    odds_outlier = np.nan_to_num(np.exp(outlier.clip(max=LOGIT_LIMIT)))[:, group_of]
    # The logit of p(species) * p(normal), in a form that does not saturate near 1.
    return -np.log(odds_absent + odds_outlier + odds_absent * odds_outlier)


def as_heard(logits: Floats, outlier: Floats, decision: Decision) -> Floats:
    """The outlier logits that scores are made from, whichever other windows were once heard."""
    if decision.unheard is None:
        return outlier
    is_heard = ungated_calls(logits, decision).any(axis=1, keepdims=True)
    return np.where(is_heard, outlier, np.float32(decision.unheard))


def vetoed_groups(outlier: Floats, cutoffs: Floats, group_of: Integers, rule: Rule) -> Flags:
    """Which groups' calls the gate removes in each window, [window, group]."""
    objects = outlier > cutoffs
    if rule == "routed":
        return objects
    if rule in ("all", "any"):
        verdict = objects.sum(axis=1) >= (len(np.unique(group_of)) if rule == "all" else 1)
        return np.broadcast_to(verdict[:, None], objects.shape)
    return np.zeros_like(objects)


def ungated_calls(logits: Floats, decision: Decision) -> Flags:
    """What the classifier would call at these thresholds. The gate only takes from this."""
    return (logits > np.array(decision.thresholds)) & (logits > IMPOSSIBLE)


def looked_for(decision: Decision) -> Flags:
    """The species that some score would call."""
    return np.array(decision.thresholds) < OPEN / 2


def decide(logits: Floats, outlier: Floats, group_of: Integers, decision: Decision) -> Flags:
    """The calls, [window, species]. A window without any is nocall."""
    above = ungated_calls(gated_logits(logits, outlier, group_of, decision.rule), decision)
    vetoed = vetoed_groups(outlier, np.array(decision.cutoffs), group_of, decision.rule)
    return above & ~vetoed[:, group_of]


def whole_calls(logits: Floats, calls: Flags, decision: Decision) -> Flags:
    """Which windows of one recording speak for a species in all of it.

    Past the lengths that it was tuned on, a low threshold would let in ever more false calls.
    """
    if decision.whole_threshold is None or len(logits) < WHOLE_WINDOWS[0]:
        return calls
    wanted = looked_for(decision)
    return (logits > decision.whole_threshold) & (wanted if len(logits) in WHOLE_WINDOWS else calls)


def detectors_needed(logits: Floats, group_of: Integers, decision: Decision) -> Flags:
    """Where a detector's logit can change a call or a score, [window, group]."""
    needed = np.full((len(logits), len(decision.cutoffs)), decision.hears_every_window)
    windows, species = np.nonzero(ungated_calls(logits, decision))
    if decision.rule == "routed":
        needed[windows, group_of[species]] = True
    elif decision.rule in ("all", "any", "soft"):
        needed[windows] = True
    return needed


def probability(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits.astype(np.float64).clip(min=-700)))


def logit(scores: Floats) -> Floats:
    """The inverse of `probability`, kept finite."""
    inside = scores.astype(np.float64).clip(1e-15, 1 - 1e-15)
    return np.log(inside / (1 - inside))
