from concurrent.futures import ThreadPoolExecutor

import pytest

from cardgate.model.state import create_secret, default_state_dir, publish


@pytest.mark.parametrize(
    ("xdg", "folder"), [("/state", "/state/cardgate"), ("", "/home/me/.local/state/cardgate")]
)
def test_the_state_folder_follows_xdg(monkeypatch, xdg, folder):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("XDG_STATE_HOME", xdg)
    assert str(default_state_dir()) == folder


def test_a_secret_is_for_its_owner_alone_and_never_replaced(tmp_path):
    path = tmp_path / "key"
    assert create_secret(path, b"first") == create_secret(path, b"second") == b"first"
    assert path.stat().st_mode & 0o777 == 0o600


def test_racing_creators_all_get_the_winners_secret(tmp_path):
    path = tmp_path / "key"
    with ThreadPoolExecutor(8) as pool:
        secrets = set(pool.map(lambda n: create_secret(path, bytes([n]) * 99), range(8)))
    assert secrets == {path.read_bytes()}
    assert list(tmp_path.iterdir()) == [path]


def test_publishing_replaces_a_file_without_disturbing_its_readers(tmp_path):
    path = tmp_path / "ca.pem"
    publish(path, b"old")
    with path.open("rb") as reader:
        publish(path, b"new")
        assert (reader.read(), path.read_bytes()) == (b"old", b"new")
    assert path.stat().st_mode & 0o777 == 0o644
    assert list(tmp_path.iterdir()) == [path]
