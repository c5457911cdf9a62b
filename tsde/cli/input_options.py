"""The options that say how to read a study. Each is a keyword of `tsde.read`."""

import click


def _parse_assignments(
    _context: click.Context, option: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, str]:
    if invalid := [text for text in assignments if "=" not in text]:
        raise click.BadParameter(f"write {invalid[0]!r} as {option.metavar}.")
    return dict(text.split("=", 1) for text in assignments)


_OPTIONS = (
    click.Option(
        ["--column", "columns"],
        multiple=True,
        metavar="ROLE=NAME",
        callback=_parse_assignments,
        help="The sample sheet's column for a role, such as condition=genotype. Repeatable.",
    ),
    click.Option(
        ["--stages"],
        default="",
        metavar="LIST",
        help="Labels of the time column in order, such as E13=E15,newborn,adult. "
        "= joins the labels of one stage; Rat:E15 applies only to that condition.",
    ),
    click.Option(
        ["--time-of"],
        multiple=True,
        metavar="LABEL=TIME",
        callback=_parse_assignments,
        help="The time of a label among other times, such as control=0. Repeatable.",
    ),
    click.Option(
        ["--orthologs"],
        metavar="FILE",
        help="Pairs of gene ids that join two species' count tables. Give both before SAMPLES.",
    ),
    click.Option(
        ["--tx2gene"],
        metavar="FILE",
        help="For Salmon and kallisto: a GTF, or a table of each transcript's gene.",
    ),
    click.Option(
        ["--strand"],
        type=click.Choice(["unstranded", "forward", "reverse"]),
        help="For STAR: the column of counts.  [default: as the counts show]",
    ),
    click.Option(
        ["--size-factors"],
        metavar="FILE",
        help="Size factors to use: a sample name and a factor in each row.",
    ),
    click.Option(
        ["--offsets"],
        metavar="FILE",
        help="Natural logs for each gene and sample, as edgeR's. They replace size factors.",
    ),
    click.Option(
        ["--lengths"],
        metavar="FILE|none",
        help="Each gene's length in each sample, used besides size factors.  "
        "[default: those of Salmon, kallisto, RSEM, nf-core or pytximport]",
    ),
    click.Option(
        ["--spike-ins"],
        metavar="PREFIX|FILE",
        help="Genes to normalize on: the start of their ids, such as ERCC-, or a file of ids.",
    ),
)
INPUT_OPTION_NAMES = [str(option.name) for option in _OPTIONS]


def build_input_parameters() -> list[click.Parameter]:
    return [click.Argument(["files"], metavar="COUNTS SAMPLES", nargs=-1, required=True), *_OPTIONS]


def is_complete_study(files: tuple[str, ...]) -> bool:
    """Return whether `files` are counts and a sample sheet, or an AnnData that has both."""
    return len(files) > 1 or files[0].lower().endswith(".h5ad")
