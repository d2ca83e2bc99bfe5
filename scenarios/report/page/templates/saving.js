const SVG = "http://www.w3.org/2000/svg";
const [LEAST_WIDTH, TITLE_HEIGHT] = [800, 36]; // pixels

// Saves the chart as it is shown, under a title, since the page's heading is no part of it.
async function saveAsSvg(plot, title) {
  const [width, height] = [Math.max(plot.clientWidth, LEAST_WIDTH), plot.layout.height];
  const drawn = await Plotly.toImage(plot, { format: "svg", width, height, imageDataOnly: true });
  const svg = new DOMParser().parseFromString(drawn, "image/svg+xml").documentElement;
  const add = (tag, attributes, words = "") => {
    const element = document.createElementNS(SVG, tag);
    for (const name in attributes) element.setAttribute(name, attributes[name]);
    element.textContent = words;
    svg.prepend(element);
  };
  svg.setAttribute("height", height + TITLE_HEIGHT);
  svg.setAttribute("viewBox", `0 ${-TITLE_HEIGHT} ${width} ${height + TITLE_HEIGHT}`);
  const font = { "font-family": plot.layout.font.family, "font-size": 17, "font-weight": "bold" };
  add("text", { x: 12, y: -10, ...font }, title);
  add("rect", { y: -TITLE_HEIGHT, width, height: TITLE_HEIGHT, fill: "white" });
  add("title", {}, title);
  const link = document.createElement("a");
  const file = new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
  link.href = URL.createObjectURL(file);
  link.download = `${title.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}.svg`;
  link.click();
}
