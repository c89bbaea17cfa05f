import pytest

from streamer.web.search import Found, _line_of, _lines_with

NAMES = _line_of("Deployment", "shop/admin-ui") + _line_of("User", "/AWSReservedSSO_Admin")
WORKLOAD = Found("lab", "Deployment", "shop", "admin-ui")
USER = Found("lab", "User", "", "AWSReservedSSO_Admin")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("admin", [WORKLOAD, USER]),
        ("ADMIN", [WORKLOAD, USER]),
        ("reservedsso", [USER]),
        ("Deployment/shop", [WORKLOAD]),
    ],
)
def test_a_name_is_found_in_any_case_and_shown_as_it_is_spelt(typed, expected):
    assert [Found.of("lab", line) for line in _lines_with(typed, NAMES, 10)] == expected
