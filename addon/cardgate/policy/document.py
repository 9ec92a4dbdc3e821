"""A YAML file as values that remember their lines."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import ReaderError

from cardgate.policy.mistakes import Place, Remarks, quoted

MAX_DEPTH = 20
MAX_EXPANDED = 8 << 20
"""Characters once aliases are expanded, with `_VALUE_COST` more for each value."""
_VALUE_COST = 32

_STANDARD = "tag:yaml.org,2002:"
_SCALARS: dict[str, Callable[[str], object]] = {
    "null": lambda _: None,
    "bool": lambda text: text.lower() in ("true", "yes", "y", "on"),
    "int": int,
    "float": float,
}
_HINTS = {
    "alias": "A value that begins with * needs quotes.",
    "'\\t'": "Indent with spaces, not tabs.",
}


@dataclass(slots=True)
class Value:
    content: Any
    """A scalar, a list of Values or a dict of them."""
    place: Place
    """For the value of a key, the key's line."""
    sound: bool = True
    """False once a mistake in it was reported. Later stages then pass it over."""

    def plain(self) -> Any:
        if isinstance(self.content, dict):
            return {key: value.plain() for key, value in self.content.items()}
        if isinstance(self.content, list):
            return [value.plain() for value in self.content]
        return self.content

    def fields(self) -> dict[str, "Value"]:
        """The sound, non-empty values of a mapping."""
        return {k: v for k, v in self.content.items() if v.sound and v.content is not None}

    def __iter__(self) -> Iterator["Value"]:
        """The sound items of a list."""
        return (item for item in self.content if item.sound)


def read_document(raw: bytes, file: Path, remarks: Remarks) -> Value | None:
    """None for a file with no content. Raises PolicyError if it cannot be read as YAML."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    try:
        roots = [root for root in yaml.compose_all(raw) if root.tag != _STANDARD + "null"]
    except MaxDepthExceededError as error:
        line, problem = error.problem_mark.line, f"nested over {MAX_DEPTH} deep."
    except MarkedYAMLError as error:
        line, problem = error.problem_mark.line, _syntax_problem(error)
        if "\N{NO-BREAK SPACE}".encode() in raw:
            problem += " The file holds a no-break space, which YAML does not count as a space."
    except ReaderError as error:
        line = raw.count(b"\n", 0, error.position)
        problem = f"not UTF-8 text ({error.reason}). Save the file as UTF-8."
    except (AssertionError, KeyError, ValueError, OverflowError) as error:
        # ruamel.yaml's answers to an unknown %YAML version and to an escape beyond Unicode.
        line, problem = 0, f"not valid YAML: bad %YAML directive or escape ({error})."
    else:
        if len(roots) < 2:
            return _Expansion(file, remarks).value(roots[0], roots[0], 0) if roots else None
        line, problem = roots[1].start_mark.line, "a second document begins. Remove the ---."
    remarks.mistake(Place(file, line + 1), problem)
    raise remarks.error()


def _syntax_problem(error: MarkedYAMLError) -> str:
    problem = str(error.problem)[:200]
    if error.context and error.context_mark:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    hints = [hint for sign, hint in _HINTS.items() if sign in problem]
    return " ".join([f"not valid YAML: {problem}.", *hints])


class _Expansion:
    """Turns nodes into values, within a budget: a few lines of aliases can spell billions."""

    def __init__(self, file: Path, remarks: Remarks) -> None:
        self._file, self._remarks, self._left = file, remarks, MAX_EXPANDED

    def value(self, node: Node, label: Node, depth: int) -> Value:
        place = Place(self._file, label.start_mark.line + 1)
        self._left -= _VALUE_COST + len(node.value)
        if self._left < 0 or depth > MAX_DEPTH:
            self._remarks.mistake(place, "too large or too deep once its aliases are expanded.")
            raise self._remarks.error()
        tag = str(node.tag)
        if not tag.startswith(_STANDARD):
            self._remarks.mistake(place, f"the YAML tag {quoted(tag)} means nothing here.")
            return Value(None, place, sound=False)
        if isinstance(node, MappingNode):
            return Value(self._mapping(node, depth + 1), place)
        if isinstance(node, SequenceNode):
            return Value([self.value(item, item, depth + 1) for item in node.value], place)
        with suppress(ValueError):
            return Value(_SCALARS.get(tag.removeprefix(_STANDARD), str)(node.value), place)
        return Value(node.value, place)

    def _mapping(self, node: MappingNode, depth: int) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key, item in node.value:
            self._left -= len(key.value)
            value = self.value(item, key, depth)
            if key.tag == _STANDARD + "merge":
                for source in value.content if isinstance(value.content, list) else [value]:
                    if isinstance(source.content, dict):
                        merged = source.content | merged
                    else:
                        self._remarks.mistake(value.place, "<< takes a mapping, or a list of them.")
            elif not isinstance(key.value, str):
                self._remarks.mistake(value.place, "a key must be a word. Quote text in braces.")
            elif first := own.get(key.value):
                self._remarks.mistake(
                    value.place,
                    f"{quoted(key.value)} is given twice (first on line {first.place.line}).",
                )
            else:
                own[key.value] = value
        return merged | own
