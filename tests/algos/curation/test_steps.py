import base64
import json
from itertools import cycle

import pytest
from PIL import Image, ImageDraw, ImageFont

from reframe_agents import RandomPolicy, Reply
from reframe_algos.curation import Criteria, Verifier, curate
from reframe_algos.curation.duplicates import Seen
from reframe_env import InputError, Settings, load_dataset
from reframe_env.rules.settings import SHIPPED_DIALECTS
from tests.algos.curation.pools import Told, dropped, kept, reasons, run, write_rows
from tests.endpoints import refusal, said, serving
from tests.helpers import SMALL, frame_number, noise, select, write_video

FATES = {
    "text=7": "text_shortcut",
    "text=6": None,
    "full=0": "too_hard",
    "full=1": None,
    "full=8": "too_easy",
    "full=7": None,
    "full=1 evidence=0": "weak_evidence",
    "full=1 evidence=1": None,
    "full=6 evidence=3": "evidence_gap",
    "full=6 evidence=4": None,
    "look=disagree": "wrong_answer",
    "look=elsewhere": "wrong_evidence",
    "full=6 look=elsewhere": None,
    "full=8 look=elsewhere evidence=5": "too_easy",
}
DROPPED = {question: reason for question, reason in FATES.items() if reason}


@pytest.mark.parametrize("changes", [{}, {"review": "ask"}, {"frugal": True}])
def test_each_rule_removes_a_row_at_its_threshold_and_not_short_of_it(tmp_path, changes):
    funnel = run(write_rows(tmp_path, FATES), too_easy_at=1, **changes)
    out = tmp_path / "out"
    assert reasons(out) == DROPPED
    assert [row["qid"] for row in kept(out)] == [
        question for question in FATES if question not in DROPPED
    ]
    assert [step["left"] for step in funnel["steps"]] == [14, 13, 10, 8, 6]
    assert funnel == json.loads((out / "funnel.json").read_text())
    notes = json.loads(kept(out)[0]["curation"])
    assert (notes["verdicts"], notes["source_row"]) == ("model-labelled", 2)
    assert [notes["audit"][probe]["right"] for probe in ("text", "full", "evidence")] == [6, 4, 8]


def test_a_changed_threshold_changes_the_result_and_asks_for_nothing(tmp_path):
    data = write_rows(tmp_path, FATES)
    run(data, too_easy_at=1)
    cases = [
        ({"text_shortcut_at": None}, "text=7", None),
        ({"text_shortcut_at": 0.75}, "text=6", "text_shortcut"),
        ({"too_hard_at": None}, "full=0", None),
        ({"too_easy_at": None}, "full=8", None),
        (
            {"too_easy_at": None, "evidence_gap_at": None},
            "full=8 look=elsewhere evidence=5",
            "wrong_evidence",
        ),
        ({"weak_evidence_at": 0.125}, "full=1 evidence=1", "weak_evidence"),
        ({"evidence_gap_at": 0.25}, "full=6 evidence=4", "evidence_gap"),
        ({"doubtful_below": 1}, "full=6 look=elsewhere", "wrong_evidence"),
        ({"doubtful_below": None}, "look=disagree", None),
    ]
    for changes, question, reason in cases:
        policy = Told()
        funnel = run(data, policy, **{"too_easy_at": 1} | changes)
        assert funnel["model_calls"] == len(policy.seen) == 0
        assert reasons(tmp_path / "out").get(question) == reason != FATES[question]


def test_easy_rows_are_kept_by_default(tmp_path):
    assert run(write_rows(tmp_path, ["full=8"]))["kept"] == 1


@pytest.mark.parametrize(
    ("favourite", "others"), [("yes", ["no"] * 4), ("yes", ["no"]), ("2", ["1", "3", "red"])]
)
def test_a_favourite_guess_is_no_shortcut_but_a_given_answer_is(tmp_path, favourite, others):
    class Guessing:
        def act(self, contexts, *, seeds):
            return [Reply(f"\\boxed{{{self.answer(context)}}}") for context in contexts]

        def answer(self, context):
            sample = context.episode.sample
            is_known = context.messages[-1].views or "blue" in sample.question
            return sample.answers[0] if is_known else favourite

    answers = [favourite] * 5 + others
    rows = [{"question": f"Wall {n}?", "answer": answer} for n, answer in enumerate(answers)]
    rows.append({"id": "given", "question": "What colour is the blue wall?", "answer": "blue"})
    run(write_rows(tmp_path, rows), Guessing(), rollouts=2)
    assert reasons(tmp_path / "out") == {"given": "text_shortcut"}


