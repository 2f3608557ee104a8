"""Make text from users and their kernels safe to store and to print."""

import codecs
import re
from collections.abc import Callable, Sequence
from enum import Enum

# Shows a line of progress or a warning to the user.
Notice = Callable[[str], None]

# Control characters drive terminals, and the direction overrides reorder what stands beside them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class StrEnum(str, Enum):
    """Python 3.10 has none."""

    def __str__(self) -> str:
        return str(self.value)


def printable(text: str, *, keep_newlines: bool = False) -> str:
    def escape(match: re.Match[str]) -> str:
        return match[0] if keep_newlines and match[0] == "\n" else match[0].encode("unicode_escape").decode()

    return _UNPRINTABLE.sub(escape, text)


def encodable(text: str) -> str:
    """File names and exception messages can hold lone surrogates, which UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def as_utf8(data: bytes) -> bytes:
    """Without the byte-order mark of Windows editors, and from the UTF-16 that PowerShell's `>` writes."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def first_line(text: object) -> str:
    return str(text).partition("\n")[0]


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
