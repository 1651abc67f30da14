"""ConfigMaps and Secrets as children."""

import base64
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

import orjson

from slicekit.controller.kinds import CONFIG_MAP, SECRET, Object, field_at
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.items import BadKey, Entries, Item
from slicekit.controller.planning.shapes import Shape

_SERVER_LIMIT = 1024 * 1024
_FILE_NAME = re.compile(r"(?!\.\.|\.\Z)[-._a-zA-Z0-9]{1,253}")

_Names = Literal["hashed", "ordinal"]


class ConfigMaps(Shape):
    """Children that hold `Item(text, key=file_name)`."""

    def __init__(
        self,
        *,
        max_items: int = 10_000,
        max_bytes: int = 900_000,
        names: _Names = "hashed",
        keep_empty: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            CONFIG_MAP,
            "data",
            layout="map",
            max_items=max_items,
            max_bytes=_within_server_limit(max_bytes),
            names=names,
            keep_empty=keep_empty,
            name=name,
            wait_when_empty=True,
        )


class Secrets(Shape):
    """Children that hold `Item(text or bytes, key=file_name)`. The values are never shown."""

    def __init__(
        self,
        *,
        max_items: int = 10_000,
        max_bytes: int = 900_000,
        names: _Names = "hashed",
        keep_empty: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            SECRET,
            "data",
            layout="map",
            max_items=max_items,
            max_bytes=_within_server_limit(max_bytes),
            names=names,
            keep_empty=keep_empty,
            name=name,
        )


class JsonLists(Shape):
    """ConfigMaps that each hold one file: a JSON list of the items' values."""

    def __init__(
        self,
        file_name: str,
        *,
        key: str | Callable[[Any], str] | None = None,
        max_items: int = 10_000,
        max_bytes: int = 900_000,
        names: _Names = "hashed",
        keep_empty: bool = False,
        name: str | None = None,
    ) -> None:
        _check_file_name(file_name)
        super().__init__(
            CONFIG_MAP,
            ("data", file_name),
            key=key,
            max_items=max_items,
            max_bytes=_within_server_limit(max_bytes),
            names=names,
            keep_empty=keep_empty,
            name=name,
            wait_when_empty=True,
        )


class ConfigMapCodec(Codec):
    def check(self, key: str, item: Item) -> None:
        _check_file_name(key)
        if not isinstance(item.value, str):
            raise ValueError(f"a ConfigMap holds text, not {type(item.value).__name__}")


class SecretCodec(Codec):
    def check(self, key: str, item: Item) -> None:
        _check_file_name(key)

    def stored_form(self, value: Any) -> Any:
        return secret_data(value)

    def given_form(self, value: Any) -> Any:
        return base64.b64decode(value)


class JsonListCodec(Codec):
    def _payload(self, child: Object) -> Iterator[tuple[str | None, Any]]:
        try:
            values = orjson.loads(field_at(child, self.shape.payload))
        except orjson.JSONDecodeError:
            values = None
        # What is no list counts as one value that is no item, so that the file is written again.
        yield from ((None, value) for value in (values if isinstance(values, list) else [None]))

    def _join(self, entries: Entries) -> Any:
        return (b"[%b]" % b",".join(entries.values())).decode()


def secret_data(value: object) -> str:
    """Text or bytes as a Secret's `data` holds them."""
    if not isinstance(value, str | bytes):
        raise ValueError(f"a Secret holds text or bytes, not {type(value).__name__}")
    try:
        data = value.encode() if isinstance(value, str) else value
    except UnicodeEncodeError:  # Its own message would quote a part of the value.
        raise ValueError("its text is not valid Unicode") from None
    return base64.b64encode(data).decode()


def _check_file_name(name: str) -> None:
    if not _FILE_NAME.fullmatch(name):
        raise BadKey("a file name is up to 253 letters, digits, '-', '_' and '.'")


def _within_server_limit(max_bytes: int) -> int:
    if max_bytes > _SERVER_LIMIT:
        raise ValueError(f"a ConfigMap holds at most {_SERVER_LIMIT} bytes, and so does a Secret")
    return max_bytes
