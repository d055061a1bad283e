"""Real kinds of answer, right and wrong. Each line is a gold answer, then the predictions."""

# ruff: noqa: RUF001

import re
from pathlib import Path

import pytest

from reframe_env import Sample
from reframe_env.graders import standard

RIGHT = r"""
red | \text{red} | \textbf{Red} | **red** | *red*. | `red` | "red" | RED! | $\mathrm{red}$ | (red)
red | {\bf red} | \text{\textbf{red}} | \boxed{red} | Answer: red | The answer is red. | __red__
cat | the cat | A cat. | The Cat | It is a cat
the Eiffel Tower | Eiffel Tower | eiffel tower.
an apple and a pear | apple and pear | apple, pear | Apple & pear
McDonald's | McDonald’s | mcdonalds | MCDONALD'S
bike | Bike. | bicycle | a bike
cell phone | Mobile  phone | cellphone
T-shirt | t shirt | tshirt | a T–shirt
U.S.A. | USA | u.s.a
Paris, France | Paris France | Paris (France)
R&D | R\&D | R & D | r and d
COVID-19 | covid 19 | Covid19
AB-1234 | AB 1234 | ab1234
école | ÉCOLE
Straße | STRASSE
vitamin A tablets | vitamin a tablets
Why? | why | Why?
0 | zero | none | 0.00
1990s | the 1990's
yes | Yes. | YES! | true
自行车 | 自行车。 | 「自行车」 | \text{自行车} | 答案：自行车 | **自行车**
12 | １２ | twelve | 12.0 | \text{12} | $12$ | \(12\) | 十二 | ١٢ | +12 | x = 12 | 12. | [12]
40% | 40％ | 40 % | 40\% | 40 percent | forty per cent | 40.0%
.64 | 0.64 | .64 | 0.640 | 0,64 | 16/25
1000 | 1{,}000 | 1,000 | 1 000 | 1\,000 | 1'000 | 1e3 | one thousand | a thousand | 1k | 1,000.00
121 | one hundred and twenty-one | one hundred twenty one | 一百二十一
2.5 | two point five | 2 1/2 | 2½ | 2\frac{1}{2} | 5/2 | two and a half
1/2 | \frac{1}{2} | \dfrac12 | 0.5 | ½ | half | one half | 2/4 | $\frac{1}{2}$
-5 | −5 | - 5 | minus five | negative 5 | -5.0 | (5)
($40.00) | -40 | -$40 | $-40.00 | \$(40)
0.00012 | 1.2e-4 | 1.2 \times 10^{-4} | 1.2×10⁻⁴
5 million | 5,000,000 | 5M | five million | $5m | 5 mn | 500万 | 5.000.000
5M | 5 M | 5.0M | 5 million | $5m | $5MM
$5m | $5M | 5m | 5,000,000 | 5 million dollars
5m users | 5M users | 5 million users
HDMI CABLE 5M | hdmi cable 5m | HDMI cable 5 m
2 billion | 2B | 2 B | $2b
$1.2T | $1.2 trillion
-2.50 | 2.50-
9 | 9.- | Rs. 9/-
Rp 60.000 | 60.000 | 60,000 | Rp60.000,-
$1.2 billion | 1.2bn | $1.2B | 1,200 million | 1.2 billion dollars
9.00 | RM 9.00 | RM9.00 | 9.0 | 9 | 9,00 | $9 | \$9.00 | 9.00 MYR | 9,00 € | nine dollars | rm 9
1,234.50 | 1234.5 | 1.234,50 | 1 234,50 | RM1,234.50 | USD $1,234.50
123456 | 1,23,456 | Rs. 1,23,456
$12.50 | 12.50 | 12.5 USD | US$12.50 | 12.50 dollars | $\$12.50$
£5 | 5 pounds | GBP 5
Total: 88.00 | 88 | total: 88.00 | Total: 88
5 cm | 5\text{ cm} | 5cm | 5~\mathrm{cm} | 5 centimetres | five centimeters | 5.0 CM | 5\,\text{cm}
20 m² | 20 m^2 | 20\text{ m}^{2} | 20 square metres | 20 m2 | 20 sq. m
60 km/h | 60 kph | 60 kilometres per hour
90° | 90^\circ | 90^{\circ} | 90 degrees
25°C | 25 °C | 25℃ | 25^\circ\text{C} | 25 degrees Celsius
1 second | one second | 1 s | 1 sec
5 MW | 5 mw | 5MW | 5 megawatts
100 Mbps | 100 Mb/s | 100 Mbit/s | 100 megabits per second | 100mbps
64 kB | 64 KB | 64 kb | 64 kilobytes
500MG | 500 mg | 500 milligrams
5 MM | 5 mm | 5 millimetres
5 kg | 5千克
5 kWh | 5 kilowatt-hours
10-20% | 10%-20% | 10% to 20%
2018/19 | 2018-19 | 2018/2019 | 2018–2019
00123 | #00123 | No. 00123
j.smith@acme.com | J.Smith@Acme.com
14:05 | 14h05 | 14:05 hrs
25/12/2018 | 25/12/2018 (Tue)
3rd | third | 3^{rd} | 3^{\text{rd}} | the third
5-10 | 5–10 | 5 to 10 | 5 - 10
(100,200) | (100, 200) | \left(100, 200\right)
2, 3 | 2,3 | 2 and 3 | two, three | (2, 3)
3 x 4 | 3×4 | 3 \times 4
x^2+1 | x² + 1 | $x^{2} + 1$
2\sqrt{3} | 2√3
H2O | H₂O | H_2O | \mathrm{H_{2}O}
555-010-4477 | (555) 010-4477 | 555.010.4477 | 5550104477
25/01/2018 | 25-01-2018 | 2018-01-25 | 25.1.2018 | 25 Jan 2018 | January 25th, 2018 | 25/01/18
25/01/2018 | 01/25/2018 | 2018年1月25日 | Thursday, 25 January 2018 | the 25th of January 2018
05 MAR 2018 | 5 Mar 2018 | 5 March 2018 | 05/03/2018 | 2018-03-05 | 05-MAR-18 | Mar. 5, 2018
12-01-19 | 12/01/2019 | 12 Jan 2019 | 2019-01-12 | 12.01.19
25032018 | 25/03/2018 | 25 March 2018
March 2018 | Mar 2018 | 03/2018 | 2018-03
March 21 | 21 March | March twenty-first | 21st of March | 3月21日
Monday | mon | on Monday
8:30 pm | 8:30 PM | 8:30p.m. | 20:30 | 08:30:00 pm | 8.30 pm
8 am | 8:00 a.m. | 08:00 | eight am
25/01/2018 14:05 | 2018-01-25T14:05 | 25 Jan 2018, 2:05 pm
John 3:16 | john 3:16 | John 3 : 16
"""
WRONG = r"""
red | not red | red or blue | red? | maybe red | reddish | red, blue | ~~red~~ | It is not red | .
red, green | green, red | red | red or green | red/green
vitamin A | vitamin | vitamin B
A+ | A | A-
A | A- | A+ | A or B | A, B | A dog | A.M.
C++ | C | C#
x-y | xy | y-x
2(x+1) | 2x+1
x = 5 | y = 5 | x > 5
[0, 1) | (0, 1] | 0, 1
[0, 1] | (0, 1)
Monday 10:30 | Friday 4:30 | Friday 10:30 | 10:30 | Monday
John 3:16 | Luke 9:16 | 16
Lakers 102:99 | Celtics 80:99 | 99
10:30 | 30 | 1030 | 10.30 | 10 30
https://a.example | //a.example
Star Wars: A New Hope | A New Hope
12 | １３ | 1 2 | 1.2 | 1,2 | -12 | 12% | 12 kg | 12 million | 12k | 12 or 13 | about 12 | ~12 | >12
12 | 12+ | 12? | 12-13 | 12 or more | 12! | ±12 | \approx 12 | (12) | 12^2 | 12² | not 12 | 12-
102 | 10²
.64 | 64 | 6.4 | .64%
64 | .64 | 0.64 | ,64
12.50 | 1 2.50 | 1250 | 12.05 | 12,500 | 12.51 | Subtotal: 12.50 | 12.50 12.50
1234 | 1.234
1.234 | 1,234
0042 | 42
version 3.10 | version 3.1
5 million | 5 | 5 billion | 5 m | 5m | $5
5M | 5m | 5 m | 5 metres | 5
5 m | 5M | 5 M | 5,000,000 | $5m
$5m | 5 m | 5 metres | $5 | £5m
300 K | 300,000
Rp 60.000 | 60 | 6,000
11/2 | 1 1/2 | 1½ | 1\frac{1}{2} | 112
1/3 | 0.33 | 3/1
120/80 | 150/100
-5 | 5 | --5 | +5
5 kg | 5 | 5 g | 5 lb | $5
5 mW | 5 MW | 5 megawatts
10-20 mW laser | 10-20 MW laser
100 Mb | 100 MB | 100 megabytes
100 Mbps | 100 MB/s | 100 MBps
5 mM | 5 mm | 5 millimetres
2018/19 | 2019/20 | 2018-20
j.smith@acme.com | jsmith@acme.com | j_smith@acme.com
a_b.txt | ab.txt
25/12/2018 | 25/12/2018 (Wed)
25°C | 25°F | -25°C | 25
20 m² | 20 m | 20 m³
40% | 40 | 0.4% | 4%
$5 | €5 | 5 EUR | RM 5 | 5 cents | $5 million | $5-$10
Total: 88.00 | Subtotal: 88.00
5-10 | 510 | 5 | 10-5 | 5, 10
2, 3 | 23 | 3, 2 | 2.3
555-010-4477 | 555-010-4478 | 555-4477-010
25/01/2018 | 26/01/2018 | 25/02/2018 | 25/01/2019 | 25/01/1918 | 25/01 | January 2018 | 2018
25/01/2018 | 25/01/2018 or 26/01/2018 | before 25/01/2018 | Friday, 25 January 2018 | 25/01/201
03/04/2018 | 04/03/2018 | 4-3-18
2018-03-04 | 2018-04-03 | 3 April 2018
12-01-19 | 19-01-12 | 01-12-19 | 2012-01-19
05 MAR 2018 | 05 MAY 2018 | 5 March | 15 MAR 2018
25032018 | 20180325
8:30 pm | 8:30 am | 8:30 | 8:03 pm
"""
PETS = "Which?\nA. dog\nB. cat\nC. fox"


