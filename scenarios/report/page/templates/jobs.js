// The search for a job in the Gantt chart.
const JOBS_NAMED = 8;

// Returns each stay of the job with this HOME/JOB, or else of every job with this id.
function findJob(views, query) {
  const where = (isWanted) =>
    views.flatMap(({ data: { jobs } }, view) =>
      jobs.name.flatMap((name, job) => (isWanted(name) ? [{ view, job, name, isCarried: jobs.carried[job] }] : [])),
    );
  const wanted = query.toLowerCase();
  const ways = [
    (name) => name === query,
    (name) => name.toLowerCase() === wanted || name.toLowerCase().endsWith(`/${wanted}`),
  ];
  const all = ways.map(where).find((places) => places.length) ?? [];
  // A long stay is in several spans. It is shown where it starts, if the page has that span.
  const started = new Set(all.filter((place) => !place.isCarried).map((place) => place.name));
  const isNeeded = (place) => !place.isCarried || (!started.has(place.name) && started.add(place.name));
  return all.filter(isNeeded);
}

// Says which other jobs have the id. `absent` has those that the page does not hold.
function aboutNamesakes(places, absent, query) {
  const names = [...new Set(places.map((place) => place.name))];
  const hasId = ({ ids }) => ids.some((id) => id.toLowerCase() === query.toLowerCase());
  const { count = 0, homes = [] } = absent.find(hasId) ?? {};
  if (names.length + count < 2) return "";
  const listed = (some, all) => some.join(", ") + (all > some.length ? ` and ${all - some.length} more` : "");
  const here = `${names.length + count} sites have a job ${query}. This page has ${listed(names.slice(0, JOBS_NAMED), names.length)}`;
  if (!count) return `${here}.`;
  const others = homes.map((home) => `${home}/${query}`);
  return `${here}, but not ${listed(others, count)}. For those, use peergrid explain.`;
}

// Enter goes on to the next stay that matches.
function offerSearch(figure, views, { absent }, show) {
  const [field, answer] = [figure.querySelector("input"), figure.querySelector("output")];
  let turn = 0;
  const search = () => {
    const query = field.value.trim();
    const places = query ? findJob(views, query) : [];
    const place = places[turn % places.length];
    show(place);
    if (place) {
      const { times, held } = views[place.view].data.jobs;
      const next = `This is ${(turn % places.length) + 1} of ${places.length}: press Enter for the next.`;
      const about = `${place.name} ${times[place.job]} on ${held[place.job]}.`;
      const sentences = [about, aboutNamesakes(places, absent, query), places.length > 1 && next];
      answer.textContent = sentences.filter(Boolean).join(" ");
    } else if (query) {
      answer.textContent =
        `Job ${query} is not in this page. For any job, also one that never ran, ` +
        `run this in the result's folder: peergrid explain . ${query}`;
    }
  };
  field.oninput = () => ((turn = 0), search());
  field.onkeydown = (event) => event.key === "Enter" && (turn++, search());
}