def test_a_verifier_that_never_answers_stops_the_run_and_calls_no_row_hard(tmp_path):
    class Cut:
        def act(self, contexts, *, seeds):
            return [Reply("Let me think", "length") for _ in contexts]

    with pytest.raises(InputError, match=r"No reply on the full input .*env\.turn_tokens"):
        run(write_rows(tmp_path, ["a"]), Cut(), frugal=True)


def test_rows_are_graded_as_a_users_own_and_keep_their_other_columns(tmp_path):
    run(write_rows(tmp_path, [{"answer": "The cat.", "field": "pet", "size": [1, 2]}]))
    (sample,) = load_dataset(tmp_path / "out" / "mix.parquet")
    assert (sample.grader, sample.extra["field"], sample.extra["size"]) == (
        "standard",
        "pet",
        [1, 2],
    )


def test_a_frugal_run_asks_no_more_about_a_row_that_is_gone(tmp_path):
    data = write_rows(tmp_path, ["text=8"])
    assert run(data, frugal=True)["model_calls"] == 8
    assert run(data)["model_calls"] == 8 + 8 + 4 * 2
    assert run(data, rollouts=9, review_rollouts=5)["model_calls"] == 3 + 2
    assert run(data, seed=1, frugal=True)["model_calls"] == 8


class Wavering(Told):
    def reply(self, context):
        if context.episode.attempts:
            self.asked["looks"] += 1
            return "\\boxed{dog}" if self.asked["looks"] % 4 else "\\boxed{cat}"
        return super().reply(context)


def test_a_diagnosis_removes_nothing_unless_the_reviewer_confirms_it(tmp_path):
    data = write_rows(tmp_path, ["look=disagree"])
    out = tmp_path / "out"
    for look, reason in {"there": None, "elsewhere": None, "disagree": "wrong_answer"}.items():
        run(data, options={"reviewer": Verifier(look, Told(look), SMALL)})
        assert reasons(out).get("look=disagree") == reason
    assert dropped(out)[0]["detail"] == "4 of 4 diagnoses and 4 of 4 reviews answered 'dog'."
    for confirm_at, count in {0.75: 1, 1: 0}.items():
        run(
            data,
            options={"reviewer": Verifier("wavering", Wavering(), SMALL)},
            confirm_at=confirm_at,
        )
        assert len(dropped(out)) == count


def test_one_option_written_in_several_ways_is_one_finding(tmp_path):
    forms = cycle(["B", "(B)", "B. dog", "option b"])

    class Varied(Told):
        def reply(self, context):
            if context.episode.tools:
                return f"\\boxed{{{next(forms)}}}"
            return super().reply(context).replace("cat", "A")

    run(write_rows(tmp_path, [{"options": ["cat", "dog"]}]), Varied())
    assert [row["detail"] for row in dropped(tmp_path / "out")] == [
        "4 of 4 diagnoses and 4 of 4 reviews answered 'dog'."
    ]


@pytest.mark.parametrize(
    ("expanded", "box", "frames"),
    [(False, (8, 8, 24, 24), [10]), (True, (4, 4, 28, 28), [9, 10, 11])],
)
def test_each_probe_shows_its_own_pictures(tmp_path, expanded, box, frames):
    write_video(tmp_path / "v.mp4", 20)
    clip = {"image": None, "boxes_px": None, "video": "v.mp4", "spans_s": [[0.39, 0.41]]}
    run(
        write_rows(tmp_path, [{}, clip]),
        policy := Told(),
        audit_expanded=expanded,
        rollouts=1,
        text_note="Guess.",
    )
    text, _, full, full_clip, evidence, evidence_clip = policy.seen[:6]
    assert (text.pictures, text.messages[-1].text, full.messages[-1].text) == ([], "Guess.\n?", "?")
    assert [view.pixel_box for view in full.messages[-1].views + evidence.messages[-1].views] == [
        (0, 0, 64, 64),
        box,
    ]
    assert list(map(frame_number, full_clip.pictures)) == list(range(20))
    assert list(map(frame_number, evidence_clip.pictures)) == frames


