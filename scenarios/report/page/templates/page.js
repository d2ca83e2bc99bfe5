function prepare(figure) {
  const part = (selector) => figure.querySelector(selector);
  const views = JSON.parse(part("script").textContent);
  const [plot, choice] = [part(".plot"), part("select")];
  let found; // the place of a job that was searched for
  let wasNarrow;
  const draw = () => {
    const view = structuredClone(views[choice.selectedIndex]);
    wasNarrow = plot.clientWidth < NARROW;
    fit(view, plot.clientWidth);
    if (view.jobs) labelJobs(view, found?.job);
    part(".note").textContent = view.note ?? "";
    plot.style.minHeight = plot.style.height = `${view.layout.height}px`;
    return Plotly.newPlot(plot, view.data, view.layout, {
      responsive: true,
      displayModeBar: wasNarrow ? false : "hover",
      modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
      displaylogo: false,
    });
  };
  const show = (place) => {
    found = place;
    if (place) choice.selectedIndex = place.view;
    part("output").textContent = "";
    draw();
  };
  choice.onchange = () => show();
  if (part("input")) offerSearch(figure, views, show);
  addEventListener("resize", () => wasNarrow !== plot.clientWidth < NARROW && draw());
  part("button").onclick = () => {
    const names = [part("h2").textContent, views[choice.selectedIndex].name];
    saveAsSvg(plot, names.filter(Boolean).join(": "));
  };
  return draw;
}

// One at a time, so that the page answers while the later ones are drawn.
(async () => {
  for (const figure of document.querySelectorAll("figure")) {
    await prepare(figure)();
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = "all";
})();
