"""The numbers that findings, reports and the UI share."""

import pytest

from tracetui.diagnosis import wording


@pytest.mark.parametrize(
    "count, shown",
    [
        (999, "999 B"),
        (999.6, "0.976 KiB"),
        (999.4 * 2**20, "999 MiB"),
        (999.7 * 2**20, "0.976 GiB"),
        (3 * 2**40, "3 TiB"),
        (2**50, "1 PiB"),
    ],
)
def test_a_size_never_has_an_exponent(count, shown):
    assert wording.size(count) == shown
