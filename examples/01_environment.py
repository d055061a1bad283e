"""Lesson 1: the environment, step by step.

The agent is shown a picture too small to answer from. It may crop the full-size original, and then
it answers.
"""

import gymnasium as gym
from course import Course, plt

from reframe_env import Answer, CropImage

course = Course(__doc__)

# A token covers 32 x 32 pixels, so 64 tokens show a 1024 x 1024 scene at a quarter of its size.
env = gym.make(
    "reframe_env:Reframe-v0", data="drawn:image", image_tokens=64, render_mode="rgb_array"
)
obs, info = env.reset(options={"index": 0})
print(obs["question"])
print(
    "First view:",
    obs["originals"][0].shape,
    " tools:",
    obs["tools"],
    " calls left:",
    obs["calls_left"],
)

# A box is left, top, right, bottom, in thousandths of the image. This one asks for too much. A
# mistake raises no exception: it uses up a call, and the agent is told what was wrong.
obs, reward, terminated, truncated, info = env.step(
    CropImage(target_image=1, bbox_2d=(0, 0, 900, 900))
)
print("\nA bad call:", obs["feedback"])

# This box is around the tile. The crop is cut from the original, so it shows detail that the first
# view lost.
tile = CropImage(target_image=1, bbox_2d=(0, 500, 250, 750))
obs, reward, terminated, truncated, info = env.step(tile)
print("A good call:", obs["feedback"], obs["returned"][0].shape)

# An answer ends the episode, and the whole reward comes with it.
obs, reward, terminated, truncated, info = env.step(Answer("C"))
clumsy = info["reward"]
clumsy_picture = env.render()
print("Reward:", {term: round(value, 2) for term, value in clumsy.items()})

# Again, without the mistake and with dropout: the first view vanishes once a call succeeds, so an
# agent that ignores its crop has nothing left to answer from. A model's raw text is an action too.
env.reset(options={"index": 0, "drop_original": True})
obs, *_ = env.step(tile)
print("\nWith dropout:", len(obs["originals"]), "originals and", len(obs["returned"]), "crop")
*_, info = env.step(r"The stripes rise. \boxed{C}")
clean = info["reward"]
clean_picture = env.render()
print("Reward:", {term: round(value, 2) for term, value in clean.items()})

figure, panels = plt.subplots(2, figsize=(8, 10.6))
titles = [
    "One failed call costs more than the right answer earns",
    "The same question with no mistake, under dropout",
]
for panel, picture, title in zip(panels, [clumsy_picture, clean_picture], titles, strict=True):
    panel.imshow(picture, interpolation="lanczos")
    panel.set_title(title, fontweight="bold")
    panel.axis("off")
course.save(figure, "01_environment.png")
