const MILLISECONDS_A_FRAME = 200;

// Puts a button that plays the replay below its slider. It is called after each drawing.
function offerPlay(figure) {
  const slider = figure.querySelector("input[type=range]");
  clearInterval(figure.playing);
  if (!slider) return;
  const [view, last] = [figure.chart.view, Number(slider.max)];
  const button = Object.assign(document.createElement("button"), { type: "button", className: "play" });
  const go = (frame) => view.signal("frame", frame).runAsync();
  const pause = () => {
    figure.playing = clearInterval(figure.playing);
    button.textContent = "Play";
  };
  const step = () => (view.signal("frame") < last ? go(view.signal("frame") + 1) : pause());
  button.onclick = () => {
    if (figure.playing) return pause();
    // The replay opens at its most telling moment, but is first played from its start.
    if (figure.frame === undefined || view.signal("frame") === last) go(0);
    figure.playing = setInterval(step, MILLISECONDS_A_FRAME);
    button.textContent = "Pause";
  };
  slider.addEventListener("input", pause);
  view.addSignalListener("frame", (_, frame) => (figure.frame = frame));
  slider.closest(".vega-bind").append(button);
  pause();
}
