"""The `streamrcf outliers` command."""

import sys
from contextlib import nullcontext
from pathlib import Path

import click

from streamrcf.cli import options, table_options
from streamrcf.cli.progress import show_progress
from streamrcf.errors import StreamrcfError

# Keeps a row of the ranking on about one terminal line.
_MAX_CELL_LENGTH = 60


@click.command("outliers")
@click.argument("file", type=table_options.FILE_PATH)
@options.config
@click.option("--top", type=click.IntRange(1, 100_000), default=20, show_default=True, help="How many rows to show.")
@click.option(
    "--forest", type=click.Choice(["rcf", "isolation"]), default="rcf", show_default=True, help="Which forest."
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="Seed of the forest.")
@click.option(
    "--scores", type=table_options.FILE_PATH, metavar="OUT", help="Write every row's score here, as JSON Lines."
)
@table_options.rejected
@click.option("--column", "values", multiple=True, metavar="COLUMN", help="Use only this column. May be repeated.")
@table_options.ignore
@table_options.decimal
@table_options.encoding
@table_options.sheet
def rank_outliers(
    file: Path,
    config: Path | None,
    top: int,
    forest: str,
    seed: int,
    scores: Path | None,
    rejected: Path | None,
    **flags: object,
) -> None:
    """Rank the rows of a table by how unusual they are.

    FILE is CSV, TSV, JSON Lines or Parquet, gzipped or not; - is standard input. Text columns count as categories.
    """
    from streamrcf.cli.signals import unwind_on_signal
    from streamrcf.config.loader import load_settings
    from streamrcf.files.input_file import open_input_file
    from streamrcf.files.output_files import check_outputs, is_standard_output, open_output
    from streamrcf.files.rejected_rows import RejectedRows
    from streamrcf.files.text_table import load_table
    from streamrcf.files.workspace import open_workspace
    from streamrcf.outliers.features import FeatureTable
    from streamrcf.outliers.ranking import SAMPLE_SIZE, fit_forest, rank_rows

    settings = load_settings(config, files=table_options.drop_omitted_flags(flags)).files
    outputs = {"--scores": scores, "--rejected": rejected}
    check_outputs(outputs, [file, config] if config else [file])

    with unwind_on_signal(), open_workspace() as workspace, open_input_file(workspace, file, settings) as input_file:
        table = load_table(workspace, input_file)
        if not table.columns:
            raise StreamrcfError("it has no rows")
        rejected_rows = RejectedRows(workspace, [input_file])
        features = FeatureTable(table, settings, rejected_rows, SAMPLE_SIZE)
        fitted_forest = fit_forest(forest, features, seed)
        with (
            show_progress("Scoring", features.row_count) as advance_progress,
            open_output(scores) if scores else nullcontext() as output_file,
        ):
            ranked_rows = rank_rows(table, features, fitted_forest, top, output_file, advance_progress)
        if rejected:
            rejected_rows.write_json_lines(rejected)
        if not any(map(is_standard_output, outputs.values())):
            _print_ranking(ranked_rows, input_file.position_unit)
        rejected_rows.log_summary()


def _print_ranking(ranked_rows: list[dict], position_field: str) -> None:
    """Print `ranked_rows`, whose line or row number is in `position_field`."""
    import orjson

    from streamrcf.cli.printing import escape_control_characters

    if not sys.stdout.isatty():
        click.echo(b"\n".join(map(orjson.dumps, ranked_rows)))
        return
    click.secho(f"{'rank':>5} {position_field:>9} {'score':>7}  because of", dim=True)
    for row in ranked_rows:
        reasons = []
        for column, share in zip(row["columns"], row["shares"], strict=True):
            name = click.style(escape_control_characters(column), bold=True)
            cell = escape_control_characters((row["cells"][column] or "(empty)")[:_MAX_CELL_LENGTH])
            reasons.append(f"{name} = {cell} {click.style(f'({share:.0%})', dim=True)}")
        click.echo(f"{row['rank']:5} {row[position_field]:9} {row['score']:7.3f}  {', '.join(reasons)}")
