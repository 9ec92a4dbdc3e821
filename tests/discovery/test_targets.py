from hypothesis import given, settings
from hypothesis import strategies as st

from cardgate.discovery.bounded import Bounded
from cardgate.discovery.targets import Targets
from cardgate.model.endpoint import Endpoint
from cardgate.model.interface import Binding, Interface, Target

paths = st.lists(st.sampled_from(["/a", "/t", "/v1"]), max_size=3).map("".join)
endpoints = st.builds(
    Endpoint, st.sampled_from(["http", "https"]), st.just("h.test"), st.just(8443), paths
)
bindings = st.sampled_from(Binding)
interfaces = st.builds(
    Interface, endpoints, bindings, st.just("1.0"), st.sampled_from(["", "t", "t/a"]), st.booleans()
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(interfaces, max_size=4), st.lists(st.builds(Target, endpoints, bindings)))
def test_the_index_agrees_with_declared_by(declared, targets):
    index = Targets()
    index.add(declared, True)
    for target in targets:
        assert bool(index.get(target)) == any(map(target.declared_by, declared))


def test_a_cache_keeps_to_both_its_bounds():
    dropped = []
    cache = Bounded(3, 100, lambda key, _: dropped.append(key))
    for key, size in [("a", 1), ("b", 1), ("c", 1), ("a", 1), ("d", 1), ("e", 99), ("f", 101)]:
        cache.put(key, key, size)
    assert (dropped, len(cache)) == (list("bcadef"), 0)
