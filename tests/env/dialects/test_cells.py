"""Reading crops from the Python that Thyme and DeepEyesV2 write."""

import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from reframe_env.dialects.rivals.python import library
from tests.transcripts import attempt_of, boxes_of, cell, grey_sample, start

OPEN = "image_1 = Image.open(image_path)"


def notebook(*cells):
    env = start("deepeyes-v2", grey_sample((1400, 1120)), max_calls=4)
    return attempt_of(env, *map(cell, cells))


def thyme(*cells):
    return attempt_of(start("thyme"), *map(cell, cells))


@pytest.mark.parametrize(
    "code",
    [
        "out = image_1.crop((100, 200, 500, 400)).crop((10, 20, 110, 70))",
        (
            "w, h = image_1.size\n"
            "out = image_1.crop((max(0, -5), round(h / 3), min(w, 9999), abs(-h) - 2**3))"
        ),
        "out = image_1.crop([v * 10.26 for v in (1, 2, 30, 40)])",
        (
            "box = tuple(map(int, (1.9, 2.9, image_1.width / 2, image_1.height * 0.5)))\n"
            "out = image_1.crop(box)"
        ),
        "a = np.array(image_1)\nh, w = a.shape[:2]\nout = Image.fromarray(a[h // 2 :, : w // 4])",
        "out = Image.fromarray(np.asarray(image_1)[-100:, -300:-100, :])",
        "out = Image.fromarray(np.array(image_1)[1000:5000])",
        (
            "x = 9\nx += 6\nif 0 < x < 9 or not x:\n  x = 0\nelif x in [15]:\n  x *= 2\n"
            "out = image_1.crop((x, 0, 99, 9))"
        ),
        (
            "b = {'a': [5, 6, 70, 80]}\ntry:\n  out = image_1.crop(b['a'])\n"
            "except Exception:\n  out = image_1"
        ),
        (
            "v = []\nalias = v\nfor n, x in enumerate(range(10, 50, 10)):\n  v.append(x + n)\n"
            "out = image_1.crop(alias)"
        ),
        (
            "x = 7\nys = [x for x in (50, 60) if x > 55]\n"
            "out = image_1.crop((x, x, ys[0], 90 if len(ys) == 1 else 20))"
        ),
    ],
)
def test_the_box_is_the_one_that_pillow_and_numpy_would_cut(code):
    rows, columns = np.mgrid[:1120, :1400]
    coded = np.stack([columns % 256, rows % 256, columns // 256 * 8 + rows // 256], -1).astype(
        np.uint8
    )
    variables = {"image_1": Image.fromarray(coded), "np": np, "Image": Image}
    exec(code, variables)
    ((x1, y1, x2, y2),) = boxes_of(notebook(code + "\ndisplay(out)"))
    assert np.array_equal(variables["out"], coded[y1:y2, x1:x2])


@pytest.mark.parametrize(
    ("code", "boxes"),
    [
        (
            "image_1.resize((700, 280), Image.LANCZOS).crop((10, 10, 20, 20)).show()",
            [(20, 40, 40, 80)],
        ),
        (
            "display(cv2.resize(np.array(image_1), (0, 0), fx=2, fy=4)[40:80, 40:80])",
            [(20, 10, 40, 20)],
        ),
        ("display(image_1.convert('L').crop((-50, 1000, 100, 2000)))", [(0, 1000, 100, 1120)]),
        (
            "display(cv2.cvtColor(np.array(image_1), cv2.COLOR_RGB2BGR)[:9, :8][..., ::-1])",
            [(0, 0, 8, 9)],
        ),
        ("unseen = image_1.crop((0, 0, 9, 9))\nplt.imshow(unseen)", []),
        (
            "f, axes = plt.subplots(1, 2)\nfor ax, x in zip(axes, [0, 50]):\n"
            "  ax.imshow(image_1.crop((x, 0, x + 9, 9)))\n  ax.set_title('a')\nplt.show()",
            [(0, 0, 9, 9), (50, 0, 59, 9)],
        ),
    ],
)
def test_what_is_displayed_is_traced_to_the_original(code, boxes):
    assert boxes_of(notebook(code)) == boxes


def test_variables_last_from_cell_to_cell_unless_the_cell_fails():
    first = "part = image_1.crop((100, 100, 300, 300))\nprint(1)"
    failing = "part = image_1\nimage_1.rotate(9)"
    attempt = notebook(
        first, failing, "display(part.crop((0, 0, 50, 50)))\nprint(part.size, f'{2 / 3:.2f}')"
    )
    assert (boxes_of(attempt), attempt.output) == ([(100, 100, 150, 150)], "(200, 200) 0.67")


def test_thyme_gets_back_what_it_saves_and_prints():
    code = """
    import os, random, string, time
    from uuid import uuid4
    folder = "/mnt/data/out/"
    os.makedirs(folder, exist_ok=True)
    assert os.path.exists(image_path)
    stem, suffix = os.path.splitext(os.path.basename(image_path))
    with Image.open(image_path) as image:
        for x in (0, 100, 200):
            tag = "".join(random.choices(string.ascii_lowercase, k=4))
            tag += str(random.randint(1000, 9999))
            name = "{}_{}_{when}{}".format(stem, tag, suffix, when=int(time.time()))
            path = os.path.join(folder, name)
            image.crop((x, 0, x + 50, 50)).save(path, quality=95)
            if x:
                print("Saved to", path)
    """
    assert boxes_of(thyme(code)) == [(100, 0, 150, 50), (200, 0, 250, 50)]
    save = "cv2.imwrite('a.png', cv2.imread(image_path)[100:200, 300:400])"
    assert boxes_of(
        thyme(save, "Image.open('a.png').crop((0, 0, 9, 9)).save('b')\nprint('b')")
    ) == [(300, 100, 309, 109)]


def test_arithmetic_comes_back_as_text():
    assert start("thyme").step(cell("print(math.sqrt(16) + 3 % 2)"))[0]["feedback"] == (
        "<sandbox_output>5.0</sandbox_output>"
    )


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("display(image_1.crop((50, 50, 10, 90)))", "empty_crop"),
        ("Image.open('photo.png')", "bad_target"),
        ("image_1.save('a.png')", "no_files"),
        ("for n in range(4):\n  display(image_1)", "too_many_pictures"),
        ("if image_1 is not None:\n  raise ValueError('no')", "code_raised"),
        ("display(image_1.rotate(90))", "unreadable"),
        ("display(np.array(image_1)[:, ::-1])", "unreadable"),
        ("print(np.array(image_1)[0, 0])", "unreadable"),
        ("print(np.array(image_1))", "unreadable"),
        ("if never_set:\n  display(image_1)", "unreadable"),
        ("plt.imshow(image_1)\nplt.xlim(0, 9)\nplt.show()", "unreadable"),
        ("def f():\n  pass", "unreadable"),
        ("print(1 / 0)", "unreadable"),
        ("print(", "unreadable"),
    ],
)
def test_what_is_not_understood_is_refused_and_not_guessed(code, error):
    assert notebook(code).error == error


