"""Numbered rows, and a pupil and a teacher that answer them from behind an endpoint."""

import json
import re
from collections import Counter
from pathlib import Path

from tests.endpoints import said
from tests.helpers import crop

NO_RETRIES = ("--engine-option", "retries=0")
STUDY = ("--tool-gain", "--dependence")


def number_of(request):
    return int(re.search(r"Number (\d+)\?", json.dumps(request))[1])


def pupil(request):
    """Crops, and is then right on even questions. On every fourth it is right in other words."""
    if len(request["messages"]) == 2 and "crop" in request["messages"][0]["content"]:
        return said(crop(0, 0, 500, 500))
    return said(f"\\boxed{{{['red', 'crimson', 'red', 'blue'][number_of(request) % 4]}}}")


def teacher(request):
    return said(
        json.dumps(
            {"verdict": int(json.loads(request["messages"][1]["content"])["a"] == "crimson")}
        )
    )


def write_rows(count):
    row = {"answer": "red", "image": "a.png", "boxes_px": [[8, 8, 24, 24]]}
    Path("rows.jsonl").write_text(
        "".join(json.dumps(row | {"question": f"Number {n}?"}) + "\n" for n in range(count))
    )


def asked(server):
    counts = Counter(json.dumps(request) for request in server.requests)
    server.requests.clear()
    return counts


def trajectories(folder):
    return Path(folder, "trajectories", "eval.jsonl").read_text()


def untimed(results):
    """Return results, or a stored line, without the seconds, which differ from run to run."""
    if not isinstance(results, dict):
        return results
    return {key: untimed(value) for key, value in results.items() if key != "seconds"}