@pytest.mark.parametrize(("frames", "count"), [((11, 12), 0), ((3, 4), 1)])
def test_selecting_other_frames_and_answering_rightly_is_wrong_evidence(tmp_path, frames, count):
    class Selector(Told):
        def reply(self, context):
            if context.episode.tools and not context.episode.attempts:
                return select(*frames)
            return super().reply(context)

    write_video(tmp_path / "v.mp4", 20)
    run(
        write_rows(
            tmp_path, [{"image": None, "boxes_px": None, "video": "v.mp4", "spans_s": [0.39, 0.41]}]
        ),
        Selector(),
    )
    assert [row["reason"] for row in dropped(tmp_path / "out")] == ["wrong_evidence"] * count


@pytest.mark.parametrize(
    ("says", "rotate", "right"), [("A", False, 8), ("A", True, 2), ("cat", True, 8)]
)
def test_a_favourite_letter_is_no_text_shortcut(tmp_path, says, rotate, right):
    class Biased:
        def act(self, contexts, *, seeds):
            letters = [context.messages[-1].text.partition(". cat")[0][-1] for context in contexts]
            return [Reply(f"\\boxed{{{letter if says == 'cat' else says}}}") for letter in letters]

    run(
        write_rows(tmp_path, [{"options": ["cat", "dog", "fox", "owl"]}]),
        Biased(),
        rotate_options=rotate,
        too_easy_at=1,
    )
    assert dropped(tmp_path / "out")[0]["curation"]["audit"]["text"]["right"] == right


@pytest.mark.parametrize(("rotate", "expected"), [(True, {}), (False, {"a": "wrong_evidence"})])
def test_a_favourite_letter_is_no_finding(tmp_path, rotate, expected):
    class Biased(Told):
        def reply(self, context):
            return (
                "\\boxed{C}"
                if "stored answer" in context.episode.sample.question
                else super().reply(context)
            )

    run(write_rows(tmp_path, ["a"]), Biased(), review="ask", rotate_options=rotate)
    assert reasons(tmp_path / "out") == expected


def test_duplicates_are_found_by_their_pixels_and_their_words(tmp_path):
    picture = Image.fromarray(noise(tmp_path / "a.png", 64, 64)).resize((256, 256))
    picture.save(tmp_path / "a.png")
    picture.save(tmp_path / "same.bmp")
    picture.resize((200, 200)).save(tmp_path / "smaller.jpg", quality=90)
    picture.rotate(90).save(tmp_path / "other.png")
    rows = {
        "first": {},
        "renamed": {"image": "same.bmp"},
        "encoded": {"image": "smaller.jpg"},
        "retyped": {"question": "what  IS it", "options": ["Dog", "cat"]},
        "other picture": {"image": "other.png"},
        "other question": {"question": "What was it?"},
        "other answer": {"answer": "dog"},
    }
    asked = {"question": "What is it?", "options": ["cat", "dog"]}
    data = write_rows(tmp_path, [asked | {"id": name} | row for name, row in rows.items()])
    for levels, expected in {
        6: ["renamed", "encoded", "retyped"],
        0: ["renamed", "retyped"],
        None: [],
    }.items():
        run(data, RandomPolicy(), duplicate_levels=levels)
        found = [row for row in dropped(tmp_path / "out") if row["reason"] == "duplicate"]
        assert [(row["qid"], row["detail"]) for row in found] == [
            (name, "It repeats 'first'.") for name in expected
        ]


def test_documents_that_differ_in_one_digit_are_told_apart(tmp_path):
    font = ImageFont.load_default(20)
    for total in (1038, 1088):
        page = Image.new("RGB", (900, 1200), "white")
        for line in range(12):
            ImageDraw.Draw(page).text((80, 90 + 70 * line), f"Item {line}  paper", "black", font)
        ImageDraw.Draw(page).text((600, 1000), f"Total {total} EUR", "black", font)
        page.save(tmp_path / f"{total}.png")
    page.resize((750, 1000)).save(tmp_path / "copy.jpg", quality=75)
    rows = [{"id": name, "image": name} for name in ("1038.png", "1088.png", "copy.jpg")]
    run(write_rows(tmp_path, rows), rollouts=1, frugal=True)
    assert [(row["qid"], row["detail"]) for row in dropped(tmp_path / "out")] == [
        ("copy.jpg", "It repeats '1088.png'.")
    ]


