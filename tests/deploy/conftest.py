import pytest

# First, so that it registers the harness for assertion rewriting.
from tests.e2e.conftest import authority, new_proxy, pytest_generate_tests  # noqa: F401

# isort: split
from tests.deploy.network import Site, needs


@pytest.fixture
def site(authority, tmp_path):  # noqa: F811
    needs("unshare", "nsenter", "setpriv", "ip", "nft")
    with Site(authority, tmp_path) as site:
        yield site
