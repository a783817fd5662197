"""Calendar fields by arithmetic on days since 1970, which does not depend on the session's time zone."""

from betahat.errors import BetahatError
from betahat.serialization.sql.functions import keep_finite
from betahat.serialization.sql.query import Query
from betahat.serialization.sql.syntax import Sql, cast_to_double, fill_template
from betahat.sources.time_zones import parse_zone


def compute_date_field(query: Query, name: str, days: Sql, time_zone: str | None) -> Sql:
    apply = query.apply_template
    template = "86400 * FLOOR(x) + FLOOR(FLOOR((x - FLOOR(x)) * 864e8 + 0.5) / 1e6)"
    seconds = apply(template, x=keep_finite(query, days))
    if time_zone:
        seconds = _convert_to_local(query, seconds, time_zone)
    if name == "hour":
        return apply("FLOOR(s / 3600) - 24 * FLOOR(s / 86400)", s=seconds)
    # Days count from Wednesday 1 March of the year 0, so that a leap day ends its year.
    day = apply("FLOOR(s / 86400) + 719468", s=seconds)
    if name == "weekday":
        return apply("d + 3 - 7 * FLOOR((d + 2) / 7)", d=day)
    century = apply("FLOOR((4 * d + 3) / 146097)", d=day)
    day = apply("d - FLOOR(146097 * c / 4)", d=day, c=century)
    year = apply("FLOOR((4 * d + 3) / 1461)", d=day)
    month = apply("FLOOR((5 * (d - FLOOR(1461 * y / 4)) + 2) / 153) + 2", d=day, y=year)  # 2 is March, 13 February
    if name == "year":
        return apply("100 * c + y + FLOOR(m / 12)", c=century, y=year, m=month)
    month_counts = {"month": 1, "quarter": 3}
    return apply("FLOOR((m - 12 * FLOOR(m / 12)) / months) + 1", m=month, months=month_counts[name])


def _convert_to_local(query: Query, seconds: Sql, time_zone: str) -> Sql:
    if (offset := parse_zone(time_zone).utcoffset(None)) is not None:
        return fill_template("s + shift", s=seconds, shift=offset.total_seconds())
    if not query.dialect.local_seconds:
        raise BetahatError(
            f"The dialect {query.dialect_name!r} cannot compute calendar fields in the time zone {time_zone!r}.",
            "Store local times without a zone, and fit on those.",
        )
    template = query.dialect.local_seconds
    return cast_to_double(fill_template(template, query.dialect_name, x=seconds, zone_name=time_zone))