@pytest.mark.parametrize(
    "code",
    [
        "open({path!r}, 'w')",
        "import os\nos.mkdir({path!r})",
        OPEN + "\nimage_1.save({path!r}, 'PNG')",
    ],
)
def test_nothing_is_executed(tmp_path, code):
    thyme(code.format(path=str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("within", "beyond", "limit"),
    [
        ("#" * 16382, "#" * 16383, "16384 characters"),
        ("x = 1\n" * 64, "x = 1\n" * 65, "64 statements"),
        (f"x = [{'1,' * 100}]\n" * 4, f"x = [{'1,' * 100}]\n" * 5, "512 nodes"),
        ("-" * 30 + "1", "-" * 31 + "1", "32 levels"),
        ("for n in range(32): pass", "for n in range(33): pass", "32 items"),
        ("for n in range(32): pass\n" * 2, "for n in range(22): pass\n" * 3, "64 together"),
        ("'a' * 1024", "'a' * 1024 + 'a'", "1024 characters"),
        ("print('a' * 1023)\n" * 2, "print('a' * 1024)\n" * 2, "2048 characters"),
        (
            "v = [0] * 99\nfor n in range(30): v; v",
            "v = [0] * 99\nfor n in range(30): v; v; v; v; v; v",
            "steps",
        ),
    ],
    ids=lambda value: value[:16],
)
def test_each_limit(within, beyond, limit):
    assert notebook(within).error is None
    refused = notebook(beyond)
    assert (refused.error, limit in refused.reason) == ("unreadable", True)


@pytest.mark.parametrize(
    "code",
    [
        "9 ** 9 ** 9 ** 9",
        "1 << 10 ** 12",
        "[0] * 10 ** 12",
        "list(range(10 ** 14))",
        "'%999999999d' % 1",
        "f'{1:999999999}'",
        "'{:999999999}'.format(1)",
        "a = 1\nfor n in range(32):\n  a = (a, a)",
        "a = 3\nfor n in range(32):\n  a *= a",
        "random.choices('ab', k=10 ** 12)",
        "round(1, -10 ** 12) / 0",
        "display(image_1.resize((10 ** 12, 1)))",
        "while True: pass",
        *(
            "(" * 8000,
            "-" * 16000 + "1",
            "1+" * 8000 + "1",
            "a" + ".b" * 8000,
            "9" * 16000,
            "\0",
            "'\ud800'",
        ),
    ],
    ids=lambda code: ascii(code[:16]),
)
def test_costly_code_is_refused(code):
    assert notebook(code).error == "unreadable"


FUNCTIONS = [*library._CALCULATIONS, *library._FUNCTIONS, *library._EFFECTS]
METHODS = [
    "crop",
    "resize",
    "convert",
    "save",
    "show",
    "enhance",
    "format",
    "join",
    "replace",
    "append",
    "split",
]
ATOMS = [
    *(
        "0",
        "1",
        "-3",
        "700",
        "0.5",
        "1e14",
        "None",
        "True",
        "...",
        "''",
        "'{0}{}'",
        "image_path",
        "x",
        "v",
        "cv2.FLAG",
    ),
    *("image_1", "array", "(0, 0, 90, 90)", "(30, 40)", "[]", "{1: 2}", "uuid.uuid4()", "int"),
]


def expression(rng, depth):
    if depth == 0:
        return rng.choice(ATOMS)
    a, b, c = (expression(rng, rng.randrange(depth)) for _ in range(3))
    args = ", ".join(
        [b, c, f"{rng.choice(['k', 'fx', 'sep', 'key', 'end'])}={a}"][: rng.randint(0, 3)]
    )
    calls = [f"{rng.choice(FUNCTIONS)}({args})", f"({a}).{rng.choice(METHODS)}({args})"]
    operator = rng.choice(["+", "*", "/", "**", "%", "<", "in", "is", "and"])
    others = [
        f"({a} {operator} {b})",
        f"({a})[{b}]",
        f"array[{a}:{b}, {c}:]",
        f"[{a} for x in {b}]",
        f"({a}, {b})",
    ]
    return rng.choice(calls * 3 + others)


@pytest.mark.parametrize("dialect", ["thyme", "deepeyes-v2"])
def test_no_program_makes_a_step_raise(dialect):
    rng = random.Random(0)
    env = start(dialect)
    errors = Counter()
    setup = [OPEN] * (dialect == "thyme") + ["array = np.array(image_1); x = 5; v = [1, 2]"]
    for _ in range(3000):
        env.reset()
        errors[env.step(cell(*setup, f"x = {expression(rng, 2)}"))[4]["error"]] += 1
    assert min(errors[None], errors["unreadable"]) > 200
