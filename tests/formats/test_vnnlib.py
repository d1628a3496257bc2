import gzip
import operator
import random
import re
from fractions import Fraction
from functools import reduce
from itertools import pairwise, product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from certtrain.errors import InputError
from certtrain.formats import vnnlib_conditions, vnnlib_syntax
from certtrain.formats.vnnlib_in import read_vnnlib
from certtrain.formats.vnnlib_out import Inequality, competition_result, write_vnnlib
from certtrain.spec import compile_formula
from tests.networks import seeds

DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
BOX = "(assert (and (>= X_0 -1) (<= X_0 1)))\n(assert (<= -1.0 X_1 1.0)) ; chained\n"
START = DECLARED + BOX
PLAIN = START + "(assert (or (and (<= Y_0 Y_1)) (and (>= Y_0 2.5e-1) (< Y_1 (- 3)))))\n"
SECOND = """(vnnlib-version <2.0>)
(declare-network f
    (declare-input image float32 [1, 2, 1])
    (declare-output Y float32 [2] "logits"))
(assert (and (>= image[0,0,0] -1.0) (<= image [0, 0, 0] 1.0)))
(assert (and (>= image[0,1,0] -1.0) (<= image[0,1,0] 1.0)))
(assert (or (<= Y[0] Y[1]) (and (>= Y[0] 0.25) (< Y[1] -3.0))))
"""
COMPARE = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "=": "eq", "distinct": "ne"}
ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv"}


