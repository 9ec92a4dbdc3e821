"""Noticing that the policy, or a file that it names, has changed."""

from pathlib import Path
from time import monotonic, time_ns

from cardgate.policy import Policy, PolicyError, load_policy

_RETRY = 2.0

type _Stamp = tuple[int, int, int, int] | None


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()  # Through links, so that a swapped ConfigMap shows.
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class PolicyWatch:
    def __init__(self, source: str) -> None:
        """Raises PolicyError."""
        began = time_ns()
        self.policy = load_policy(source)
        """The last good one."""
        self._source = source
        self._seen = self._stamps()
        changed_meanwhile = any(stamp is None or stamp[-1] >= began for stamp in self._seen)
        self._loaded = None if changed_meanwhile else self._seen
        self._error: str | None = None
        self._retry_at = 0.0
        self._forced = False

    def force(self) -> None:
        self._forced = True

    def is_due(self) -> bool:
        """A change counts once two looks agree, so that a file is not read while half written."""
        earlier, self._seen = self._seen, self._stamps()
        # A rejected policy may name a file that is not there yet, and so is not watched.
        retry = self._error is not None and monotonic() > self._retry_at
        return self._forced or (self._seen == earlier and (self._seen != self._loaded or retry))

    def reload(self) -> Policy | PolicyError | None:
        """None if there is no news."""
        forced, self._forced = self._forced, False
        changed, self._loaded = self._loaded != self._seen, self._seen
        try:
            policy = load_policy(self._source, reloading=True)
        except PolicyError as error:
            is_news = forced or changed or str(error) != self._error
            self._error, self._retry_at = str(error), monotonic() + _RETRY
            return error if is_news else None
        recovered, self._error = self._error is not None, None
        is_same = (policy.digest, policy.files) == (self.policy.digest, self.policy.files)
        if is_same and not (forced or recovered):
            return None
        self.policy = policy
        return policy

    def _stamps(self) -> list[_Stamp]:
        return [_stamp(path) for path in self.policy.files]