def grade(prediction, *answers, question="What is it?"):
    return standard.grade(prediction, Sample("q", question, answers, ()))


def lines(table):
    return [line.split(" | ") for line in table.strip().splitlines()]


@pytest.mark.parametrize("line", lines(RIGHT), ids=lambda line: line[0])
def test_a_right_answer_earns_one_however_it_is_written(line):
    gold, *predictions = line
    assert [said for said in predictions if not grade(said, gold)] == []


@pytest.mark.parametrize("line", lines(WRONG), ids=lambda line: line[0])
def test_a_wrong_or_hedged_answer_earns_nothing(line):
    gold, *predictions = line
    assert [said for said in predictions if grade(said, gold)] == []


@pytest.mark.parametrize(
    "question",
    [
        PETS,
        PETS + "\nAnswer with the option's letter.",
        "Which? (A) dog (B) cat (C) fox",
        "Which: a) dog, b) cat or c) fox?",
        "Which?\n**A.** dog\n**B.** cat\n**C.** fox",
        "哪个？\nA、dog\nB、cat\nC、fox",
    ],
)
@pytest.mark.parametrize("gold", [r"\boxed{B}", "B", "(B)", "cat", "B. cat"])
def test_an_option_is_taken_by_its_letter_or_its_text(question, gold):
    right = r"B|b|(B)|[B]|B.|B)|（B）|Ｂ|B。|\textbf{B}|**B**|cat|the cat|B. cat|B.cat|B、cat|B cat"
    right += "|Option B: cat|Answer: B|The answer is (B).|cat (B)|B - cat|B. a small cat|A cat"
    right += "|B. because it has whiskers|B. catt"
    wrong = "A|dog|(C)|B. dog|A. cat|(B) or (C)|B or C|B, C|B/C|B. cat or dog|B. wolf|not B|B?"
    wrong += "|B. cat C. fox|cat, dog|dog (B)|B. not cat|D|BC|B and C|A: cat|C: B|dog or fox: B"
    wrong += "|B. It is surely a dog|B. maybe the one with whiskers"
    assert [said for said in right.split("|") if not grade(said, gold, question=question)] == []
    assert [said for said in wrong.split("|") if grade(said, gold, question=question)] == []


