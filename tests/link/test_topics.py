from urllib.parse import unquote

import pytest

from podcourier.link.topics import Topics


@pytest.mark.parametrize(
    ("name", "level"),
    [
        ("kasse-ø@1", "kasse-ø@1"),
        ("a/b+#", "a%2Fb%2B%23"),
        ("a%2Fb", "a%252Fb"),
        ("a\n\ufffe", "a%0A%EF%BF%BE"),
    ],
)
def test_any_name_of_a_workload_is_one_level_of_a_topic(name, level):
    assert Topics().workload("shop-1", name, name) == f"podcourier/v1/workloads/shop-1/{level}/{level}"
    assert unquote(level) == name
