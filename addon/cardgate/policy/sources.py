"""The files of one load: policies, and the keys, cards and certificates that they name."""

import hashlib
import json
import ssl
from pathlib import Path
from typing import NoReturn

from cardgate.model.keys import Key, read_key_set

MAX_POLICY_BYTES = 4 << 20
MAX_FILE_BYTES = 1 << 20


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
        self._note(json.dumps(settings, sort_keys=True).encode())

    def policy(self, path: Path) -> bytes:
        return self._read(path, MAX_POLICY_BYTES)

    def content(self, path: Path) -> bytes:
        if path not in self._content:
            self._note(self._read(path, MAX_FILE_BYTES))
        if not self._content[path] or self._content[path].isspace():
            raise ValueError(f"{path} is empty")
        return self._content[path]

    def keys(self, path: Path) -> tuple[Key, ...]:
        if path not in self._keys:
            raw = self.content(path)
            try:
                self._keys[path] = read_key_set(raw)
            except ValueError as error:
                raise ValueError(f"{path} is not a usable key set: {error}") from None
        if not self._keys[path]:
            raise ValueError(f"{path} holds no key that can verify a signature")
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
