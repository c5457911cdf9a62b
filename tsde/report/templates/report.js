// Fills the Bokeh table and chart from the page's data. Users' names are only set as text nodes.
"use strict";
window.tsde = (() => {
  const MISSING_CODE = -32768;
  const MARKERS = ["circle", "square", "triangle", "diamond", "inverted_triangle"];
  const MARKER_GLYPHS = ["●", "■", "▲", "◆", "▼"];
  const DASH_PATTERNS = ["solid", "solid", "dashed", "dashdot", "dotted"];

  const getElement = (id) => document.getElementById(id);
  const getModel = (name) => Bokeh.documents.map((doc) => doc.get_model_by_name(name)).find(Boolean);
  // A line index refers to `pageData.lineNames`. The shared baseline has the index -1.
  const getLineStyle = (styles, lineIndex) => styles[Math.max(lineIndex, 0) % styles.length];
  const getLineColor = (lineIndex) =>
    lineIndex < 0 ? pageData.baselineColor : getLineStyle(pageData.colors, lineIndex);

  const pageData = JSON.parse(getElement("data").textContent);
  const filterMenus = [...document.querySelectorAll("select[data-column]")];
  const blockCache = new Map();
  const collator = new Intl.Collator("en", { numeric: true });
  let sharedColumns;  // the columns that all comparisons share
  let comparisonColumns;  // for each comparison, its other columns
  let columns;  // both kinds for the selected comparison, in its rank order
  let searchTexts;  // for each row, its lower-case name, id and ortholog on separate lines
  let selectedComparisonIndex;
  let chartedComparisonIndex;
  let latestChartRequest;
  let slickGrid;

  function decompressBase64(text) {
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length);
    for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
  }

  // Replaces the table's rows and the filter menus' options with those of one comparison.
  function selectComparison(comparisonIndex) {
    selectedComparisonIndex = comparisonIndex;
    const selectedColumns = comparisonColumns[comparisonIndex];
    const reorderColumn = ([name, values]) => [name, selectedColumns.shared_row.map((row) => values[row])];
    columns = { ...Object.fromEntries(Object.entries(sharedColumns).map(reorderColumn)), ...selectedColumns };
    searchTexts = columns.name.map((name, row) =>
      `${name}\n${columns.id[row] ?? ""}\n${columns.ortholog?.[row] ?? ""}`.toLowerCase());
    for (const menu of filterMenus) {
      const values = [...new Set(columns[menu.dataset.column])].filter((value) => value !== null);
      values.sort(collator.compare);
      // Cluster numbers are specific to a comparison.
      const isSelectionValid = menu.dataset.column !== "cluster" && values.includes(menu.value);
      const selectedValue = isSelectionValid ? menu.value : "";
      menu.replaceChildren(menu.options[0], ...values.map((value) => new Option(value, value)));
      menu.value = selectedValue;
    }
    const source = getModel("rows");
    const isTextColumn = (name) => [sharedColumns, ...comparisonColumns].some(
      (table) => table[name]?.some((value) => typeof value === "string"));
    source.selected.indices = [];
    getModel("filter").indices = [];
    source.data = Object.fromEntries(Object.keys(source.data).map((name) => {
      const missingValue = isTextColumn(name) ? "" : NaN;
      return [name, columns.name.map((_, row) => columns[name]?.[row] ?? missingValue)];
    }));
    getElement("comparison").textContent = pageData.comparisons[comparisonIndex].note;
  }

  // Filters the table by the search box and the menus, and charts the exact or the first match.
  function applyFilters() {
    // The table takes the keyboard focus whenever its selection changes.
    const focusedElement = document.activeElement;
    const comparisonIndex = Number(getElement("calls").selectedOptions[0].dataset.comparison);
    if (comparisonIndex !== selectedComparisonIndex) selectComparison(comparisonIndex);
    const query = getElement("search").value.trim().toLowerCase();
    const terms = query.split(/[\s,;]+/).filter(Boolean);
    const hitMask = columns[getElement("calls").value];
    const activeFilters = filterMenus
      .filter((menu) => menu.value)
      .map((menu) => [columns[menu.dataset.column], menu.value]);
    const matchingRows = [];
    searchTexts.forEach((text, row) => {
      if (hitMask && !hitMask[row]) return;
      if (!activeFilters.every(([column, value]) => String(column?.[row]) === value)) return;
      if (!terms.length || terms.some((term) => text.includes(term))) matchingRows.push(row);
    });
    getModel("rows").selected.indices = [];
    getModel("filter").indices = matchingRows;
    focusedElement.focus({ preventScroll: true });

    let status = `${matchingRows.length.toLocaleString("en")} of ${searchTexts.length.toLocaleString("en")}`;
    if (!pageData.hasAllRows && !matchingRows.length) status += ". Lower-ranked genes are not on this page";
    getElement("row-count").textContent = status;

    if (matchingRows.length) {
      const exactRow = matchingRows.find((row) => searchTexts[row].split("\n").includes(query));
      showRow(query && exactRow !== undefined ? exactRow : matchingRows[0]);
    } else if (comparisonIndex !== chartedComparisonIndex) {
      showRow(0);  // the chart must not keep showing another comparison
    }
  }

  // Sorts blank cells last in both directions. Bokeh's default order would put them first.
  function compareCells(a, b) {
    const [isBlankA, isBlankB] = [a, b].map((value) => value === "" || Number.isNaN(value));
    if (isBlankA || isBlankB) {
      const direction = slickGrid.getSortColumns()[0].sortAsc ? 1 : -1;
      return (isBlankA - isBlankB) * direction;
    }
    return typeof a === "number" ? a - b : collator.compare(a, b);
  }

  // Returns a row's layout and decoded values. page/charts.py defines the encoding.
  async function readRowValues(row) {
    const blockIndex = columns.block_index[row];
    const [layoutIndex, compressedBlock] = pageData.blocks[blockIndex];
    const layout = pageData.layouts[layoutIndex];
    if (!blockCache.has(blockIndex)) blockCache.set(blockIndex, decompressBase64(compressedBlock).arrayBuffer());
    const byteOffset = Int16Array.BYTES_PER_ELEMENT * columns.row_in_block[row] * layout.valuesPerRow;
    const codes = new Int16Array(await blockCache.get(blockIndex), byteOffset, layout.valuesPerRow);
    return [layout, Array.from(codes, (code) => (code === MISSING_CODE ? NaN : code * layout.resolution))];
  }

  // Removes the counts and time shifts from the front of `values`, and returns the visible points.
  function consumePoints(values, layout, visibleLineIndices) {
    const log2Counts = values.splice(0, layout.sampleNames.length);
    const shifts = layout.shiftUnit ? values.splice(0, log2Counts.length) : log2Counts.map(() => NaN);
    const points = {
      x: layout.samplePositions,
      y: log2Counts,
      scaled_x: layout.samplePositions.map((x, i) => x + (shifts[i] * layout.shiftUnit || 0)),
      color: layout.sampleLineIndices.map(getLineColor),
      marker: layout.sampleLineIndices.map((lineIndex) => getLineStyle(MARKERS, lineIndex)),
      sample: layout.sampleNames,
      time: layout.sampleTimes.map(String),
      count: log2Counts.map((y) => "about " + Number((2 ** y - 1).toPrecision(2)).toLocaleString("en")),
    };
    const isVisible = (_, i) =>
      layout.sampleLineIndices[i] < 0 || visibleLineIndices.includes(layout.sampleLineIndices[i]);
    return Object.fromEntries(Object.entries(points).map(([name, column]) => [name, column.filter(isVisible)]));
  }

  // Removes the lines `lineIndices` from the front of `values`, and returns the visible ones.
  function consumeLines(values, layout, lineIndices, visibleLineIndices, unit) {
    const lines = { xs: [], ys: [], band_xs: [], band_ys: [], color: [], dash: [] };
    for (const lineIndex of lineIndices) {
      const vertices = layout.linePositions.map((x) => {
        const [y, low, high] = values.splice(0, 3).map((value) => value * unit);
        return { x, y, low, high };
      });
      if (!visibleLineIndices.includes(lineIndex)) continue;
      const line = vertices.filter(({ y }) => !isNaN(y));
      const band = line.filter(({ low }) => !isNaN(low));
      const reversedBand = [...band].reverse();
      lines.xs.push(line.map(({ x }) => x));
      lines.ys.push(line.map(({ y }) => y));
      lines.band_xs.push([...band, ...reversedBand].map(({ x }) => x));
      lines.band_ys.push([...band.map(({ low }) => low), ...reversedBand.map(({ high }) => high)]);
      lines.color.push(getLineColor(lineIndex));
      lines.dash.push(getLineStyle(DASH_PATTERNS, lineIndex));
    }
    return lines;
  }

  function updateGeneText(row) {
    const getCell = (name) => columns[name]?.[row];
    const aliases = [getCell("id"), getCell("ortholog")].filter(Boolean).join(", ");
    let heading = getCell("name");
    if (aliases) heading += ` (${aliases})`;
    if (columns.tissue) heading += ` in ${getCell("tissue")}`;
    getElement("gene-name").textContent = heading;

    let summary = "";
    if (comparisonColumns.length > 1) summary += `Test of ${pageData.comparisons[selectedComparisonIndex].name}. `;
    if (getCell("qvalue") === null) {
      summary += `Not tested: ${getCell("status").replaceAll("_", " ")}`;
    } else {
      summary += getCell("significant") ? "Significant" : "Not significant";
      if (getCell("status") === "not_converged") summary += "; its chains did not converge";
      if (getCell("outlier")) summary += `; ${getCell("outlier")} was excluded as an outlier`;
      if (getCell("single_sample")) summary += `; its evidence depends on ${getCell("single_sample")} alone`;
    }
    if (getCell("response")) summary += `\n${getCell("response")}`;
    getElement("gene-summary").textContent = summary;
  }

  function updateLegend(layout, panels) {
    const baselineIndices = layout.sampleLineIndices.filter((lineIndex) => lineIndex < 0);
    const lineIndices = new Set([...panels.upperLineIndices, ...panels.lowerLineIndices, ...baselineIndices]);
    getElement("legend").replaceChildren(...[...lineIndices].map((lineIndex) => {
      const entry = document.createElement("span");
      const hasSamples = layout.sampleLineIndices.includes(lineIndex);
      entry.textContent = pageData.lineNames[lineIndex] ?? "shared baseline";
      entry.dataset.marker = hasSamples ? getLineStyle(MARKER_GLYPHS, lineIndex) : "—";
      entry.style.setProperty("--color", getLineColor(lineIndex));
      return entry;
    }));
  }

  // Draws the chart of a row of `columns`. `row` is undefined when the selection is cleared.
  async function showRow(row) {
    if (row === undefined) return;
    const request = Symbol();
    latestChartRequest = request;
    const [layout, values] = await readRowValues(row);
    if (latestChartRequest !== request) return;  // another row was requested during decompression
    chartedComparisonIndex = selectedComparisonIndex;
    const panels = layout.comparisons[chartedComparisonIndex];
    getModel("points").data = consumePoints(values, layout, panels.upperLineIndices);
    getModel("upper lines").data =
      consumeLines(values, layout, layout.upperLineIndices, panels.upperLineIndices, 1);
    getModel("lower lines").data =
      consumeLines(values, layout, layout.lowerLineIndices, panels.lowerLineIndices, layout.lowerUnit);
    for (const panelName of ["upper", "lower"]) {
      const axis = getModel(panelName).below[0];
      axis.ticker.ticks = layout.ticks.map(([position]) => position);
      axis.major_label_overrides = new Map(layout.ticks);
    }
    getModel("lower").below[0].axis_label = layout.timeLabel;
    getElement("gene-caption").textContent = panels.caption;
    updateGeneText(row);
    updateLegend(layout, panels);
  }

  async function initializePage() {
    [sharedColumns, comparisonColumns] = await Promise.all([
      decompressBase64(pageData.sharedColumns).json(),
      Promise.all(pageData.comparisons.map((comparison) => decompressBase64(comparison.columns).json())),
      Bokeh.embed.embed_item(pageData.table, "table"),
      Bokeh.embed.embed_item(pageData.chart, "chart"),
    ]);
    slickGrid = Bokeh.index.find_one(getModel("table")).grid;
    getElement("search").addEventListener("input", applyFilters);
    for (const menu of document.querySelectorAll("select")) menu.addEventListener("change", applyFilters);
    applyFilters();
  }

  return { compareCells, showRow, ready: initializePage() };
})();
