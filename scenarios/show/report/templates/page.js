function prepare(figure) {
  const views = JSON.parse(figure.querySelector("script").textContent);
  const [plot, choice] = [figure.querySelector(".plot"), figure.querySelector("select")];
  const filename = figure.querySelector("h2").textContent.toLowerCase().replaceAll(" ", "-");
  const config = {
    responsive: true,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
    displaylogo: false,
  };
  const draw = () => {
    const view = structuredClone(views[choice.selectedIndex]);
    return Plotly.newPlot(plot, view.data, view.layout, config);
  };
  choice.onchange = draw;
  figure.querySelector("button").onclick = () =>
    Plotly.downloadImage(plot, { format: "svg", filename, width: null, height: null });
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
