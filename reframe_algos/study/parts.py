"""The study of the paper's parts: reward, dropout, subgroups, repair and the NLL term."""

from typing import Any

from reframe_algos.study.design import Condition, Design, Variant

_TEACHERS = {"grpo": "GRPO", "both": "GD-GRPO"}
_STUDENTS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "mopd": ("MOPD", "demo/mopd", {}),
    "og_mopd": ("OG-MOPD", "demo/og-mopd", {}),
    "no_nll": ("Repair, no NLL", "demo/og-mopd", {"algorithm": {"nll_weight": 0}}),
    "cut": ("Repair, cut answer", "demo/og-mopd", {"env": {"cut_early_answer": True}}),
}
_CONDITIONS = {
    "grpo": Condition("Outcome GRPO", "demo/grpo"),
    "reward": Condition("Reward only", "demo/image-rl", {"algorithm": {"drop_probability": 0}}),
    "dropout": Condition("Dropout only", "demo/image-rl", {"algorithm": {"shaping": False}}),
    "both": Condition("Both (GD-GRPO)", "demo/image-rl"),
    "no_subgroups": Condition(
        "Both, no subgroups", "demo/image-rl", {"algorithm": {"subgroups": False}}
    ),
    **{
        f"{name}_from_{teacher}": Condition(f"{label} ({title} teacher)", recipe, keys, teacher)
        for teacher, title in _TEACHERS.items()
        for name, (label, recipe, keys) in _STUDENTS.items()
    },
    # A repair shows the student the true box. This control has true boxes too, and no teacher.
    "sft": Condition("SFT (control)", "demo/og-mopd", {"algorithm": {"name": "sft"}}),
}

_CONTRASTS = (
    ("GD-GRPO - GRPO", "both", "grpo"),
    ("Reward only - GRPO", "reward", "grpo"),
    ("Dropout only - GRPO", "dropout", "grpo"),
    ("GD-GRPO - reward only", "both", "reward"),
    ("GD-GRPO - no subgroups", "both", "no_subgroups"),
    *(
        (
            f"{label} ({title} teacher)",
            f"{first}_from_{teacher}",
            f"{second}_from_{teacher}" if second else teacher,
        )
        for label, first, second in (
            ("OG-MOPD - MOPD", "og_mopd", "mopd"),
            ("OG-MOPD - its teacher", "og_mopd", None),
            ("OG-MOPD - no NLL", "og_mopd", "no_nll"),
            ("Cut answer - OG-MOPD", "cut", "og_mopd"),
        )
        for teacher, title in _TEACHERS.items()
    ),
    ("MOPD: GD-GRPO teacher - GRPO teacher", "mopd_from_both", "mopd_from_grpo"),
    ("OG-MOPD: GD-GRPO teacher - GRPO teacher", "og_mopd_from_both", "og_mopd_from_grpo"),
    ("OG-MOPD (GD-GRPO teacher) - SFT", "og_mopd_from_both", "sft"),
)

PARTS = Design(
    variants={"plain": Variant("plain"), "neglect": Variant("neglect")},
    conditions=_CONDITIONS,
    contrasts=_CONTRASTS,
    families={
        "RL": ("grpo", "reward", "dropout", "both", "no_subgroups"),
        **{
            f"Students of {title}": (*(f"{name}_from_{teacher}" for name in _STUDENTS), "sft")
            for teacher, title in _TEACHERS.items()
        },
    },
)
