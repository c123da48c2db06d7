import pytest

duckdb = pytest.importorskip("duckdb")


@pytest.fixture
def database(fs):
    # Otherwise DuckDB fetches httpfs, its own client for gs://.
    config = {"autoload_known_extensions": False, "autoinstall_known_extensions": False}
    with duckdb.connect(config=config) as database:
        database.register_filesystem(fs)
        database.execute("CREATE TABLE t AS SELECT range AS n, range % 3 AS part FROM range(1000)")
        yield database


def test_partitioned_parquet(database, fs):
    database.execute("COPY t TO 'gs://b/t' (FORMAT parquet, PARTITION_BY (part))")
    assert fs.ls("b/t") == [f"b/t/part={part}" for part in range(3)]
    query = "SELECT sum(n) FROM read_parquet('gs://b/t/*/*.parquet') WHERE part = 1"
    assert database.execute(query).fetchall() == [(sum(range(1, 1000, 3)),)]


def test_csv_is_overwritten(database):
    for limit in (1000, 10):
        database.execute(f"COPY (FROM t LIMIT {limit}) TO 'gs://b/t.csv'")
        assert database.execute("SELECT count(*) FROM 'gs://b/t.csv'").fetchall() == [(limit,)]
