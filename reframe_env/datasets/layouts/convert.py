"""One row of any known layout as rows of ours: one for each question that it holds."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from reframe_env.datasets import fields
from reframe_env.datasets.layouts import media, placeholders
from reframe_env.datasets.layouts.answers import bare_answer, read_answers
from reframe_env.datasets.layouts.chat import Chat, as_turns, read_chat
from reframe_env.datasets.layouts.columns import (
    CHATS,
    LIKE_AN_ANSWER,
    MISSING,
    QUESTIONS,
    look_up,
    renamed,
    structured,
)
from reframe_env.datasets.layouts.instructions import task_in, without_instructions
from reframe_env.datasets.questions import option_columns, without_listed_options
from reframe_env.datasets.table_name import Reading
from reframe_env.errors import InputError

# verl grades by the first, whatever else a row has. `answer` comes before all but that one.
_ANSWERS = (
    *("reward_model.ground_truth", "answer", "answers", "ground_truth"),
    *("solution", "completion", "response"),
)
_IDS = ("id", "qid", "question_id", "questionid", "problem_id")
_BOXED_LETTER = re.compile(r"\\boxed\{[A-Z]\}")
_UNSUPPORTED = re.compile(r"<audio>|<bbox>|<ref-object>")  # ms-swift's


class ForeignRow:
    """A row in another layout. It is taken apart only as far as each method needs."""

    def __init__(self, row: Mapping[str, Any], reading: Reading) -> None:
        self.row = renamed(row, reading.columns)
        self.reading = reading
        self.question_column = _question_column(self.row, reading)
        self.answer_column = _answer_column(self.row, reading)
        self.turns = as_turns(self.row.get(self.question_column))

    def count(self) -> int:
        """Return how many questions it holds. With an answer beside them, the last is the one."""
        if self.answer_column or not (self.turns or self.row.get("history")):
            return 1
        exchanges = self._chat.exchanges
        is_prompt = exchanges[-1].reply is None
        return 1 if is_prompt else len(exchanges)

    def as_own(self, part: int, number: int, root: Path) -> dict[str, Any]:
        """Return one of its questions, counted from 0, as a row of ours.

        Args:
            number: The row's number in its table, which is its id if it has no other.
        """
        if fields.is_blank(self.row.get(self.question_column)):
            return self.row
        chat = self._chat
        count = self.count()
        place = part if count > 1 else len(chat.exchanges) - 1
        self._refuse_other_tasks(chat)
        row = self.row | media.implied_media(self.row, root)
        numbered = media.numbered_columns(row)
        files, names = self._media(row, chat, place, root)

        taken = {self.question_column, "videos", "history", *fields.MEDIA, *numbered.values()}
        own = {name: value for name, value in row.items() if name not in taken}
        row_id = next(filter(None, (fields.text(row, name) for name in _IDS)), str(number))
        own["id"] = f"{row_id}-{part + 1}" if count > 1 else row_id
        own["question"] = self._question(chat, place, names)
        answers = self._answers(chat, place, is_mmmu=bool(numbered))
        if answers or "answer" in own:
            own["answer"] = answers
        elif files:
            self._refuse_unread_answer()
        if chat.system:
            own["system"] = chat.system
        for name in {"options", *option_columns(own)} & own.keys():
            own[name] = _options_in_words(own[name], names)
        own["question"] = without_listed_options(own)  # or they would be listed twice
        if not files and row.keys() & set(fields.MEDIA):
            own["image"] = None  # its column is known, and only this row leaves it empty
        return own | files

    def files(self, root: Path) -> dict[str, Any]:
        """Return the `image` and `video` of all its questions, at a fraction of their cost."""
        row = self.row | media.implied_media(self.row, root)
        return self._media(row, self._chat, len(self._chat.exchanges) - 1, root)[0]

    @cached_property
    def _chat(self) -> Chat:
        name = self.question_column
        given = self.row.get(name)
        if self.turns is None and (name in CHATS or isinstance(given, list | Mapping)):
            raise InputError(
                f"{name} is {given!r:.60}, which is no conversation. "
                'Give a list of turns like {"role": "user", "content": ...}.'
            )
        # Beside a bare question, a column called `system` may be an organ's or a machine's.
        is_chat = self.turns or name in ("prompt", "query")
        keys = ("system", "system_prompt") if is_chat else ("system_prompt",)
        systems = [self.row[key] for key in keys if fields.text(self.row, key)]
        turns: list[Mapping[str, Any]] = [{"role": "system", "content": text} for text in systems]
        history = structured(self.row.get("history")) if name == "query" else None
        for pair in history if isinstance(history, list) else []:
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise InputError(f"history holds {pair!r:.60}. Give pairs of [query, response].")
            turns.append({"role": "user", "content": pair[0]})
            turns.append({"role": "assistant", "content": pair[1]})
        return read_chat([*turns, *(self.turns or [{"role": "user", "content": given}])], name)

    def _refuse_other_tasks(self, chat: Chat) -> None:
        for exchange in chat.exchanges:
            mark = _UNSUPPORTED.search(f"{exchange.asked} {exchange.reply}")
            if mark:
                raise InputError(
                    f"it has {mark[0]}, but only questions about images and videos, with answers "
                    "in text, can be played. Leave such rows out."
                )
        if not fields.is_absent(self.row.get("audios")):
            raise InputError("it has audios, which no model here is given. Leave such rows out.")
        has_reply = self.turns or self.answer_column == "completion"
        if has_reply and str(self.row.get("label")) == "False":  # as a CSV file spells it too
            raise InputError("its label is false, so its reply is a bad one. Leave such rows out.")

    def _media(
        self, row: Mapping[str, Any], chat: Chat, place: int, root: Path
    ) -> tuple[dict[str, Any], dict[int, str]]:
        """Return the fields `image` and `video`, and what the text is to call each picture."""
        numbered = media.numbered_columns(row)
        if numbered:
            pictures = _numbered_pictures(row, numbered, chat)
            return {"image": list(pictures.values())}, placeholders.image_names(list(pictures))
        media.refuse_two_places(self.row)
        column = "images" if fields.is_absent(row.get("image")) else "image"
        listed = media.listed_files(row.get(column), column, root)
        frames = media.listed_files(row.get("video"), "video", root)
        if len(frames) == 1 and isinstance(frames[0], list):
            frames = frames[0]
        images = media.fill(chat.media["image"], listed, "image")
        video = media.one_video(media.fill(chat.media["video"], [frames] * bool(frames), "video"))
        marks = [placeholders.count_marks(exchange.asked) for exchange in chat.exchanges]
        if video or not images:  # LLaVA marks a video with <image>, once or for each frame
            files = {"image": images, "video": video}
            names = dict.fromkeys(range(1, sum(marks) + 2), "the video")
            return {name: value for name, value in files.items() if value}, names
        if sum(marks) == len(images):  # a later turn's pictures have not been shown yet
            images = images[: sum(marks[: place + 1])] or images
        return {"image": images}, placeholders.image_names(range(1, len(images) + 1))

    def _question(self, chat: Chat, place: int, names: Mapping[int, str]) -> str:
        keeps = self.reading.instructions == "keep"
        lines = [chat.system if keeps else task_in(chat.system)]
        shown = 0
        for number, exchange in enumerate(chat.exchanges[: place + 1]):
            first = shown + 1 if len(names) > 1 else 1  # LLaVA may mark its one picture each turn
            shown += placeholders.count_marks(exchange.asked)
            if number < place and self.reading.exchanges == "apart":
                continue
            asked = exchange.asked if keeps else without_instructions(exchange.asked)
            asked = placeholders.without_marks(asked, names, first)
            if number < place:
                reply = (exchange.reply or "").rpartition("</think>")[2]
                is_tagged = "<answer>" in reply
                reply = bare_answer(reply, self.question_column) if is_tagged else reply.strip()
                lines.append(f"Earlier question: {asked}\nIts answer: {reply}")
            elif asked:
                lines.append(asked)
            elif exchange.asked and not fields.is_absent(self.row.get("options")):
                # Some of MMMU's rows have the question within the picture.
                lines.append(placeholders.in_words(exchange.asked, names, first))
            else:
                raise InputError(f"{self.question_column} asks nothing. Add a question to it.")
        return "\n\n".join(filter(None, lines))

    def _answers(self, chat: Chat, place: int, *, is_mmmu: bool) -> list[str]:
        reply = chat.exchanges[place].reply
        if self.answer_column:
            given = look_up(self.row, self.answer_column)
            if is_mmmu and given == "?":  # as in its test split
                return []
            if "options" in self.row and _BOXED_LETTER.fullmatch(str(given)):
                return [given]  # which says that it is a letter, and no option's text
            return read_answers(given, self.answer_column)
        return [bare_answer(reply, self.question_column)] if reply else []

    def _refuse_unread_answer(self) -> None:
        for name in filter(LIKE_AN_ANSWER.search, self.row):
            is_unread = name not in ("extra_answers", *_ANSWERS) and not name.startswith("_")
            if is_unread and not fields.is_blank(self.row[name]):
                raise InputError(
                    f"it has no answer, unless that is {name}. After the file's name, put "
                    f",answer={name} or else ,_{name}={name}"
                )


def is_foreign(row: Mapping[str, Any], reading: Reading) -> bool:
    """Return whether a row needs converting. One that is whole in our layout never does."""
    if reading.columns.keys() & {"question", "answer", "image", "video"}:
        return True
    question = row.get("question")
    if "question" not in row or question is None:
        return any(name in row for name in QUESTIONS[1:])
    if isinstance(question, list):
        return as_turns(question) is not None
    if "answers" in row and fields.is_blank(row.get("answer")):
        return True
    if "answer" not in row and _answer_column(row, reading):
        return True
    if not fields.is_absent(row.get("video")):
        return False
    if not fields.is_absent(row.get("image")):
        return not fields.is_absent(row.get("videos"))  # converting finds that it has both
    if not fields.is_absent(row.get("images")):
        return isinstance(question, str) and "<image>" in question
    names = ("videos", "data_type", "flickr_original_url")
    return any(name in row for name in names) or bool(media.numbered_columns(row))


def _question_column(row: Mapping[str, Any], reading: Reading) -> str:
    """Return the column that holds the question. A conversation says more than a bare copy."""
    filled = [name for name in QUESTIONS if not fields.is_blank(row.get(name))]
    if "question" in reading.columns:
        return "question"
    if "reward_model" in row and "prompt" in filled:  # verl asks this, whatever else a row has
        return "prompt"
    if "question" in filled or not filled:
        return "question"
    return next((name for name in filled if as_turns(row[name])), filled[0])


def _answer_column(row: Mapping[str, Any], reading: Reading) -> str | None:
    if "answer" in reading.columns:
        return "answer"
    for name in _ANSWERS:
        value = look_up(row, name) if name.partition(".")[0] in row else MISSING
        if value is not MISSING and not fields.is_blank(value):
            return name
    return None


def _numbered_pictures(
    row: Mapping[str, Any], columns: Mapping[int, str], chat: Chat
) -> dict[int, Any]:
    """Return MMMU's pictures by number. One that only the explanation shows gives the answer."""
    asked = placeholders.marked_numbers(f"{chat.exchanges[-1].asked} {row.get('options')}")
    explained = placeholders.marked_numbers(str(row.get("explanation"))) - asked
    files = {number: media.as_file(row[name]) for number, name in columns.items()}
    return {
        number: file
        for number, file in files.items()
        if not fields.is_absent(file) and number not in explained
    }


def _options_in_words(options: Any, names: Mapping[int, str]) -> Any:
    if isinstance(options, Sequence) and not isinstance(options, str):
        return [_options_in_words(option, names) for option in options]
    if isinstance(options, str) and placeholders.marked_numbers(options):
        return placeholders.in_words(options, names)
    return options
