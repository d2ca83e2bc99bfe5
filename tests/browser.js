const pause = () => new Promise((resolve) => setTimeout(resolve, 60));
const all = (element, selector) => [...element.querySelectorAll(selector)];

// Does something that loads a page in the frame, and waits until its charts are drawn.
async function navigate(frame, act) {
  await new Promise((resolve) => ((frame.onload = resolve), act()));
  const page = frame.contentDocument;
  while (page?.querySelector("figure") && !page.body.dataset.drawn) await pause();
  await pause();
}

async function load(name, width) {
  const frame = document.createElement("iframe");
  Object.assign(frame, { width, height: 900, srcdoc: PAGES[name] });
  await navigate(frame, () => document.body.append(frame));
  return frame;
}

// Chromium tells a page of its new size only when it next paints, which the tests' virtual clock
// does not wait for. So the page is told here.
async function resize(frame, width) {
  frame.width = width;
  frame.getBoundingClientRect();
  frame.contentWindow.dispatchEvent(new Event("resize"));
  const isFitted = (plot) => plot.querySelector(".main-svg").clientWidth <= width;
  while (!figures(frame).map(plotOf).every(isFitted)) await pause();
  await pause();
}

const figures = (frame) => all(frame.contentDocument, "figure");
const titleOf = (figure) => figure.querySelector("h2").textContent;
const figureIn = (frame, title) => figures(frame).find((figure) => titleOf(figure) === title);
const plotOf = (figure) => figure.querySelector(".plot");
const chosen = (figure) => figure.querySelector("select").selectedOptions[0].text;

async function choose(figure, name) {
  const choice = figure.querySelector("select");
  choice.value = name;
  choice.dispatchEvent(new Event("change"));
  await pause();
}

async function search(figure, query) {
  const field = figure.querySelector("input");
  field.value = query;
  field.dispatchEvent(new Event("input"));
  await pause();
  const marks = all(figure, ".annotation").length;
  return { view: chosen(figure), answer: figure.querySelector("output").textContent, marks };
}

// The label of one point of each trace.
async function hovers(figure) {
  const [plot, labels] = [plotOf(figure), []];
  const { Fx } = figure.ownerDocument.defaultView.Plotly;
  for (const [curveNumber, trace] of plot.data.entries()) {
    if (!trace.x.length || trace.hoverinfo === "skip") continue;
    const point = trace.z ? { xval: 0, yval: 0 } : { pointNumber: trace.x.length >> 1 };
    Fx.hover(plot, [{ curveNumber, ...point }], trace.yaxis ? "xy2" : "xy");
    await pause();
    const text = plot.querySelector(".hovertext text.nums");
    const lines = text?.children.length ? [...text.children] : [text];
    labels.push(lines.map((line) => line?.textContent).join(" | "));
    Fx.unhover(plot);
  }
  return labels;
}

async function saved(figure) {
  const window = figure.ownerDocument.defaultView;
  const file = await new Promise((resolve) => {
    let parts;
    window.Blob = class extends window.Blob {
      constructor(...given) {
        super(...given);
        parts = given[0];
      }
    };
    window.HTMLAnchorElement.prototype.click = () => resolve(parts[0]);
    figure.querySelector("button").click();
  });
  return file;
}

function tables(frame) {
  const rows = (section) => all(section, "tr").map((row) => [...row.cells].map((c) => c.textContent));
  const sections = all(frame.contentDocument, "section.table");
  return Object.fromEntries(sections.map((section) => [titleOf(section), rows(section)]));
}

// Whatever is off the screen, squeezed, or written over something else.
function unreadable(frame) {
  const [page, faults] = [frame.contentDocument, []];
  const width = page.documentElement.clientWidth;
  const box = (element) => element.getBoundingClientRect();
  for (const element of all(page, "td, th, select, input, button, .plot text")) {
    const { left, right } = box(element);
    if (left < -1 || right > width + 1) faults.push(`off the screen: ${element.textContent}`);
  }
  for (const figure of figures(frame)) {
    const area = box(figure.querySelector(".nsewdrag"));
    if (area.width < 0.4 * width || area.height < 70) faults.push(`squeezed: ${titleOf(figure)}`);
    const upright = (text) => !/rotate\((?!0|-?90)/.test(text.getAttribute("transform"));
    const texts = all(figure, ".xtick text, .ytick text, .legendtext, .xtitle, .ytitle").filter(upright);
    for (const [at, one] of texts.entries()) {
      for (const other of texts.slice(at + 1)) {
        const [a, b] = [box(one), box(other)];
        const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
        const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
        if (across > 2 && down > 2) faults.push(`overlap: ${one.textContent}, ${other.textContent}`);
      }
    }
  }
  return faults;
}
