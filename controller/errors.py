"""The root of the failures that a person can act on."""


class SlicekitError(Exception):
    """A failure whose message says, in one line, what is wrong and what to do about it."""


class Misuse(TypeError):
    """A slip in a controller's code. Its words quote no value, so tenants may read them."""


def first_leaf(error: BaseException) -> BaseException:
    """The failure that ended a task group, out of the groups that wrap it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
