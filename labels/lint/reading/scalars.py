"""How kubectl types an unquoted scalar, which is neither YAML 1.1 nor 1.2 nor what PyYAML does."""

import math
import re
import struct
from decimal import Decimal

Value = str | bool | int | float | None

_WORDS: dict[str, Value] = {
    spelling: value
    for words, value in (("y yes on true", True), ("n no off false", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
}
_WORDS |= {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")
}
_WORDS |= {"": None, ".nan": math.nan, ".NaN": math.nan, ".NAN": math.nan}

_INTEGER = re.compile(
    r"(?P<sign>[-+]?)(?:0[xX](?P<hex>[0-9a-fA-F]+)|0[oO]?(?P<octal>[0-7]+)"
    r"|0[bB](?P<binary>[01]+)|(?P<decimal>0|[1-9][0-9]{0,19}))"
)
_BASES = {"hex": 16, "octal": 8, "binary": 2, "decimal": 10}
_SIGN_AFTER_PREFIX = re.compile(r"0b([-+][01]{1,63})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(_[0-9]+)*([eE][-+]?[0-9]+(_[0-9]+)*)?")


def resolve(text: str) -> Value:
    """The value of the unquoted scalar `text`."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    bare = text.replace("_", "")
    if (integer := _integer(bare)) is not None:
        return integer
    is_float = _FRACTION.fullmatch(text) if text[0] == "." else _FLOAT.fullmatch(bare)
    return float(bare) if is_float and math.isfinite(float(bare)) else text


def as_key(value: Value) -> str:
    """What kubectl writes in JSON, whose keys are all strings, for a key with this value."""
    if isinstance(value, bool):
        return str(value).lower()
    return _float_key(value) if isinstance(value, float) else str(value)


def _integer(text: str) -> int | None:
    if odd := _SIGN_AFTER_PREFIX.fullmatch(text):
        return int(odd[1], 2)
    match = _INTEGER.fullmatch(text)
    if not match or not match.lastgroup:
        return None
    number = int(match["sign"] + match[match.lastgroup], _BASES[match.lastgroup])
    return number if -(2**63) <= number < 2 ** (63 if match["sign"] else 64) else None


def _float_key(number: float) -> str:
    """Go's shortest `%g` of a 32-bit float."""
    if not abs(number) < 3.4e38:
        return ".nan" if math.isnan(number) else "-.inf" if number < 0 else ".inf"
    single = struct.pack("f", number)
    spellings = (f"{struct.unpack('f', single)[0]:.{digits}e}" for digits in range(9))
    shortest = next(each for each in spellings if struct.pack("f", float(each)) == single)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest
