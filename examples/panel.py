"""The union wage premium: python -m examples.panel

The data is 545 men in each of 8 years (Vella and Verbeek 1998), from R's wooldridge.
"""

import rdatasets

import fastmle


def main() -> None:
    men, terms = rdatasets.data("wooldridge", "wagepan"), "union + married + I(exper^2)"
    formulas = {
        "Pooled": f"lwage ~ {terms} + exper + educ",
        "Years": f"lwage ~ {terms} + exper + educ | year",
        # A man's own effect takes the place of his schooling and, with the years, of his
        # experience.
        "Men and years": f"lwage ~ {terms} | nr + year",
    }
    models = {
        name: fastmle.fit(men, formula, family="linear", cluster="nr")
        for name, formula in formulas.items()
    }
    print(fastmle.compare(models, keep=["union", "married", "educ"]))
    print(f"\nAre the two premiums equal? {models['Men and years'].test('union = married')}")


if __name__ == "__main__":
    main()
