"""Which sync windows apply, and when they let a sync through. The rules are those of Argo CD's source."""

from datetime import datetime

import pytest

from keyhaul.dialects.argo.project import Project, ProjectSpec, Window
from keyhaul.dialects.argo.spec import Destination
from keyhaul.dialects.argo.windows import forbidding, next_change, windows_for
from keyhaul.errors import InputError

NIGHT = {"schedule": "0 22 * * *", "duration": "4h"}
ALWAYS = {"schedule": "* * * * *", "duration": "1h"}


def windows(*written):
    listed = tuple(Window(**{"kind": "deny", "applications": ("*",), **ALWAYS, **each}) for each in written)
    project = Project("team", ProjectSpec(sync_windows=listed))
    return windows_for(project, "shop-eu", Destination(name="in-cluster", namespace="shop"))


def at(text):
    return datetime.fromisoformat(text + "Z").timestamp()


@pytest.mark.parametrize(
    ("window", "applies"),
    [
        ({"applications": ("shop-*",)}, True),
        ({"applications": ("shop",)}, False),
        ({"applications": ()}, False),
        ({"applications": ("other",), "namespaces": ("sh?p",)}, True),
        ({"applications": ("other",), "namespaces": ("shop",), "and_operator": True}, False),
        ({"clusters": ("in-*",), "namespaces": ("shop",), "and_operator": True}, True),
        ({"applications": (), "clusters": ("https://*",)}, False),
        ({"applications": ("other",), "schedule": "wrong"}, False),
    ],
)
def test_a_window_applies_by_its_selectors(window, applies):
    assert bool(windows(window)) is applies


@pytest.mark.parametrize(
    ("window", "moment", "is_active"),
    [
        (NIGHT, "2026-03-02T21:59:59", False),
        (NIGHT, "2026-03-02T22:00:01", True),
        (NIGHT, "2026-03-03T01:59:59", True),
        (NIGHT, "2026-03-03T02:00:01", False),
        (NIGHT | {"time_zone": "Asia/Kolkata"}, "2026-03-02T16:31:00", True),
        (NIGHT | {"time_zone": "Asia/Kolkata"}, "2026-03-02T22:31:00", False),
        (NIGHT | {"time_zone": "Europe/Paris"}, "2026-01-15T20:30:00", False),
        (NIGHT | {"time_zone": "Europe/Paris"}, "2026-07-15T20:30:00", True),
        ({"schedule": "0 0 ? * MON-FRI", "duration": "24h"}, "2026-03-07T12:00:00", False),
        ({"schedule": "0 0 1 * mon", "duration": "24h"}, "2026-03-02T12:00:00", True),
        ({"schedule": "0 0 */1 * 1", "duration": "24h"}, "2026-03-03T12:00:00", False),
        ({"schedule": "0 0 5-5 * *", "duration": "24h"}, "2026-03-06T12:00:00", False),
        ({"schedule": "0 0 30 2 *", "duration": "24h"}, "2026-03-01T12:00:00", False),
        ({"schedule": "* * * * *", "duration": "20s"}, "2026-03-01T12:00:19", True),
        ({"schedule": "* * * * *", "duration": "20s"}, "2026-03-01T12:00:21", False),
    ],
)
def test_a_window_is_active_for_its_duration_in_its_time_zone(window, moment, is_active):
    assert bool(forbidding(windows(window), at(moment), is_manual=False)) is is_active
    assert bool(forbidding(windows(window | {"kind": "allow"}), at(moment), is_manual=False)) is not is_active


@pytest.mark.parametrize(
    ("listed", "automatic", "manual"),
    [
        ([{"manual_sync": True}], False, True),
        ([{"manual_sync": True}, {}], False, False),
        ([{"kind": "allow", "manual_sync": True}, {}], False, False),
        ([{"kind": "allow"}, {"kind": "allow", **NIGHT}], True, True),
        ([{"kind": "allow", "manual_sync": True, **NIGHT}, NIGHT], False, True),
        ([{"kind": "allow", "manual_sync": True, **NIGHT}, {"kind": "allow", **NIGHT}], False, False),
    ],
)
def test_a_denial_comes_first_and_a_manual_sync_needs_the_leave_of_all(listed, automatic, manual):
    noon = at("2026-03-02T12:00:00")
    assert [not forbidding(windows(*listed), noon, is_manual=each) for each in (False, True)] == [
        automatic,
        manual,
    ]


def test_the_next_change_is_the_nearest_start_or_end():
    assert next_change(windows(NIGHT), at("2026-03-02T12:00:00")) == at("2026-03-02T22:00:00")
    assert next_change(windows(NIGHT), at("2026-03-02T23:00:00")) == at("2026-03-03T02:00:00")


@pytest.mark.parametrize(
    ("window", "named"),
    [
        ({"kind": "Deny"}, "kind"),
        ({"duration": "1d"}, "duration"),
        ({"time_zone": "Europe/Pariss"}, "timeZone"),
        ({"time_zone": "../etc"}, "timeZone"),
        *(
            ({"schedule": each}, "schedule")
            for each in ("@daily", "* * * * * *", "0 22-6 * * *", "61 * * * *", "")
        ),
    ],
)
def test_a_wrong_window_is_refused(window, named):
    with pytest.raises(InputError, match=f"AppProject team has a {named}"):
        windows(window)
