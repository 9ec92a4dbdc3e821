"""Reads a policy and those that it extends, and lays them over one another."""

import os
from pathlib import Path

from cardgate.model.state import RULES
from cardgate.policy.building import build_policy
from cardgate.policy.document import Value, read_document
from cardgate.policy.mistakes import Place, PolicyError, Remarks, nearest
from cardgate.policy.policy import Policy
from cardgate.policy.schema import check_shape
from cardgate.policy.section import named_path
from cardgate.policy.sources import Sources

PRESETS = {name: RULES / f"{name}.yaml" for name in ("default", "strict", "monitor")}


def load_policy(name_or_path: str | os.PathLike[str], *, reloading: bool = False) -> Policy:
    """Load a preset or a file. Raises PolicyError with every mistake.

    When `reloading`, an empty file is a mistake: it is most likely half way through being saved,
    and taking it for the default policy would drop every restriction.
    """
    source = os.fspath(name_or_path)
    sources, remarks = Sources(), Remarks()
    path = PRESETS.get(source) or Path(source)
    try:
        raw = sources.policy(path)
    except ValueError as error:
        raise PolicyError(_unreadable(source, error)) from None
    settings = _layer(raw, path, remarks, reloading)
    seen = {path.resolve()}
    while PRESETS["default"].resolve() not in seen:
        base, raw = _base(settings.content.pop("extends", None), seen, sources, remarks)
        seen.add(base.resolve())
        settings = _over(settings, _layer(raw, base, remarks, reloading))
    sources.note_settings(settings.plain())
    return build_policy(source, settings, sources, remarks)


def _layer(raw: bytes, path: Path, remarks: Remarks, reloading: bool) -> Value:
    root = read_document(raw, path, remarks)
    if root is None:
        remark = remarks.mistake if reloading else remarks.warn
        remark(Place(path, 1), "the file has no settings. For the defaults, write 'version: 1'.")
        return Value({}, Place(path, 1))
    check_shape(root, remarks)
    if not root.sound:
        raise remarks.error()
    return Value(root.fields(), root.place)


def _base(
    extends: Value | None, seen: set[Path], sources: Sources, remarks: Remarks
) -> tuple[Path, bytes]:
    """The policy that `extends` names. Every chain ends at the default preset."""
    if extends is not None:
        try:
            path = PRESETS.get(extends.content) or named_path(extends)
            raw = sources.policy(path)
        except ValueError as error:
            remarks.mistake(extends.place, f"extends: {_unreadable(extends.content, error)}")
        else:
            if path.resolve() not in seen:
                return path, raw
            remarks.mistake(extends.place, f"extends: {path} leads back here, in a cycle.")
    return PRESETS["default"], sources.policy(PRESETS["default"])


def _unreadable(name: str, error: ValueError) -> str:
    if "/" in name or "." in name:
        return f"{error}."
    if preset := nearest(name, PRESETS):
        return f"{error}. Did you mean the preset '{preset}'?"
    return f"{error}. The presets are {', '.join(PRESETS)}."


def _over(own: Value, base: Value) -> Value:
    """Mappings merge, lists join with the nearer file's entries first, and the rest replaces."""
    merged = base.fields()
    for key, value in own.fields().items():
        if key in merged and isinstance(value.content, dict):
            value = _over(value, merged[key])
        elif key in merged and isinstance(value.content, list) and key != "versions":
            value = Value(value.content + merged[key].content, value.place)
        merged[key] = value
    return Value(merged, own.place)
