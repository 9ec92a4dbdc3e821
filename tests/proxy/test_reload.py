import itertools

import pytest

from cardgate.policy import PolicyError
from cardgate.proxy.reload import PolicyWatch


@pytest.fixture
def file(tmp_path):
    (tmp_path / "policy.yaml").write_text("mode: enforce\n")
    return tmp_path / "policy.yaml"


def news(watch):
    """What the proxy would learn over a few looks."""
    return [found for _ in range(4) if watch.is_due() and (found := watch.reload())]


def test_an_unchanged_or_merely_touched_policy_is_no_news(file):
    watch = PolicyWatch(str(file))
    assert news(watch) == []
    file.touch()
    assert news(watch) == []


def test_a_file_is_not_read_until_it_has_stopped_changing(file):
    watch = PolicyWatch(str(file))
    for text in ("mo", "mode: mon", "mode: monitor # done\n"):
        file.write_text(text)
        assert not watch.is_due()
    assert news(watch) == [watch.policy]
    assert watch.policy.monitor


@pytest.mark.parametrize("text", ["mode: nonsense\n", "", None], ids=["wrong", "empty", "deleted"])
def test_a_bad_policy_is_reported_once_and_the_last_good_one_stays(file, text):
    watch = PolicyWatch(str(file))
    good = watch.policy
    file.unlink() if text is None else file.write_text(text)
    assert [type(found) for found in news(watch)] == [PolicyError]
    assert watch.policy is good
    file.write_text("mode: enforce\n")
    assert [found.digest for found in news(watch)] == [good.digest]


def test_a_forced_reload_is_always_answered(file):
    watch = PolicyWatch(str(file))
    watch.force()
    assert news(watch) == [watch.policy]


def test_a_file_that_the_policy_names_is_waited_for_and_then_watched(file, monkeypatch):
    monkeypatch.setattr("cardgate.proxy.reload.monotonic", itertools.count(step=5).__next__)
    watch, base = PolicyWatch(str(file)), file.with_name("base.yaml")
    file.write_text("extends: base.yaml\n")
    assert [type(found) for found in news(watch)] == [PolicyError]
    for text, monitor in [("mode: monitor\n", True), ("mode: enforce # again\n", False)]:
        base.write_text(text)
        assert [found.monitor for found in news(watch)] == [monitor]


def test_a_swapped_configmap_is_noticed(tmp_path):
    for name, mode in (("old", "enforce"), ("new", "monitor")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "policy.yaml").write_text(f"mode: {mode}\n")
    (tmp_path / "..data").symlink_to("old")
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    watch = PolicyWatch(str(tmp_path / "policy.yaml"))
    (tmp_path / "..next").symlink_to("new")
    (tmp_path / "..next").replace(tmp_path / "..data")
    assert [found.monitor for found in news(watch)] == [True]