@pytest.fixture
def read(tmp_path):
    def read(text, name="p.vnnlib"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_vnnlib(tmp_path / name, 2, 2)

    return read


def summary(properties):
    return [(each.text, *each.surroundings.settings().values()) for each in properties]


def assertions(text):
    stack = [[]]
    for token in re.findall(r"[()]|[^\s()]+", re.sub(";.*", "", text)):
        if token == "(":
            stack.append([])
        else:
            item = stack.pop() if token == ")" else token
            stack[-1].append(item)
    return ["and", *(form[1] for form in stack[0] if form[0] == "assert")]


def evaluate(form, point, number=Fraction):
    """What the file says at one point, straight from its brackets."""
    if isinstance(form, str):
        return number(point[form[0]][int(form[2:])] if form[0] in "XY" else form)
    head, values = form[0], [evaluate(part, point, number) for part in form[1:]]
    if head in COMPARE:
        return all(getattr(operator, COMPARE[head])(*pair) for pair in pairwise(values))
    if head in ARITHMETIC:
        values = [0, *values] if head == "-" and len(values) == 1 else values
        return reduce(getattr(operator, ARITHMETIC[head]), values)
    logic = {"and": all, "or": any, "not": lambda v: not v[0], "=>": lambda v: v[1] or not v[0]}
    return logic[head](values)


def violated(properties, x, y):
    """[points] bool: whether some property fails at a point of its box."""
    result = torch.zeros(len(x), dtype=torch.bool)
    for each in properties:
        formula = compile_formula(each.text, (("x", x.shape[1:]), ("y", y.shape[1:])))
        atoms = formula.atom_truths(formula.margins({"x": x, "y": y}, None, len(x)))
        slots = torch.cat([formula.guard_truths(None, len(x)), atoms], 1)
        for connective, parts in formula.stages:
            fold = torch.any if connective == "or" else torch.all
            slots = torch.cat([slots, fold(slots[:, parts], 2)], 1)
        result |= each.surroundings.around(x).contains(x) & ~slots[:, formula.root]
    return result


def check(text, properties, x, y, number=Fraction):
    points = [{"X": a, "Y": b} for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    tree = assertions(text)
    assert violated(properties, x, y).tolist() == [evaluate(tree, p, number) for p in points]


def random_term(rng, depth):
    if depth == 0 or rng.random() < 0.6:
        return rng.choice(["X_0", "X_1", "Y_0", "Y_1", "0", "0.5", "-0.5", "1", "(- 1.0)"])
    a, b = random_term(rng, depth - 1), random_term(rng, depth - 1)
    forms = [f"(+ {a} {b} 1)", f"(- {a} {b})", f"(- {a})", f"(* 2 {a} -1)", f"(/ {a} 2)"]
    return rng.choice(forms)


def random_condition(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        sign = rng.choice(list(COMPARE))
        count = 3 if sign != "distinct" and rng.random() < 0.1 else 2
        return f"({sign} {' '.join(random_term(rng, 2) for _ in range(count))})"
    head = rng.choice(["and", "or", "or", "not", "=>"])
    count = {"not": 1, "=>": 2}.get(head) or rng.randint(1, 3)
    return f"({head} {' '.join(random_condition(rng, depth - 1) for _ in range(count))})"


@settings(max_examples=2 * settings.default.max_examples)
@given(seeds)
def test_properties_are_the_negation_of_the_file(read, seed):
    rng = random.Random(seed)
    text = START + f"(assert {random_condition(rng, 3)})\n(assert (>= Y_0 -1))"
    grid = list(product([-1.5, -1, -0.5, 0, 0.5, 1], repeat=4))  # coarse, so that ties are common
    points = torch.tensor(rng.sample(grid, 60), dtype=torch.float64)
    try:
        properties = read(text)
    except InputError as error:
        assert "no input at all" in str(error)
        properties = []
    check(text, properties, points[:, :2], points[:, 2:])
    assert len({str(box) for _, *box in summary(properties)}) == len(properties)


def test_the_plain_form(read):
    (found,) = read(PLAIN)
    assert found.text == "y[0] > y[1] and (y[0] < 0.25 or y[1] >= -3.0)"
    assert found.name == "p" and found.surroundings.lower.dtype == torch.float64
    assert found.surroundings.settings() == {"lower": [-1, -1], "upper": [1, 1]}


def test_other_spellings(read):
    expected = summary(read(PLAIN))
    wrapped = "(set-logic QF_LRA)" + PLAIN.replace("const X_0", "fun X_0 ()") + "(check-sat)"
    for text in (
        *("\ufeff" + PLAIN.replace("\n", "\r\n"), PLAIN.replace("\n", "\r"), wrapped),
        *(PLAIN.lower(), PLAIN.upper(), PLAIN.replace(" ", "\t "), SECOND),
    ):
        assert summary(read(text)) == expected
    assert summary(read(gzip.compress(PLAIN.encode()), "p.vnnlib.gz")) == expected


def test_branches_of_one_box_are_merged_and_empty_ones_dropped(read):
    cases = "(and (<= X_0 0) (<= Y_0 0)) (and (>= X_0 2) (<= Y_0 1)) (and (<= X_0 0) (<= Y_1 0))"
    found = summary(read(START + f"(assert (or {cases} (>= X_1 0.5)))"))
    assert found == [("y[0] > 0.0 and y[1] > 0.0", [-1, -1], [0, 1]), ("False", [-1, 0.5], [1, 1])]


def test_a_strict_bound_is_in_the_box_and_the_formula(read):
    found = summary(read(START + "(assert (< X_0 0.5)) (assert (<= Y_0 0))"))
    assert found == [("x[0] >= 0.5 or y[0] > 0.0", [-1, -1], [0.5, 1])]


def test_arithmetic_is_exact(read):
    term = "(+ (* 0.1 Y_0) (* 0.2 Y_0) (* -0.3 Y_0) (* 0.1 Y_1))"
    assert read(START + f"(assert (<= {term} (+ 0.1 0.2)))")[0].text == "y[1] > 3.0"


def test_ors_over_outputs_are_not_multiplied_out(read):
    clauses = "".join(f"(assert (or (<= Y_0 {n}) (<= Y_1 {n})))" for n in range(200))
    (found,) = read(START + clauses)
    assert found.text.count(">") == 400


def test_the_largest_formulas_compile(tmp_path):
    size, path = 3000, tmp_path / "p.vnnlib"
    row = Inequality(dict.fromkeys(range(size), 2.0), {0: 1.0}, 0.0)
    write_vnnlib(path, torch.zeros(size), torch.ones(size), [[row]], outputs=1)
    deep = "(<= (+ (* 2 Y_0) X_0) (+ X_1 -1))"
    for level in range(31):
        deep = f"({'and' if level % 2 else 'or'} (<= Y_0 {level}) {deep})"
    path.write_text(path.read_text() + f"(assert {deep})")
    violated(read_vnnlib(path, size, 1), torch.zeros(1, size).double(), torch.zeros(1, 1))


EXPLOSION = "".join(f"(assert (or (<= X_0 {n}) (<= X_1 {n}) (<= Y_0 {n})))" for n in range(1, 40))
REFUSED = {
    "line 7, column 1: this bracket is never closed": PLAIN[:-3],
    "line 8, column 1: expected a command": PLAIN + ")",
    "line 7, column 9: `Y_2` is neither": START + "(assert (<= Y_2 0))",
    "`0,5` is neither": START + "(assert (<= Y_0 0,5))",
    "`nan` is neither": START + "(assert (<= X_0 nan))",
    "`1e999999999` is neither": START + "(assert (<= X_0 1e999999999))",
    "above 1e": START + "(assert (<= X_0 1e999))",
    "too small": START + "(assert (<= X_0 1e-999))",
    "too many digits": START + f"(assert (<= Y_0 (* {'1e999 ' * 9})))",
    "linear": START + "(assert (<= (* Y_0 Y_1) 0))",
    "non-zero": START + "(assert (<= (/ Y_0 0) 0))",
    "expected and, or": START + "(assert (xor (<= Y_0 0) (<= Y_1 0)))",
    "one condition": START + "(assert (<= Y_0 0) (<= Y_1 0))",
    "nothing is asserted of the outputs": START,
    "declares 0 inputs, and the network has 2": "",
    "declares at least 3 outputs": PLAIN + "(declare-const Y_2 Real)",
    "must be Real": PLAIN.replace("Real", "Int"),
    "X_1 no upper bound": PLAIN.replace("X_1 1.0", "X_1"),
    "no input at all.*X_0": PLAIN + "(assert (>= X_0 2))",
    "nested more than": "(" * 100_000,
    "alternate": START + "(assert " + "(or (<= Y_0 0) (and (<= Y_1 0) " * 30 + "true" + ")" * 61,
    "multiply out": START + EXPLOSION,
    "characters": START + "".join(f"(assert (<= Y_0 {n}e50))" for n in range(7000)),
    "not UTF-8": PLAIN.encode("utf-16"),
    "only one network": SECOND + "(declare-network g (declare-input Z real [2]))",
    "declares 6 inputs": SECOND.replace("[1, 2, 1]", "[3, 2, 1]"),
    "not an entry": SECOND.replace("Y[1]", "Y[2]"),
    "version": SECOND.replace("<2.0>", "<3.0>"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(read, message):
    with pytest.raises(InputError, match=rf"p\.vnnlib.*{message}"):
        read(REFUSED[message])


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (vnnlib_syntax, "MAX_BYTES", "bytes"),
        (vnnlib_syntax, "MAX_TOKENS", "tokens"),
        (vnnlib_conditions, "MAX_STEPS", "arithmetic"),
    ],
)
def test_limits(read, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(InputError, match=message):
        read(gzip.compress(PLAIN.encode() * 100), "p.vnnlib.gz")


def test_a_cut_off_archive(read):
    with pytest.raises(InputError, match=r"Cannot read .*p\.vnnlib\.gz"):
        read(gzip.compress(PLAIN.encode())[:-9], "p.vnnlib.gz")


@settings(max_examples=5 * settings.default.max_examples)
@given(st.sampled_from([PLAIN, SECOND]), seeds, st.text(max_size=3))
def test_damaged_text(read, text, seed, extra):
    rng, tokens = random.Random(seed), re.findall(r"[()]|[^\s()]+|\s+", text)
    for _ in range(rng.randint(1, 2)):
        choices = ["", "()", "(/ 1)", extra, rng.choice(tokens), f" {rng.choice(tokens)} "]
        tokens[rng.randrange(len(tokens))] = rng.choice(choices)
    try:
        properties = read("".join(tokens))
    except InputError as error:
        assert "p.vnnlib" in str(error)
    else:
        violated(properties, torch.zeros(1, 2).double(), torch.zeros(1, 2))


def test_the_competition_properties(public_data):
    for folder in sorted((public_data / "vnncomp2021").glob("*/")):
        for path in sorted(folder.glob("*.vnnlib"))[: 10 if folder.name == "acasxu" else 3]:
            text = path.read_text()
            inputs, outputs = (text.count(f"declare-const {kind}") for kind in "XY")
            properties = read_vnnlib(path, inputs, outputs)
            like = torch.zeros(4 if inputs > 5 else 50, inputs, dtype=torch.float64)
            x = torch.cat([each.surroundings.around(like).sample() for each in properties])
            x[::4, 0] += 0.3 * torch.randn(len(x[::4]))
            check(text, properties, x, 3 * torch.randn(len(x), outputs).double(), float)


def test_the_plainest_form_is_written(tmp_path):
    ends = torch.tensor([[1e-7], [0.1]], dtype=torch.float64)
    rows = [Inequality({}, {0: 1.0, 1: -1.0}, 0.0), Inequality({}, {0: -1.0}, 0.5)]
    write_vnnlib(tmp_path / "p.vnnlib", *ends, [rows], outputs=3)
    lines = (tmp_path / "p.vnnlib").read_text().splitlines()
    assert {"(declare-const Y_2 Real)", "(assert (>= X_0 0.0000001))"} < set(lines)
    assert lines[-2:] == ["(assert (<= Y_0 Y_1))", "(assert (>= Y_0 0.5))"]


@given(seeds)
def test_what_is_written_is_read_back(tmp_path, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)

    def some(most):
        chosen = rng.sample(range(3), rng.randint(0, most))
        return {index: rng.choice([1, -1, 0, rng.gauss(0, 1)]) for index in chosen}

    def row():
        return Inequality(some(2), some(3), rng.choice([0, rng.gauss(0, 1)]))

    violations = [[row() for _ in range(rng.randint(0, 2))] for _ in range(rng.randint(0, 3))]
    lower = -torch.rand(3, dtype=torch.float64) * 10 ** rng.randint(-9, 9)
    write_vnnlib(tmp_path / "p.vnnlib", lower, -lower, violations, outputs=3)
    x, y = lower * (2 * torch.rand(30, 3) - 1), torch.randn(30, 3).double()

    def met(row, x, y):
        on_x, on_y = (
            sum(v * at[i] for i, v in on.items()) for on, at in ((row[0], x), (row[1], y))
        )
        return on_x + on_y + row.constant <= 0

    points = zip(x.tolist(), y.tolist(), strict=True)
    expected = [any(all(met(r, *point) for r in rows) for rows in violations) for point in points]
    try:
        properties = read_vnnlib(tmp_path / "p.vnnlib", 3, 3)
    except InputError as error:
        assert "no input at all" in str(error)
        properties = []
    assert violated(properties, x, y).tolist() == expected
    if not any(row.on_x for rows in violations for row in rows):
        assert properties[0].surroundings.lower.equal(lower)


def test_competition_results():
    assert competition_result("unsat", None, None) == "unsat\n"
    text = competition_result("sat", [0.1, -1e-5], [2.0])
    assert text == "sat\n((X_0 0.1)\n (X_1 -0.00001)\n (Y_0 2.0))\n"
    for answer in ("sat", "YES"):
        with pytest.raises(ValueError, match="result"):
            competition_result(answer, None, None)
