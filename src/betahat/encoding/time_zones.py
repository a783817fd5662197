"""Guard against mixing timestamps that have a time zone with timestamps that have none."""

from collections.abc import Mapping

from betahat.encoding.design import Design
from betahat.encoding.expressions import list_calendar_columns
from betahat.errors import BetahatError
from betahat.sources.source import ColumnType


def check_time_zones(design: Design, other_types: Mapping[str, ColumnType], can_convert: bool = True) -> None:
    """Raise unless the calendar fields of the columns in `other_types` can be computed in the zones of `design`.

    `can_convert` is False for rows that were already summed in their own zones.
    """
    calendar_columns = list_calendar_columns((*design.structure.expressions, design.subset))
    for name in design.types.keys() & other_types.keys():
        types = design.types[name], other_types[name]
        zones = [column_type.time_zone for column_type in types]
        if all(column_type.kind == "date" for column_type in types):
            is_compatible = name not in calendar_columns or (can_convert and all(zones))
        else:
            # A number has a zone if it was computed from local times, as lag(hour(d)) is.
            is_compatible = not all(zones)
        if not is_compatible and len({"UTC" if zone in (None, "Etc/UTC") else zone for zone in zones}) > 1:
            first, other = (f"the time zone {zone}" if zone else "no time zone" for zone in zones)
            raise BetahatError(
                f"The formula uses the local time of column {name!r}, which has {first} in the training rows "
                f"but {other} in the other rows.",
                "Give it the same time zone in both.",
                column=name,
            )
