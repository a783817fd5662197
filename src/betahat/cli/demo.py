"""betahat demo"""

import textwrap

import click
lazy import polars as pl

import betahat as bh
from betahat.cli.console import check_outputs
from betahat.cli.fit import format_summary
from betahat.cli.options import output_path
from betahat.cli.tables import format_comparison, format_frame

_SIZE_FORMULA = "price ~ carat + depth + table"
_GRADES_FORMULA = f"{_SIZE_FORMULA} + cut + color + clarity"
_LOG_FORMULA = "log(price) ~ log(carat) + cut + color + clarity"
_NEW_STONES = {
    "carat": [0.5, 1.0, 2.0],
    "cut": ["Ideal", "Premium", "Good"],
    "color": ["E", "G", "I"],
    "clarity": ["VS1", "VS2", "SI2"],
}


@click.command(short_help="Price 53,940 diamonds, start to finish, and write a report.")
@click.option("--report", type=output_path, default="betahat-demo.html", show_default=True, help="Where it goes.")
def demo(report: str) -> None:
    """Fit, improve, compare and use a model of the diamond prices that come with betahat."""
    check_outputs([report], [])
    diamonds = bh.datasets.diamonds()

    _echo_step(
        "1. What does a diamond cost?",
        f"We have the prices, in US dollars, of {len(diamonds):,} diamonds. Start with weight and proportions.",
    )
    size_fit = bh.fit(_SIZE_FORMULA, diamonds)
    click.echo(format_summary(size_fit))

    negative_count = int((size_fit.fitted() < 0).sum())
    _echo_step(
        "2. A better model",
        f"A carat adds about ${size_fit.coef['carat']:,.0f}, but this line gives {negative_count:,} stones "
        "a negative price, and knows nothing of their grades. Prices grow by percentages, so take logarithms, "
        "and add the grades. The HC3 standard errors stay valid where the spread is uneven.",
    )
    log_fit = bh.fit(_LOG_FORMULA, diamonds, vcov="HC3")
    click.echo(format_summary(log_fit))

    _echo_step(
        "3. Is it really better?",
        f"Now 1% more weight costs {log_fit.coef['log(carat)']:.1f}% more. R² on different scales cannot be compared, "
        "so let each model price stones that it has not seen, and measure its errors in dollars.",
    )
    click.echo(format_comparison(bh.compare([_SIZE_FORMULA, _GRADES_FORMULA, _LOG_FORMULA], diamonds)))

    _echo_step(
        "4. Price new stones", "Each has a median price in dollars, and a range that should hold 95% of such stones."
    )
    stones = pl.DataFrame(_NEW_STONES)
    prices = log_fit.interval(stones, original_scale=True).rename({"fit": "price"})
    click.echo(format_frame(stones.hstack(prices), label_count=stones.width))

    _echo_step("5. Send it to a colleague", "One file holds the model, its checks and its plots. It works offline.")
    click.echo(f"The report is in {log_fit.report(report).resolve()}")


def _echo_step(title: str, text: str) -> None:
    click.secho(f"\n{title}", bold=True)
    click.echo(f"{textwrap.fill(text, 100)}\n")
