// The jobs of a Gantt chart: their labels, and the search for one.

const escaped = (words) => words.replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`);

function aboutJob([name, wait, length, held]) {
  return [name, `${wait ? `waited ${wait}` : "has no result, and so no wait"}, ran ${length}`, held];
}

// Gives each box its label, and points at the boxes of the job in this place of the view's jobs.
function labelJobs({ data, layout, jobs }, found) {
  const labels = jobs.map((job) =>
    aboutJob(job).map(escaped).join("<br>").replace(" (", "<br>("),
  );
  const arrow = { text: "", ax: 22, ay: -22, arrowhead: 2, arrowwidth: 2, arrowcolor: "black" };
  for (const trace of data.filter((trace) => trace.customdata)) {
    trace.hovertext = trace.customdata.map((job) => labels[job]);
    trace.customdata.forEach((job, box) => {
      if (job !== found) return;
      const [x0, y0] = [trace.base[box], trace.y[box]];
      const [x1, y1] = [x0 + trace.x[box], y0 + trace.width[box]];
      layout.shapes.push({ type: "rect", x0, x1, y0, y1, line: { color: "black", width: 2 } });
      const ax = x0 > (layout.xaxis.range[0] + layout.xaxis.range[1]) / 2 ? -22 : 22;
      layout.annotations ??= [{ ...arrow, ax, x: (x0 + x1) / 2, y: (y0 + y1) / 2 }];
    });
  }
}

// Each stay of the job with this HOME/JOB, or else of the jobs with this id, where it starts.
function findJob(views, query) {
  const where = (isWanted) =>
    views.flatMap(({ jobs, carried }, view) =>
      jobs.flatMap(([name], job) => (isWanted(name) ? [{ view, job, isOwn: job >= carried }] : [])),
    );
  const wanted = query.toLowerCase();
  const ways = [
    (name) => name === query,
    (name) => name.toLowerCase() === wanted || name.toLowerCase().endsWith(`/${wanted}`),
  ];
  const all = ways.map(where).find((places) => places.length) ?? [];
  return all.some((place) => place.isOwn) ? all.filter((place) => place.isOwn) : all;
}

// Enter goes on to the next stay that matches.
function offerSearch(figure, views, show) {
  const [field, answer] = [figure.querySelector("input"), figure.querySelector("output")];
  let turn = 0;
  const search = () => {
    const query = field.value.trim();
    const places = query ? findJob(views, query) : [];
    const place = places[turn % places.length];
    show(place);
    if (place) {
      const [name, ...more] = aboutJob(views[place.view].jobs[place.job]);
      const next = `This is ${(turn % places.length) + 1} of ${places.length}: press Enter for the next.`;
      answer.textContent = `${name} ${more.join(" on ")}. ${places.length > 1 ? next : ""}`;
    } else if (query) {
      answer.textContent =
        `Job ${query} is not in this page. For any job, also one that never ran, ` +
        `run this in the result's folder: peergrid explain . ${query}`;
    }
  };
  field.oninput = () => ((turn = 0), search());
  field.onkeydown = (event) => event.key === "Enter" && (turn++, search());
}
