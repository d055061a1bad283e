"""The study of which recipe to use where all, few or none of the rows have evidence."""

from reframe_algos.study.design import Condition, Design, Variant

_IMITATE = {"algorithm": {"name": "sft"}}
_UNFINED = {"algorithm": {"fine_unannotated": False}}
_CUT = {"env": {"cut_early_answer": True}}
_KEEP = {"env": {"cut_early_answer": False}}

BOXES = Design(
    # A row without evidence is imitated in one turn, and so costs less.
    variants={
        "all": Variant("aiming", "rows=1000", imitation_steps=1.25),
        "tenth": Variant("aiming", "rows=1000,evidence=10", imitation_steps=2.0),
        "none": Variant("aiming", "rows=1000,evidence=0", imitation_steps=2.0),
    },
    conditions={
        # These have the same compute.
        "sft": Condition("Imitation", "demo/og-mopd", _IMITATE, imitation_priced=True),
        "sft_no_call": Condition(
            "Imitation, no_call_weight=1",
            "demo/og-mopd",
            {"algorithm": {"name": "sft", "no_call_weight": 1}},
            imitation_priced=True,
        ),
        "grpo": Condition("GRPO", "demo/grpo"),
        "gd_grpo": Condition("GD-GRPO", "demo/image-rl"),
        "dapo": Condition("GD-GRPO, DAPO", "demo/image-rl", {"algorithm": {"objective": "dapo"}}),
        "warm_up": Condition(
            "Imitation, a third as long",
            "demo/og-mopd",
            _IMITATE,
            budget=1 / 3,
            imitation_priced=True,
        ),
        "both": Condition(
            "Imitation, then GD-GRPO", "demo/image-rl", start="warm_up", budget=2 / 3
        ),
        # This sees only as many questions as RL does, to tell the signal from the amount of data.
        "sft_few": Condition(
            "Imitation of RL's questions",
            "demo/image-rl",
            _IMITATE,
        ),
        # These two came after the protocol. Without evidence, GD-GRPO adds only fines to GRPO.
        "no_fines": Condition("GD-GRPO, no fines", "demo/image-rl", {"env": {"crop_fine": 0}}),
        "some_fines": Condition("GD-GRPO, fines only with evidence", "demo/image-rl", _UNFINED),
        # Their teacher has already had the whole budget.
        "og_mopd": Condition("OG-MOPD", "demo/og-mopd", _KEEP, teacher="gd_grpo", budget=0.5),
        "cut": Condition(
            "OG-MOPD, cut answer", "demo/og-mopd", _CUT, teacher="gd_grpo", budget=0.5
        ),
    },
    contrasts=(
        ("GD-GRPO - GRPO", "gd_grpo", "grpo"),
        ("Imitation - GD-GRPO", "sft", "gd_grpo"),
        ("Imitation, then GD-GRPO - GD-GRPO", "both", "gd_grpo"),
        ("Imitation, then GD-GRPO - imitation", "both", "sft"),
        ("Imitation of RL's questions - GD-GRPO", "sft_few", "gd_grpo"),
        ("No fines - GD-GRPO", "no_fines", "gd_grpo"),
        ("No fines - GRPO", "no_fines", "grpo"),
        ("Fines only with evidence - GD-GRPO", "some_fines", "gd_grpo"),
        ("Fines only with evidence - GRPO", "some_fines", "grpo"),
        ("DAPO - PPO", "dapo", "gd_grpo"),
        ("Imitation - the same with no_call_weight=1", "sft", "sft_no_call"),
        ("OG-MOPD - its teacher", "og_mopd", "gd_grpo"),
        ("Cut answer - OG-MOPD", "cut", "og_mopd"),
    ),
    families={
        "From the base": ("sft", "some_fines", "grpo", "gd_grpo", "dapo"),
        "Second stages": ("both", "og_mopd", "cut"),
    },
    defaults={"tasks": ("crowded",), "seeds": (31, 32, 33, 34, 35), "curve_points": 3},
)