@pytest.mark.parametrize(
    ("options", "right", "wrong"),
    [
        (["CO", "Co"], ["Co", "B. Co"], ["CO", "co"]),
        (["B", "A"], ["B", "B. A"], ["A", "B. B"]),
        (["E. coli", "A. baumannii"], ["A. baumannii", "B"], ["A", "E. coli"]),
        (["5 billion", "5 million"], ["5,000,000", "B. 5M"], ["B. 5", "5"]),
        (["5", "15"], ["fifteen", "B) 15.0"], ["B. 5", "B. 150", "B. 15 million", "B. -15"]),
        (["red", "dark red"], ["B. dark red", "B. It is dark red"], ["red", "B. red"]),
        (
            ["He runs off", "He sits down again"],
            ["B. He sits down...", "B. He then sat down"],
            ["B. He ran off"],
        ),
        (["Gate 12", "Gate 14"], ["B. gate no. 14"], ["B. Gate 15", "B. Gate no. 12"]),
    ],
)
def test_options_that_look_alike_are_told_apart(options, right, wrong):
    question = f"Which?\nA. {options[0]}\nB. {options[1]}"
    assert [said for said in right if not grade(said, r"\boxed{B}", question=question)] == []
    assert [said for said in wrong if grade(said, r"\boxed{B}", question=question)] == []


