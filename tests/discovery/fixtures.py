import pytest

from tests.discovery.world import World
from tests.e2e.harness.certificates import CertificateAuthority


@pytest.fixture(scope="session")
def sites_ca(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("ca"))


@pytest.fixture
async def world(tmp_path, sites_ca):
    world = World(tmp_path, sites_ca)
    yield world
    await world.close()


@pytest.fixture
async def site(world):
    return await world.site()
