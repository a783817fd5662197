import pytest
from support.databases import open_database


@pytest.fixture(scope="package", params=["duckdb", "sqlite", "postgres"])
def database(request):
    with open_database(request.param) as opened:
        yield opened
