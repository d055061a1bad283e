"""What lmms-eval sends for a row."""

from PIL import Image


def messages(row):
    if row["video"]:
        media = {"type": "video", "url": row["video"]}
    else:
        media = {"type": "image", "url": Image.open(row["image"])}
    return [{"role": "user", "content": [media, {"type": "text", "text": row["question"]}]}]
