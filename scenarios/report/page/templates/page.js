// The tables of a view come by columns, and Vega takes rows.
function rowsOf(columns) {
  const names = Object.keys(columns);
  const row = (_, at) => Object.fromEntries(names.map((name) => [name, columns[name][at]]));
  return (columns[names[0]] ?? []).map(row);
}

function specOf({ chart, data }, values) {
  const tables = Object.entries(data).map(([name, columns]) => [name, rowsOf(columns)]);
  const params = chart.params.map((one) => (one.name in values ? { ...one, value: values[one.name] } : one));
  return { ...chart, params, width: values.pageWidth, datasets: Object.fromEntries(tables) };
}

// With `ast`, Vega interprets expressions, which the page's security policy forbids it to compile.
const EMBEDDING = { renderer: "svg", actions: false, ast: true, defaultStyle: false };

function prepare(figure) {
  const part = (selector) => figure.querySelector(selector);
  const { views, search } = JSON.parse(part("script").textContent);
  const [plot, choice] = [part(".plot"), part("select")];
  let found; // This is the place of a job that was searched for.
  let pageWidth;
  const redraw = async () => {
    const view = views[choice.selectedIndex];
    pageWidth = plot.clientWidth;
    part(".note").textContent = view.note;
    plot.style.minHeight = `${plot.clientHeight}px`; // The page must not jump while it is empty.
    figure.chart?.finalize();
    const values = { pageWidth, found: found?.job ?? -1, ...(figure.frame >= 0 && { frame: figure.frame }) };
    figure.chart = await vegaEmbed(plot, specOf(view, values), EMBEDDING);
    offerPlay(figure);
    plot.style.minHeight = "";
  };
  // Each drawing waits for the one before it, even if that failed.
  const draw = () => (figure.drawing = Promise.allSettled([figure.drawing]).then(redraw));
  const show = (place) => {
    found = place;
    if (place) choice.selectedIndex = place.view;
    part("output").textContent = "";
    draw();
  };
  choice.onchange = () => show();
  if (search) offerSearch(figure, views, search, show);
  addEventListener("resize", () => {
    if (pageWidth !== plot.clientWidth) (pageWidth = plot.clientWidth), draw();
  });
  part("button").onclick = () => {
    const names = [part("h2").textContent, views[choice.selectedIndex].name];
    saveAsSvg(figure.chart.view, names.filter(Boolean).join(": "));
  };
  return draw;
}

// The charts are drawn one at a time, so that the page answers while the later ones are drawn.
(async () => {
  for (const figure of document.querySelectorAll("figure")) {
    await prepare(figure)().catch((error) => {
      figure.querySelector("output").textContent = `This chart could not be drawn: ${error}`;
    });
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = "all";
})();
