"""A row, its pictures, and tables of such rows."""

import csv
import json

import pytest

from tests.helpers import noise

ROW = {"id": "1", "image": "pics/a.png", "question": "Which?", "answer": "B"}


@pytest.fixture(autouse=True)
def pixels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pics").mkdir()
    noise(tmp_path / "pics" / "new.png", 20, 10)
    return noise(tmp_path / "pics" / "a.png", 200, 100)


def save(rows, name="rows.csv", encoding="utf-8", delimiter=","):
    with open(name, "w", encoding=encoding, newline="") as file:  # noqa: PTH123
        if name.endswith(".jsonl"):
            file.writelines(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows)
        elif name.endswith(".json"):
            json.dump(rows, file, ensure_ascii=False, indent=1)
        else:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
            writer.writeheader()
            writer.writerows(rows)
    return name
