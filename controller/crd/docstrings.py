"""The docstrings of a class and of its fields, as descriptions for `kubectl explain`."""

import ast
import inspect
import re
import textwrap
from itertools import pairwise


def description(docstring: str | None) -> dict[str, str]:
    """The schema's keyword, if there is text. Lines are joined, for kubectl wraps them itself."""
    text = re.sub(r"(?<=\S)\n(?=\w|`)", " ", inspect.cleandoc(docstring or ""))
    return {"description": text} if text else {}


def field_docstrings(cls: type) -> dict[str, str]:
    """The string under each field. Python keeps none of them, so they come from the source."""
    found = {}
    for base in reversed(cls.__mro__):
        try:
            # The `if` lets an indented class parse as it stands.
            source = "if True:\n" + textwrap.indent(inspect.getsource(base), " ")
        except (OSError, TypeError):  # Built in, or typed at a prompt.
            continue
        definition = next(n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.ClassDef))
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
    return found
