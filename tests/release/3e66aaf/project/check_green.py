import os


def test_metrics(record_property):
    record_property("metric:loss", os.environ.get("LOSS", "2.0"))
    record_property("metric:throughput", os.environ.get("THROUGHPUT", "100"))


def test_add():
    pass


def test_mul():
    pass


def test_norm():
    pass