def test_like_pictures_get_a_bounded_number_of_looks_and_an_exact_copy_is_found():
    looks = []
    seen = Seen(6, lambda *rows: looks.append(rows))
    blank = base64.b64encode(bytes(768)).decode()
    assert not any(seen.earlier_copy(f"row {n}", "gist", blank, f"file {n}") for n in range(200))
    assert len(looks) <= 3 * 200
    assert seen.earlier_copy("again", "gist", blank, "file 150") == "row 150"


def test_a_row_that_cannot_be_used_is_kept_with_its_cause_and_costs_no_other(tmp_path):
    noise(tmp_path / "cut.png", 64, 64)
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:3000])
    rows = [{"image": "gone.png"}, {"image": "cut.png"}, {"answer": None}, "sound", "fine"]
    data = write_rows(tmp_path, rows)
    data.write_text("{broken\n" + data.read_text())
    with pytest.raises(InputError, match=r"Over 50% of the rows of .*rows.jsonl.*max_unreadable=1"):
        run(data)
    run(data, max_unreadable=1)
    causes = ["not valid JSON", "gone.png does not exist", "cut.png", "has no answer"]
    assert [
        cause in row["detail"] for cause, row in zip(causes, dropped(tmp_path / "out"), strict=True)
    ] == [True] * 4
    assert json.loads(dropped(tmp_path / "out")[1]["curation"]["original"])["image"] == "gone.png"
    assert [row["qid"] for row in kept(tmp_path / "out")] == ["sound", "fine"]


def test_ids_stay_unique_and_the_earlier_source_keeps_a_duplicate(tmp_path):
    first = write_rows(tmp_path, [{"id": "q", "question": "a"}, {"id": "q~2", "question": "b"}])
    second = write_rows(
        tmp_path, [{"id": "q", "question": "c"}, {"id": "r", "question": "a"}], "more.jsonl"
    )
    funnel = curate([first, second], Verifier("told", Told(), SMALL), tmp_path / "out")
    assert [row["qid"] for row in kept(tmp_path / "out")] == ["q", "q~2", "q~2~2"]
    assert [(source["kept"], source["dropped"]) for source in funnel["sources"]] == [
        (2, {}),
        (1, {"duplicate": 1}),
    ]


def test_an_endpoints_refusal_costs_one_row_and_its_outage_costs_no_reply(tmp_path):
    def answer(body):
        return (
            refusal(400, "Too long")
            if "long" in json.dumps(body["messages"])
            else said("\\boxed{cat}")
        )

    data = write_rows(tmp_path, ["a", "long", "b"])
    out = tmp_path / "out"
    with serving() as server:
        verifier = Verifier(
            server.url, settings=SMALL, options={"engine_options": {"retries": 0, "concurrency": 1}}
        )
        server.answers = [answer] * 5 + [refusal(503)]
        with pytest.raises(InputError, match="answered 503"):
            curate([data], verifier, out)
        server.answers = [answer]
        funnel = curate([data], verifier, out)
        assert (funnel["model_calls"], funnel["refused"]) == (2 * 24 - 5, 1)
    assert reasons(out) == {"a": "text_shortcut", "long": "unreadable", "b": "text_shortcut"}
    assert "Too long" in dropped(out)[1]["detail"]
    assert {request["temperature"] for request in server.requests} == {1}


def test_an_endpoint_that_refuses_everything_stops_the_run(tmp_path):
    data = write_rows(tmp_path, [f"q{number}" for number in range(40)])
    criteria = Criteria(rollouts=1, max_unreadable=1)
    with serving() as server, pytest.raises(InputError, match="refused 32 rows in a row"):
        server.answers = [refusal(400, "Bad key")]
        verifier = Verifier(server.url, settings=SMALL)
        curate([data], verifier, tmp_path / "out", criteria=criteria, batch_size=1)


@pytest.mark.parametrize("dialect", SHIPPED_DIALECTS)
def test_every_dialect_can_be_audited(tmp_path, dialect):
    verifier = Verifier("oracle", settings=Settings(dialect=dialect))
    curate(["drawn:mix,size=tiny,rows=2"], verifier, tmp_path)
    audits = [row["curation"]["audit"] for row in dropped(tmp_path)]
    assert [[tally["right"] for tally in audit.values()] for audit in audits] == [[8, 8, 8]] * 2
