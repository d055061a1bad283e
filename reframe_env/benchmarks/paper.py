"""The paper's figures, in percent. They are its authors', and none was made with this code.

Qwen3.5-9B is scored without tools, and every other model with them. Image-RL is the image
specialist trained with GD-GRPO, and Image-RL (GRPO) is the same trained with plain GRPO.
"""

from decimal import ROUND_HALF_UP, Decimal

LABEL = "as reported in the paper"

_MODELS = (
    "Qwen3.5-9B",
    "Mix-RL",
    "MOPD",
    "Reframe",
    "Pixel-Reasoner",
    "Thyme",
    "DeepEyes",
    "DeepEyesV2",
)
_TABLE = {
    "vstar": (83.77, 88.48, 90.05, 91.62, 81.68, 81.68, 83.25, 81.68),
    "hr-bench-4k": (83.13, 83.25, 84.88, 84.75, 72.50, 77.13, 74.63, 71.00),
    "hr-bench-8k": (76.88, 80.50, 82.50, 83.50, 65.88, 67.88, 67.50, 61.38),
    "visualprobe": (43.88, 51.46, 52.62, 57.48, 34.95, 41.75, 37.67, 33.20),
    "zoombench": (50.53, 57.51, 58.46, 59.88, 40.47, 46.51, 46.75, 41.30),
    "mme-realworld": (71.45, 70.99, 72.99, 73.04, 63.12, 65.26, 64.35, 64.12),
    "perceptionbench": (34.60, 35.07, 35.80, 36.07, 24.30, 24.20, 25.87, 25.70),
    "image": (63.46, 66.75, 68.19, 69.48, 54.70, 57.77, 57.15, 54.05),
    "video-mme": (65.00, 66.44, 67.41, 69.07, 61.11, 60.93, 58.74, 59.56),
    "video-mme-v2": (14.12, 13.46, 14.24, 15.61, 10.84, 11.01, 10.32, 10.61),
    "mvbench": (66.08, 69.29, 70.08, 69.11, 62.82, 61.92, 59.16, 59.63),
    "mlvu": (63.83, 68.54, 69.48, 70.10, 64.64, 64.45, 61.97, 63.85),
    "mme-videoocr": (62.15, 63.49, 64.92, 65.28, 54.62, 53.79, 54.10, 55.08),
    "vsi-bench": (52.97, 53.45, 55.15, 56.70, 33.22, 34.93, 32.36, 33.44),
    "v-star": (24.09, 25.19, 24.98, 25.80, 20.39, 22.65, 19.10, 22.42),
    "video": (49.75, 51.41, 52.32, 53.10, 43.95, 44.24, 42.25, 43.51),
}
# By model, then by benchmark or suite.
SCORES = {
    model: {name: row[column] for name, row in _TABLE.items()}
    for column, model in enumerate(_MODELS)
}

# The image average with tools, less that without.
TOOL_GAIN = {
    "Reframe": 5.23,
    "Image-RL": 3.82,
    "Image-RL (GRPO)": 1.97,
    "Pixel-Reasoner": 0.97,
    "Thyme": 1.47,
    "DeepEyes": 1.32,
    "DeepEyesV2": -2.45,
}

# The five conditions on V*, and the score that follows from the last three.
DEPENDENCE = {
    model: dict(zip(("direct", "natural", "gt", "random", "blank", "dependence"), row, strict=True))
    for model, row in {
        "Reframe": (87.43, 91.62, 96.86, 85.86, 88.48, 75.53),
        "Image-RL": (87.43, 89.53, 93.19, 75.92, 80.10, 69.03),
        "Image-RL (GRPO)": (85.34, 86.39, 87.96, 72.25, 76.96, 52.59),
        "Pixel-Reasoner": (75.39, 81.68, 82.72, 76.44, 78.53, 23.25),
        "Thyme": (79.06, 81.68, 86.91, 79.06, 81.15, 34.20),
        "DeepEyes": (81.15, 83.25, 84.82, 81.15, 81.15, 19.47),
        "DeepEyesV2": (83.77, 81.68, 85.86, 72.77, 78.53, 41.93),
    }.items()
}


def rounded(percent: float) -> str:
    """Write two decimals with halves going up, as the paper does: 83.125 is 83.13, not 83.12."""
    return str(Decimal(f"{percent:.9f}").quantize(Decimal("0.01"), ROUND_HALF_UP))
