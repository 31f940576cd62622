from bench.pages import merged, read_sections, with_sections

HEADER = "| Fit | Time |\n| --- | --- |\n"


def test_a_partial_run_keeps_the_other_rows():
    old = HEADER + "| a (on `haswell`) | 1 s |\n| b | 2 s |"
    page = f"Text\n<!-- one -->\n{old}\n<!-- end -->\n<!-- two -->\n{old}\n<!-- end -->\n"
    new = merged(read_sections(page)["one"], HEADER + "| c | 4 s |\n| a | 3 s |", "znver3")
    assert read_sections(with_sections(page, {"one": new})) == {
        "one": HEADER + "| a (on `znver3`) | 3 s |\n| b | 2 s |\n| c (on `znver3`) | 4 s |",
        "two": old,
    }
