const NARROW = 600; // pixels
const LINE_HEIGHT = 15;

// A name's letters, where one that is escaped counts once.
const lettersOf = (name) => name.match(/&\w+;|[^]/gu) ?? [];

function shortened(name, most) {
  const letters = lettersOf(name);
  if (letters.length <= most) return name;
  const half = Math.floor((most - 1) / 2);
  return [...letters.slice(0, half), "…", ...letters.slice(-half)].join("");
}

function wrapped(name, width) {
  const lines = [[]];
  for (const word of shortened(name, 4 * width).split(/(?<=[ /_-])/)) {
    const letters = lettersOf(word);
    if (lines.at(-1).length && lines.at(-1).length + letters.length > width) lines.push([]);
    for (const letter of letters) {
      if (lines.at(-1).length >= width) lines.push([]);
      lines.at(-1).push(letter);
    }
  }
  return lines.map((line) => line.join("").trim()).join("<br>");
}

// Changes a view so that its labels leave room for the data, in a chart of this width.
function fit({ data, layout }, width) {
  const isNarrow = width < NARROW;
  const relabel = (side, label) => {
    const axis = layout[`${side}axis`];
    if (axis.type !== "category") return [];
    const names = [...new Set(data.flatMap((trace) => trace[side] ?? []))];
    const labels = names.map((name) => label(String(name)));
    Object.assign(axis, { tickmode: "array", tickvals: names.map((_, at) => at), ticktext: labels });
    Object.assign(axis, { categoryorder: "array", categoryarray: names });
    return labels;
  };
  const rows = relabel("y", (name) => wrapped(name, isNarrow ? 16 : 44));
  const lines = Math.max(0, ...rows.map((label) => label.split("<br>").length));
  layout.height = Math.max(layout.height, 110 + rows.length * (lines * LINE_HEIGHT + 4));
  if (rows.length) layout.height = Math.max(layout.height, 60 + 8 * (layout.yaxis.title?.text.length ?? 0));
  if (data.some((trace) => trace.textposition === "outside")) layout.margin.r = 60;
  if (!isNarrow) return;
  const columns = relabel("x", (name) => shortened(name, 16));
  if (columns.join("").length > 30) layout.xaxis.tickangle = -90;
  layout.font.size = 11;
  layout.margin.l = 10;
  layout.dragmode = false; // so that a finger scrolls the page
  if (layout.xaxis.type !== "category") layout.xaxis.nticks = 5;
  // The legend takes the whole width, and the chart grows by its lines.
  const names = data.filter((trace) => trace.name && trace.showlegend !== false && trace.x?.length);
  for (const trace of names) trace.name = wrapped(trace.name, 48);
  if (layout.showlegend ?? names.length > 1) {
    Object.assign(layout.legend, { xref: "container", yref: "container", yanchor: "top" });
    layout.margin.t = 10;
    layout.height += 19 * (names.length - 1);
  }
  for (const trace of data.filter((trace) => trace.mode === "markers+text")) {
    trace.text = trace.text.map((name) => shortened(name, 14));
    layout.margin.l = layout.margin.r = 35;
  }
  for (const trace of data.filter((trace) => trace.type === "heatmap")) {
    trace.showscale = columns.length > 6;
    if (trace.showscale) trace.texttemplate = "";
    trace.colorbar = { ...trace.colorbar, orientation: "h" };
    layout.height += 60;
  }
}
