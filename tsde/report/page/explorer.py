"""The page's Bokeh table and chart, without data. `report.js` fills their models by name."""

from collections.abc import Mapping
from typing import Any

from bokeh import models
from bokeh.embed import json_item
from bokeh.layouts import column
from bokeh.models.widgets import tables
from bokeh.plotting import figure
from bokeh.resources import Resources

from tsde.report.palette import FOREGROUND_COLOR, GUIDE_STYLE
from tsde.report.views.base import ChartAxis, ColumnSpec

_TABLE_HEIGHT_PX = 560
_SCROLLBAR_WIDTH_PX = 26
_FONT_FAMILY = "system-ui, sans-serif"
_TABLE_CSS = """
.slick-cell { cursor: pointer; font-variant-numeric: tabular-nums; }
.slick-cell div { overflow: hidden; text-overflow: ellipsis; }
.slick-cell.selected { background: #d6e9f8 !important; }
.slick-cell.active { border-color: transparent !important; }
.slick-header-column { font-weight: 600; cursor: pointer; }
.slick-header-column:has(.slick-sort-indicator-asc) { box-shadow: inset 0 3px #0072b2; }
.slick-header-column:has(.slick-sort-indicator-desc) { box-shadow: inset 0 -3px #0072b2; }
"""


def read_bokeh_scripts() -> list[str]:
    """Return the source of the BokehJS bundles that the page needs, from the installed Bokeh."""
    components: Any = ["bokeh", "bokeh-widgets", "bokeh-tables"]
    return Resources(mode="inline", components=components, log_level="warn").js_raw


def compute_table_width(column_specs: Mapping[str, ColumnSpec]) -> int:
    """Return the minimum width, in pixels, at which no cell is truncated."""
    return sum(spec.min_width_px for spec in column_specs.values()) + _SCROLLBAR_WIDTH_PX


def build_gene_table(column_specs: Mapping[str, ColumnSpec]) -> Any:
    """Return the Bokeh JSON item of an empty, sortable table with `column_specs`."""
    source = models.ColumnDataSource({name: [] for name in column_specs}, name="rows")
    selection_callback = models.CustomJS(code="tsde.showRow(cb_obj.indices[0])")
    source.selected.js_on_change("indices", selection_callback)
    sorter = models.CustomJSCompare(code="return tsde.compareCells(x, y)")
    indent_rules = [_build_indent_css(i, spec) for i, spec in enumerate(column_specs.values())]
    table = tables.DataTable(
        name="table",
        source=source,
        view=models.CDSView(filter=models.IndexFilter(name="filter")),
        columns=[
            tables.TableColumn(
                field=name,
                title=spec.title,
                width=spec.min_width_px,
                formatter=_build_cell_formatter(spec),
                sorter=sorter,
            )
            for name, spec in column_specs.items()
        ],
        index_position=None,
        margin=0,
        reorderable=False,
        scroll_to_selection=False,
        height=_TABLE_HEIGHT_PX,
        min_width=compute_table_width(column_specs),
        sizing_mode="stretch_width",
        stylesheets=[_TABLE_CSS, *indent_rules],
    )
    return json_item(table)


def build_gene_chart(lower_axis: ChartAxis) -> Any:
    """Return the Bokeh JSON item of an empty chart: counts above a panel with `lower_axis`."""
    upper_panel = _build_panel("upper", 270, "log₂ (normalized count + 1)")
    lower_panel = _build_panel("lower", 175, lower_axis.label)
    lower_panel.x_range = upper_panel.x_range
    fields = "x", "y", "scaled_x", "color", "marker", "sample", "time", "count"
    source = models.ColumnDataSource({field: [] for field in fields}, name="points")
    upper_panel.segment("x", "y", "scaled_x", "y", color="color", source=source)
    points = upper_panel.scatter(
        "x", "y", size=9, marker="marker", fill_color="color", line_color="white", source=source
    )
    tooltips = [("sample", "@sample"), ("time", "@time"), ("count", "@count")]
    upper_panel.add_tools(models.HoverTool(renderers=[points], tooltips=tooltips))
    if lower_axis.threshold is not None:
        lower_panel.hspan([0], color=FOREGROUND_COLOR)
        guides = [-lower_axis.threshold, lower_axis.threshold]
        lower_panel.hspan(guides, color=GUIDE_STYLE["color"], line_dash="dotted")
    if lower_axis.has_integer_ticks:
        lower_panel.yaxis.ticker = models.BasicTicker(min_interval=1, num_minor_ticks=0)
    return json_item(column(upper_panel, lower_panel, sizing_mode="stretch_width"))


def _build_panel(name: str, height_px: int, y_label: str) -> Any:
    """Return a plot whose lines and bands come from the data source "`name` lines"."""
    panel: Any = figure(
        name=name, height=height_px, sizing_mode="stretch_width", tools="", toolbar_location=None
    )
    # Bokeh warns about an empty plot, so the source starts with one invisible line.
    placeholder: Any = {field: [[0, 1]] for field in ("xs", "ys", "band_xs", "band_ys")}
    placeholder |= {"color": ["white"], "dash": ["solid"]}
    source = models.ColumnDataSource(placeholder, name=f"{name} lines")
    panel.patches("band_xs", "band_ys", color="color", alpha=0.16, line_width=0, source=source)
    panel.multi_line("xs", "ys", color="color", line_dash="dash", line_width=2, source=source)
    panel.update(min_border_left=56, outline_line_color=None)
    panel.grid.visible = False
    panel.xaxis.ticker = models.FixedTicker(ticks=[])
    panel.yaxis.axis_label = y_label
    for axis in panel.axis:
        axis.update(minor_tick_line_color=None, axis_label_text_font_style="normal")
        axis.update(axis_label_text_font=_FONT_FAMILY, major_label_text_font=_FONT_FAMILY)
    return panel


def _build_indent_css(column_index: int, spec: ColumnSpec) -> str:
    """Return a rule that separates a text column from the right-aligned numbers before it."""
    if column_index == 0 or spec.number_format:
        return ""
    selector = f".slick-cell.l{column_index}, .slick-header-column:nth-child({column_index + 1})"
    return f"{selector} {{ text-indent: 8px; }}"


def _build_cell_formatter(spec: ColumnSpec) -> Any:
    missing_formats: Any = {"nan_format": "", "null_format": ""}
    if spec.number_format is None:
        return tables.StringFormatter(**missing_formats)
    if spec.number_format == "p":
        return tables.ScientificFormatter(
            precision=2, power_limit_low=-2, text_align="right", **missing_formats
        )
    return tables.NumberFormatter(format=spec.number_format, text_align="right", **missing_formats)
