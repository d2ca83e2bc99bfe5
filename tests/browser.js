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
  await Promise.all(figures(frame).map((figure) => figure.drawing));
}

const figures = (frame) => all(frame.contentDocument, "figure");
const titleOf = (figure) => figure.querySelector("h2").textContent;
const figureIn = (frame, title) => figures(frame).find((figure) => titleOf(figure) === title);
const plotOf = (figure) => figure.querySelector(".plot");
const texts = (element, selector) => all(element, selector).map((one) => one.textContent);
const box = (element) => element.getBoundingClientRect();
const chosen = (figure) => figure.querySelector("select").selectedOptions[0].text;

async function choose(figure, name) {
  const choice = figure.querySelector("select");
  choice.value = name;
  choice.dispatchEvent(new Event("change"));
  await figure.drawing;
}

async function search(figure, query) {
  const field = figure.querySelector("input");
  field.value = query;
  field.dispatchEvent(new Event("input"));
  await figure.drawing;
  const marks = all(figure, ".arrow_marks path").length;
  return { view: chosen(figure), answer: figure.querySelector("output").textContent, marks };
}

// Moves the pointer onto a mark, and returns the label that appears.
function pointAt(mark) {
  const page = mark.ownerDocument;
  mark.dispatchEvent(new page.defaultView.PointerEvent("pointermove", { bubbles: true }));
  return page.querySelector("#vg-tooltip-element.visible")?.textContent.replaceAll("\n", " | ");
}

const pointable = (element) => all(element, "path, line, text").filter((mark) => mark.__data__?.tooltip);

// The label of one mark of each layer.
function hovers(figure) {
  const layers = all(figure, ".role-mark").map((layer) => pointable(layer));
  return layers.filter((marks) => marks.length).map((marks) => pointAt(marks[marks.length >> 1]));
}

// The labels along the x or the y axis, without those that Vega hid for lack of room.
function ticks(figure, side) {
  const orient = { x: "bottom", y: "left" }[side];
  const isOnSide = (label) => label.__data__.mark.group.orient === orient;
  const labels = all(figure, ".role-axis-label text").filter(isOnSide).filter(isShown);
  return labels.map((label) => label.textContent);
}

const isShown = (text) => text.textContent && text.getAttribute("opacity") !== "0";

function overlaps(elements, slack = 0) {
  const boxes = elements.map(box);
  const meet = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > slack &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > slack;
  return boxes.flatMap((a, at) =>
    boxes.slice(0, at).flatMap((b, other) => (meet(a, b) ? [[elements[other], elements[at]]] : [])),
  );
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

// Whatever is not drawn, off the screen, squeezed, written over something else, or ambiguous.
function unreadable(frame) {
  const [page, faults] = [frame.contentDocument, []];
  const width = page.documentElement.clientWidth;
  for (const element of all(page, "td, th, select, input, button, .plot text")) {
    const { left, right } = box(element);
    if (left < -1 || right > width + 1) faults.push(`off the screen: ${element.textContent}`);
  }
  for (const figure of figures(frame)) {
    const view = figure.chart?.view;
    if (!figure.querySelector(".plot text")) return [`not drawn: ${titleOf(figure)}: ${figure.querySelector("output").textContent}`];
    if (view.width() < 0.4 * width) faults.push(`squeezed: ${titleOf(figure)}`);
    const words = all(figure, ".plot text:not([stroke])").filter(isShown);
    for (const pair of overlaps(words, 2.5)) faults.push(`overlap: ${pair.map((text) => text.textContent)}`);
    for (const labels of [ticks(figure, "x"), ticks(figure, "y")]) {
      if (new Set(labels).size < labels.length) faults.push(`the same twice: ${labels}`);
    }
  }
  return faults;
}
