"""Random typed expressions, and tables of every type of column to evaluate them on."""

import math
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute
from hypothesis import strategies as st

SIZES = ["low", "medium", "high"]
# The hours round New York's clock changes, and round a new year and a leap day.
_CHANGES = [(2021, 3, 14, 7), (2021, 11, 7, 6), (2021, 1, 1, 5), (2020, 3, 1, 5)]
_INSTANTS = [
    datetime(*start, tzinfo=UTC) + timedelta(hours=hours, microseconds=micros)
    for start in _CHANGES
    for hours, micros in [(-1.5, 0), (-0.5, 250_000), (0, -1), (0, 0), (0.5, 0), (7, 0)]
]
# By column: its type, the values of fitted rows, and the more awkward ones of new rows.
_COLUMNS = {
    "x": (
        pa.float64(),
        [0.1, 0.3, 0.7, 1.0, 2.0, 2.5, 3.5],
        [0.0, -1.0, -2.5, math.nan, math.nextafter(0.3, 1), 50.0, 1e-12, math.inf],
    ),
    "r": (pa.float32(), [0.1, 0.3, 0.5, 0.57, 1.5, 2.0], [0.0, -0.3, math.nan]),
    "rate": (
        pa.decimal128(6, 2),
        [*map(Decimal, ["0.10", "0.30", "0.57", "1.15", "2"])],
        [Decimal(0)],
    ),
    "k": (pa.int64(), [1, 2, 3, 4, 7, 10], [0, -3, 100]),
    "id": (pa.int64(), [15 * 10**17 + j for j in range(9)], [5, -(15 * 10**17) - 1]),
    "flag": (pa.bool_(), [False, True], []),
    "g": (pa.string(), ["a", "b", "O'Hare", "Łódź"], ["new", "A", "{0}"]),
    "size": (pa.string(), SIZES, []),
    "day": (
        pa.date32(),
        [date(2020, 2, 29) + timedelta(j) for j in (0, 1, 40, 306, 307, 379)],
        [date(1969, 12, 31), date(1900, 3, 1)],
    ),
    "stamp": (
        pa.timestamp("us"),
        [t.replace(tzinfo=None) for t in _INSTANTS],
        [datetime(1965, 7, 1, 23, 59, 59)],
    ),
    "t": (pa.timestamp("us", "America/New_York"), _INSTANTS, [datetime(2045, 7, 1, tzinfo=UTC)]),
    "written": (
        pa.string(),
        ["05/03/2021", "1/12/2020", "29/02/2020", "13/7/2021"],
        ["2021-03-14"],
    ),
}


def typed_table(n_rows, seed, is_awkward=False, gaps=0.04):
    rng, columns = np.random.default_rng(seed), {}
    for name, (kind, usual, awkward) in _COLUMNS.items():
        pool = usual + awkward * is_awkward
        values = [pool[j] for j in rng.permutation(np.resize(np.arange(len(pool)), n_rows))]
        columns[name] = pa.array(values, kind, mask=rng.random(n_rows) < gaps)
    codes = pa.compute.index_in(columns["size"], pa.array(SIZES))
    columns["size"] = pa.DictionaryArray.from_arrays(codes, SIZES, ordered=True)
    return pa.table(columns | {"y": rng.standard_normal(n_rows)})


# The ways to write each kind: with no parts, and with some. E is exact arithmetic, N any number,
# B a truth value, C a category, T a time, V a variable and F a formula's right side.
# Thresholds meet only exact arithmetic, as libraries' logarithms differ in their last digit.
_GRAMMAR = {
    "E": (
        "x; r; rate; k; flag; x; k; (id %% 4); (id - 1500000000000000000) %% 7; (id %/% 2 %% 3)",
        """
        (E + E); (E - 0.3); (E * E); (E / E); (-E); abs(E); (E %% 0.2); (E %/% 0.1); (k %% 3);
        (E %% E); floor(E); ceiling(E); round(E); round(E, 1); pmin(E, 2); pmax(E, E, 0.5);
        clip(E, 0.3, 2); fill(E, 0); ifelse(B, E, E); (B * E); year(T); month(T); weekday(T);
        hour(T); (day - '2020-03-01'); (t - '2021-03-14 03:00'); (t - '2021-03-14T07:00Z');
        (stamp - day); floor(log10(k))
        """,
    ),
    "N": (
        "E",
        """
        E; log(E); log1p(N); log2(E); log(E, 3); sqrt(N); exp(-N); sin(pi * E); cos(N); asinh(N);
        (N ^ 2); (E ^ 0.5); (2 ^ E); (E ^ -1); clip(log(E), -1, 1); (1 / log(E)); (N + N);
        (N * N); ifelse(B, N, 0); fill(N, 1); scale(N)
        """,
    ),
    "B": (
        """
        flag; (r > 0.3); (r <= 0.3); (x > 0.3); (rate <= 0.57); (k == '2'); (g == 'a');
        (g != 'Łódź'); (size >= 'medium'); (id %% 4 == 0); (id > 1500000000000000003);
        (r in c(0.1, 0.57))
        """,
        """
        (E > 1); (E <= E); (E == 2); (E / E > 1); (B & B); (B or B); (!B); is.na(E); is.na(C);
        (k not in 2:4); (C == 'a'); (C in c('b', 'low', 'other')); (T >= '2021-01-01');
        (t < '2021-11-07T15:00+09:00'); (day in c('2020-02-29', '2021-01-01')); (g == size);
        (stamp > t)
        """,
    ),
    "C": (
        "g; size; g",
        """
        tolower(C); fill(C, 'other'); ifelse(B, C, 'b'); factor(g, levels=c('b', 'a'));
        as.factor(C)
        """,
    ),
    "T": (
        "day; stamp; t; date(written, '%d/%m/%Y')",
        "(T + 1.5); (T - k); fill(t, '2021-06-01T00:00Z'); t",
    ),
    "V": (
        "I(N)",
        """
        I(N); I(N); I(B); I(B); factor(C); factor(k); factor(r); factor(x + 0.2); factor(id);
        factor(day); factor(B); factor(t); factor(hour(T)); factor(rate);
        relevel(factor(g), 'b'); lump(g, min=29); lump(k, min=20); qcut(E, 3);
        cut(r, c(0, 0.3, 0.57, Inf)); cut(E, c(-Inf, 0.3, 1, Inf), right=FALSE); cut(T, 3);
        cut(k, c(1, 2, 4, 10), c('a', 'b', 'a'), TRUE); ns(E, df=2); poly(N, 2); bs(T, df=3); x;
        flag; g; size; k; rate
        """,
    ),
    "F": (
        "V",
        "V; V; V + V; V:V; V + offset(N); V | g; V | flag; V | r; V | day; V | weekday(t); V | id",
    ),
}


def _written(kind, depth, random):
    choices = _GRAMMAR[kind][depth > 0 and (kind in "FV" or random.random() < 0.8)]
    form = random.choice(choices.split(";")).strip()
    return re.sub(
        r"(?<![\w'%-])[ENBCTV](?![\w'(])|(?<=-)[EN]\b",
        lambda match: _written(match[0], depth - (kind not in "FV"), random),
        form,
    )


def right_sides():
    return st.builds(
        lambda seed, depth: _written("F", depth, Random(seed)),
        st.integers(0, 2**32),
        st.integers(1, 3),
    )
