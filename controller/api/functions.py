"""Checking a controller's functions: how they are declared, and what they return."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from types import GeneratorType
from typing import Any, TypeGuard

from slicekit.controller.errors import Misuse
from slicekit.controller.planning.items import Item

Function = Callable[..., object]


def check_takes(function: Function | None, role: str, *arguments: str) -> None:
    """Raises ValueError unless it is None, or can be called with that many arguments."""
    if function is None:
        return
    if not callable(function):
        raise ValueError(f"{role} takes the function itself, not the result of calling it")
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except ValueError:  # Some built-in functions have no signature.
        return
    except TypeError as error:
        call = f"{role}({', '.join(arguments)})"
        raise ValueError(f"{_describe(function)} is called as {call}: {error}") from None


def check_not_async(*functions: Function | None) -> None:
    """Nothing would await the result, and a coroutine would even pass for True."""
    for function in filter(None, functions):
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            name = getattr(function, "__name__", function)
            raise ValueError(
                f"{name} must not be async; only `fetch`, `feed`, `trigger` and `finalize` are"
            )


def wrong_result(function: Function, result: object, expected: str) -> Misuse:
    """`expected` follows "it must". Of the result, only the type is quoted."""
    if inspect.iscoroutine(result):
        result.close()  # Or Python would warn that it was never awaited.
    given = "None" if result is None else f"a value of the type {type(result).__name__}"
    return Misuse(f"{_describe(function)} gave {given}; it must {expected}")


def is_collection(result: object) -> TypeGuard[Iterable[Item]]:
    """Whether it could hold items. Text and dicts cannot, although they can be iterated."""
    if type(result) in (list, GeneratorType):  # This is asked for every member, and is quicker.
        return True
    is_iterable = isinstance(result, Iterable)
    return is_iterable and not (isinstance(result, str | bytes | Mapping) and result)


def as_iterable(function: Function, result: object) -> Iterable[Item]:
    if not is_collection(result):
        raise wrong_result(function, result, "return a list of Items, or yield them")
    return result


def _describe(function: Any) -> str:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return f"`{name}`" + (f" ({Path(code.co_filename).name}:{code.co_firstlineno})" if code else "")
