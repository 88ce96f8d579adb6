"""The exceptions and the warning that the package raises on purpose."""

from collections.abc import Callable
from typing import Any, Self


class CognizanceError(ValueError):
    """A refusal. The message names the cause, the place and the way out."""

    def at(self, place: object) -> Self:
        """The same refusal, with the file or other place that it concerns in front."""
        return type(self)(f"{place}: {self}")


class OptionError(CognizanceError):
    """A refusal that an option settles. Each interface spells the option in its own way.

    Args:
        cause: What is wrong, as whole sentences. It is all that a caller without options is told.
        advice: The way out, with each option's name in braces.
        **options: A value to suggest for each option, or `None` to give its name alone.

    Example:
        >>> error = OptionError("NA is ambiguous.", "Pass {unknown_label}.", unknown_label="NA")
        >>> print(error)
        NA is ambiguous. Pass unknown_label='NA'.
        >>> error.worded(lambda name, value: f"--{name} {value}")
        'NA is ambiguous. Pass --unknown_label NA.'
    """

    def __init__(self, cause: str, advice: str = "", /, **options: Any) -> None:
        super().__init__(cause, advice)
        self.cause, self.advice, self.options = cause, advice, options

    def at(self, place: object) -> Self:
        return type(self)(f"{place}: {self.cause}", self.advice, **self.options)

    def worded(self, spell: Callable[[str, Any], str]) -> str:
        """The whole message, with each option as `spell(name, value)` writes it."""
        spelled = {name: spell(name, value) for name, value in self.options.items()}
        return f"{self.cause} {self.advice.format(**spelled)}".rstrip()

    def __str__(self) -> str:
        return self.worded(lambda name, value: f"{name}={'' if value is None else repr(value)}")


class EncoderUnavailable(CognizanceError):
    """An embeddings endpoint did not do its work, through no fault of the rows."""


class CognizanceWarning(UserWarning):
    """The call succeeded, but its result is less useful than the caller may think."""
