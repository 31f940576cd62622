"""How long SQL may be."""

from collections.abc import Iterator

from fastmle.errors import InputError

MOST_CHARACTERS = 10_000_000


def too_long() -> InputError:
    return InputError(
        f"The SQL would pass {MOST_CHARACTERS:,} characters, which is the limit. Use scorer(). Or "
        "make deeply nested parts columns of their own, and join large factors as tables."
    )


def within_limit(texts: Iterator[str]) -> Iterator[str]:
    length = 0
    for text in texts:
        if (length := length + len(text)) > MOST_CHARACTERS:
            raise too_long()
        yield text
