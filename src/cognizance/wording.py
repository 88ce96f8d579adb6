"""Phrases that messages share."""


def counted(number: int, noun: str) -> str:
    """The number and the noun, as in "1 class" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
