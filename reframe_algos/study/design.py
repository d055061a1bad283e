"""What a study consists of. Each condition is run in each variant, on each task and seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Base = Literal["plain", "neglect", "aiming"]
"""The demo's base without its lessons in aiming, that with planted neglect, or with the lessons."""


@dataclass(frozen=True)
class Variant:
    """What the conditions of one column of the tables share.

    Attributes:
        rows: Options of the drawn task that is trained on.
        imitation_steps: How many steps of imitation cost as much as one of RL, on these rows.
    """

    base: Base
    rows: str = ""
    imitation_steps: float = 1.0


@dataclass(frozen=True)
class Condition:
    """A shipped recipe, and the keys that are changed in it.

    Attributes:
        teacher: The condition whose model teaches this one.
        start: The condition whose model this one starts from, in place of the base.
        budget: Its steps, as a share of the protocol's.
        imitation_priced: It takes more steps for that budget, by the variant's `imitation_steps`.
    """

    label: str
    recipe: str
    keys: Mapping[str, Any] = field(default_factory=dict)
    teacher: str | None = None
    start: str | None = None
    budget: float = 1.0
    imitation_priced: bool = False


@dataclass(frozen=True)
class Design:
    """One study.

    Attributes:
        contrasts: A label and two conditions. The second is taken from the first, seed by seed.
        families: The conditions that share each row of the figure.
        defaults: The keys of the protocol that the published results have otherwise.
    """

    variants: Mapping[str, Variant]
    conditions: Mapping[str, Condition]
    contrasts: Sequence[tuple[str, str, str]]
    families: Mapping[str, Sequence[str]]
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> dict[str, str]:
        """Each model's label by its name, the untrained base first."""
        trained = {name: condition.label for name, condition in self.conditions.items()}
        return {"base": "Base", **trained}
