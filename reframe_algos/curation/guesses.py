"""Telling a question that gives its answer away from a guess that happens to be right.

With no picture, a model that always says "yes" is right on every row whose answer is yes. One row
cannot show that. The whole pool does: the model says the same where it is wrong.
"""

from collections import Counter

from reframe_algos.curation.layout import Json

# A guess is a favourite if it is wrong this often where it is made,
_WRONG_WHERE_MADE = 0.2
# or, when few rows have any other answer, if it is made on this share of those.
_MADE_WHERE_WRONG = 0.5


class Guesses:
    """Counts the answers that the verifier gives, with no picture, in `share` of its rollouts."""

    def __init__(self, share: float) -> None:
        self.share = share
        self.golds: Counter[str] = Counter()
        self.made: Counter[str] = Counter()
        self.wrong: Counter[str] = Counter()

    def add(self, entry: Json) -> None:
        tally = entry.get("blind")
        if tally is None:
            return
        self.golds[entry["gold"]] += 1
        if tally["guess"] and tally["guesses"] >= self.share * tally["rollouts"]:
            self.made[tally["guess"]] += 1
            if tally["right"] < tally["guesses"]:
                self.wrong[tally["guess"]] += 1

    def favourites(self) -> frozenset[str]:
        rows = self.golds.total()
        return frozenset(
            guess
            for guess, wrong in self.wrong.items()
            if wrong >= _WRONG_WHERE_MADE * self.made[guess]
            or wrong >= _MADE_WHERE_WRONG * (rows - self.golds[guess])
        )
