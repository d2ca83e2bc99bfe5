const SVG = "http://www.w3.org/2000/svg";
const TITLE_HEIGHT = 36; // This is in pixels.

// Saves the chart as it is shown, under a title, since the page's heading is no part of it.
async function saveAsSvg(view, title) {
  const drawn = (await view.toSVG()).replace(/[\x00-\x08\x0b\x0c\x0e-\x1f]/g, "?"); // XML forbids these.
  const svg = new DOMParser().parseFromString(drawn, "image/svg+xml").documentElement;
  const [width, height] = ["width", "height"].map((side) => Number(svg.getAttribute(side)));
  const add = (tag, attributes, words = "") => {
    const element = document.createElementNS(SVG, tag);
    for (const name in attributes) element.setAttribute(name, attributes[name]);
    element.textContent = words;
    svg.prepend(element);
  };
  svg.setAttribute("height", height + TITLE_HEIGHT);
  svg.setAttribute("viewBox", `0 ${-TITLE_HEIGHT} ${width} ${height + TITLE_HEIGHT}`);
  const font = { "font-family": "Arial, Helvetica, sans-serif", "font-size": 15 };
  add("text", { x: 6, y: -10, ...font }, title);
  add("rect", { y: -TITLE_HEIGHT, width, height: TITLE_HEIGHT, fill: "white" });
  add("title", {}, title);
  const link = document.createElement("a");
  const file = new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
  link.href = URL.createObjectURL(file);
  link.download = `${title.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}.svg`;
  link.click();
}
