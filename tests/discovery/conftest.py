from tests.discovery.fixtures import site, sites_ca, world  # noqa: F401
