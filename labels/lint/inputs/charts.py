"""Helm charts, and the way back from what helm prints to the template that made it."""

import bisect
import difflib
import re
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from slicekit.labels.lint.inputs.git import files_under
from slicekit.labels.lint.policy import CHART_FILE
from slicekit.labels.lint.reading.manifests import readable_documents
from slicekit.labels.lint.reading.nodes import ABSENT, Node
from slicekit.labels.lint.reading.sources import Place, Source, is_file, shown

_SOURCE_COMMENT = re.compile(r"^# Source: ([^\r\n]+)", re.MULTILINE)
_LINE = re.compile(r"^.*$", re.MULTILINE)
_BLOCK = re.compile(r"indent [0-9]|toYaml|^\s*\{\{-?\s*(?:include|template|tpl)\b")
_MAX_ALIGNED = 3000
"""Aligning takes quadratic time, so a longer template is pointed at as a whole."""


def description(chart: Path) -> Node:
    return next(readable_documents(Source.read(chart / CHART_FILE)), ABSENT)


def chart_named(name: str) -> Path | None:
    """The chart in or under the working folder that piped output most likely came from."""
    charts = (each.parent for each in files_under(Path()) if each.name == CHART_FILE)
    named = (each for each in charts if description(each)["name"].text == name)
    return min(named, key=lambda each: len(each.parts), default=None)


class TemplateMap:
    """Follows the `# Source:` comment that helm puts above each document."""

    def __init__(self, text: str, find_chart: Callable[[str], Path | None]) -> None:
        self._text = text
        self._find_chart = cache(find_chart)
        self._section = cache(self._make_section)
        self._read = cache(Source.read)

    def __call__(self, rendered: Place) -> Place | None:
        at = rendered.at
        number = bisect.bisect_right(self._comments, at, key=lambda each: each.start()) - 1
        place = self._section(number)(at) if number >= 0 else None
        return place and place._replace(is_exact=False)

    @cached_property
    def _comments(self) -> list[re.Match[str]]:
        return list(_SOURCE_COMMENT.finditer(self._text))

    def _make_section(self, number: int) -> Callable[[int], Place | None]:
        comment, *following = self._comments[number : number + 2]
        named = PurePosixPath(comment[1].strip())
        if named.is_absolute() or ".." in named.parts or len(named.parts) < 2:
            return lambda _: None
        chart = self._find_chart(named.parts[0])
        if chart is None:
            return lambda _: Place(Source(str(named), has_lines=False))
        file = chart.joinpath(*named.parts[1:])
        if not is_file(file):  # It is in a packed dependency.
            return lambda _: Place(self._read(shown(chart / CHART_FILE)), 0)
        end = following[0].start() if following else len(self._text)
        rendered = list(_LINE.finditer(self._text, comment.end() + 1, end))
        return _aligned(rendered, self._read(shown(file)))


def _aligned(rendered: list[re.Match[str]], template: Source) -> Callable[[int], Place]:
    """Pairs lines by their text, or else by their key. The rest go to the action that made them."""
    written = list(_LINE.finditer(template.text))
    if not rendered or max(len(rendered), len(written)) > _MAX_ALIGNED:
        return lambda _: Place(template, 0)
    literal = {line[0].rstrip() for line in written if "{{" not in line[0]}

    def token(line: re.Match[str]) -> str:
        text = line[0].rstrip()
        return text if text in literal else text.partition(":")[0] + ":"

    matcher = difflib.SequenceMatcher(None, [*map(token, rendered)], [*map(token, written)], False)
    partners: list[re.Match[str]] = []
    for tag, start, end, first, last in matcher.get_opcodes():
        if tag == "equal":
            partners += written[first:last]
        else:
            # The action can stand on the line of the key above, as in `labels: {{ include ... }}`.
            actions = (each for each in written[max(first - 1, 0) : last] if _BLOCK.search(each[0]))
            partners += [next(actions, written[min(first, len(written) - 1)])] * (end - start)

    def place(at: int) -> Place:
        number = max(bisect.bisect_right(rendered, at, key=lambda each: each.start()) - 1, 0)
        line, partner = rendered[number], partners[number]
        before = line[0][: max(at - line.start(), 0)]
        indent = len(partner[0]) - len(partner[0].lstrip())
        column = len(before) if partner[0].startswith(before) else indent
        return Place(template, partner.start() + column)

    return place
