"""The files of one load: policies, and the keys, cards and certificates that they name."""

import hashlib
import json
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from cardgate.model.keys import Key, read_key_set

MAX_POLICY_BYTES = 4 << 20
MAX_FILE_BYTES = 1 << 20

_UNFIT = "its size, alg, use or key_ops rules out verifying a signature"


class Sources:
    """Reads each file once. Every method raises ValueError with the cause."""

    def __init__(self) -> None:
        self._content: dict[Path, bytes] = {}
        self._keys: dict[Path, tuple[Key, ...]] = {}
        self._certificates: set[Path] = set()
        self._digest = hashlib.sha256()

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(path.absolute() for path in self._content)

    @property
    def digest(self) -> str:
        return f"sha256:{self._digest.hexdigest()}"

    def note_settings(self, settings: object) -> None:
        # A number means the same with or without quotes.
        as_text = json.loads(json.dumps(settings), parse_int=str, parse_float=str)
        self._note(json.dumps(as_text, sort_keys=True).encode())

    def policy(self, path: Path) -> bytes:
        return self._read(path, MAX_POLICY_BYTES)

    def content(self, path: Path) -> bytes:
        if path not in self._content:
            self._note(self._read(path, MAX_FILE_BYTES))
        if not self._content[path] or self._content[path].isspace():
            raise ValueError(f"{path} is empty")
        return self._content[path]

    def keys(self, path: Path, warn: Callable[[str], None]) -> tuple[Key, ...]:
        if path not in self._keys:
            raw = self.content(path)
            try:
                self._keys[path] = _listed_keys(raw, lambda cause: warn(f"{path}: {cause}"))
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
        return self._keys[path]

    def certificate(self, path: Path) -> Path:
        def refuse_to_prompt() -> NoReturn:
            raise ValueError(f"the key in {path} is encrypted. Store it without a passphrase")

        if path not in self._certificates:
            self.content(path)
            try:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                context.load_cert_chain(path, password=refuse_to_prompt)
            except OSError:
                raise ValueError(
                    f"{path} must hold a certificate and its own private key, both as PEM"
                ) from None
            self._certificates.add(path)
        return path.absolute()

    def _note(self, content: bytes) -> None:
        self._digest.update(hashlib.sha256(content).digest())

    def _read(self, path: Path, limit: int) -> bytes:
        try:
            with path.open("rb") as file:
                raw = file.read(limit + 1)
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from None
        if len(raw) > limit:
            raise ValueError(f"{path} is over {limit >> 20} MiB")
        self._content[path] = raw
        return raw


def _listed_keys(raw: bytes, warn: Callable[[str], None]) -> tuple[Key, ...]:
    """A remote key set may hold anything. In the operator's own, nothing is passed over unsaid."""
    keys = read_key_set(raw)
    document = json.loads(raw)
    for number, entry in enumerate(document.get("keys", [document]), 1):
        if isinstance(entry, dict) and entry.keys() & {"d", "p", "k"}:
            raise ValueError(f"key {number} is a private key. List only public keys")
        try:
            if not read_key_set(json.dumps({"keys": [entry]}).encode())[0].algorithms:
                warn(f"key {number} is not used: {_UNFIT}.")
        except ValueError as error:
            warn(f"key {number} is not used: {str(error).rpartition('key 1: ')[2]}.")
    if not any(key.algorithms for key in keys):
        raise ValueError(f"it has no key that is fit for use: {_UNFIT}")
    return keys