def test_a_letter_is_enough_where_the_options_are_in_the_picture():
    assert [grade(said, "B") for said in ("(B)", "B. cat", "B. or C", "C")] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("question", "gold", "right", "wrong"),
    [
        ("How many red cars are there?", "3", "There are three cars.", "3 buses"),
        ("How many cats or dogs?", "3", "3 cats", "3 or"),
        ("How long is it, in cm?", "5 cm", "5", "5 mm"),
        ("It is 5 km. What is that in metres?", "5000", "5000 m", "5000 km"),
        ("What percentage agreed?", "45", r"45\%", "0.45%"),
        ("What is the angle?", "90", r"90^\circ", "90%"),
        ("What was the revenue (in millions)?", "5", "$5 million", "5 billion"),
        ("What is the total on this receipt?", "9.00", "The total is RM 9.00.", "Tax: 9.00"),
        ("What was the revenue, in millions?", "5", "5M", "5k"),
        ("What were sales in million U.S. dollars?", "5.2", "5.2 million dollars", "5.2 billion"),
        ("How many users were there?", "5m", "5,000,000", "5"),
        ("How long is the cable?", "5M", "5 metres", "5 mm"),
        ("What brand is the tape?", "3m", "3M", "3"),
        ("What is Apple's share?", "45.2", "45.2%", "4.52%"),
        ("How many items were bought?", "2", "2 pcs", "2 kg"),
        ("What is the invoice number?", "00123", "Invoice No: 00123", "Order #00123"),
        ("Which year is not a peak?", "2019", "the year 2019", "not 2019"),
        ("有几辆车？", "3", "三辆", "三天"),
    ],
)
def test_the_question_may_supply_a_unit_or_a_label(question, gold, right, wrong):
    assert grade(right, gold, question=question) == 1
    assert grade(right, gold) == 0
    assert grade(wrong, gold, question=question) == 0


@pytest.mark.parametrize(
    ("question", "gold", "said", "expected"),
    [
        ("Which version is installed?", "3.10", "3.1", 0),
        ("What is the part number?", "1E3", "1000", 0),
        ("Which section has the fees?", "3", "three", 1),
        ("What is the section total?", "3.10", "3.1", 1),
        ("What is the ID card's expiry date?", "25/01/2018", "25 Jan 2018", 1),
    ],
)
def test_an_identifier_that_is_asked_for_keeps_every_digit(question, gold, said, expected):
    assert grade(said, gold, question=question) == expected


def test_letters_in_a_question_are_not_always_its_options():
    question = "From A, go past B, then stop. Which marked point is this?"
    assert [grade(said, r"\boxed{C}", question=question) for said in ("C", "(C)", "B")] == [1, 1, 0]


def test_every_accepted_answer_counts():
    answers = ("half past eight", "8:30 am")
    said = ("Half past eight.", "08:30", "9:30 am")
    assert [grade(text, *answers) for text in said] == [1, 1, 0]
    assert [grade(text, "A", "fox", question=PETS) for text in "ABC"] == [1, 0, 1]
    assert grade("anything") == 0


def test_the_manuals_examples_are_graded_as_it_says():
    page = (Path(__file__).parents[3] / "docs/evaluation.md").read_text(encoding="utf-8")
    [table] = re.findall(r"^\| Kind .*\n(?:\|.*\n)+", page, re.MULTILINE)
    rows = re.findall(r"^\| [^`|]+ \| `(.+?)` \| (.+) \| (.+) \|$", table, re.MULTILINE)
    assert len(rows) > 10
    for gold, right, wrong in rows:
        for cell, expected in ((right, 1), (wrong, 0)):
            for said in re.findall("`(.+?)`", cell):
                assert grade(said, gold) == expected, (gold, said)
