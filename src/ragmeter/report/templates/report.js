// The table of questions, and a row's story. Text reaches the page only as text nodes, never as markup.
"use strict";

const PAGE_SIZE = 20;
const STATUSES = {
  failed: { text: "✕ failed", tone: "bad" },
  flawed: { text: "! flawed", tone: "doubt" },
  unmeasured: { text: "? unmeasured", tone: "unknown" },
  passed: { text: "✓ passed", tone: "good" },
};
const VERDICTS = {
  supported: { text: "✓ supported by", tone: "good" },
  contradicted: { text: "✕ contradicted by", tone: "bad" },
  absent: { text: "○ absent from", tone: "doubt" },
};

const byId = (id) => document.getElementById(id);
const { terms, metrics, mainMetrics, causes } = JSON.parse(byId("legend").textContent);
const stories = [...document.querySelectorAll("script.stories")].flatMap((batch) => JSON.parse(batch.textContent));
const repeated = stories.some((story) => story.repeat > 0);
const lead = metrics[0];

/** `tag` may carry classes, as in "p.small". Children that are null, false or empty are left out. */
function make(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function button(onclick, ...children) {
  return Object.assign(make("button", ...children), { type: "button", onclick });
}

const pill = ({ text, tone }, more = "") => make(`span.pill.${tone}`, text + more);
const scoreOf = (story, metric) => story.scores.find((score) => score.metric === metric);
const signed = (value) => (Math.abs(value) < 0.005 ? "0.00" : (value > 0 ? "+" : "−") + Math.abs(value).toFixed(2));
const whereFrom = (story) => [story.id, repeated && `repeat ${story.repeat + 1}`, story.category].filter(Boolean).join(" · ");
// Unlike `disabled`, this keeps the keyboard's focus on the button.
const enable = (id, on) => byId(id).setAttribute("aria-disabled", !on);

function scoreCell(score, digits) {
  if (score?.value != null) return make(score.low ? "td.number.low" : "td.number", score.value.toFixed(digits));
  return make("td.number.small", score?.status === "failed" ? "error" : "n/a");
}

function change(story) {
  const [now, before] = [scoreOf(story, lead)?.value, story.baseline?.scores[lead]];
  return now == null || before == null ? null : now - before;
}

// The table

const columns = [
  { title: "Question", key: (story) => story.question || story.id, cell: questionCell },
  { title: "Status", key: (story) => story.status, cell: (story) => make("td.cause", pill(STATUSES[story.status])), extra: true },
  { title: "Cause", key: (story) => causes[story.cause].title, cell: (story) => make("td.cause", causes[story.cause].title), extra: true },
  ...metrics.map((metric) => ({
    title: terms[metric].title,
    key: (story) => scoreOf(story, metric)?.value,
    cell: (story) => scoreCell(scoreOf(story, metric), 2),
    number: true,
    extra: metric !== lead,
    onRequest: !mainMetrics.includes(metric),
    worstFirst: terms[metric].lower_is_better ? -1 : 1,
  })),
];
const leadColumn = columns[3] ?? columns[0];
if (stories.some((story) => change(story) != null)) {
  const cell = (story) => make("td.number", change(story) == null ? "" : signed(change(story)));
  columns.splice(4, 0, { title: "Change", key: change, cell, number: true, extra: true, worstFirst: leadColumn.worstFirst });
}

const view = { column: leadColumn, direction: leadColumn.worstFirst ?? 1, page: 0, found: [], open: 0 };
const filters = {
  cause: { title: (name) => causes[name].title },
  category: { title: (name) => name ?? "No category" },
  status: { title: (name) => name },
};

/** The button is for the keyboard. Its click rises to the row. */
function questionCell(story) {
  const opener = button(null, make("span.ask", story.question || story.id));
  const onPhone = make("span.on-phone", `${STATUSES[story.status].text} · ${causes[story.cause].title}`);
  return make("td", opener, make("p.small", whereFrom(story), onPhone));
}

function setUpFilters() {
  for (const [name, filter] of Object.entries(filters)) {
    const counts = new Map();
    for (const story of stories) counts.set(story[name], (counts.get(story[name]) ?? 0) + 1);
    filter.values = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a));
    const options = filter.values.map((value) => new Option(`${filter.title(value)} (${counts.get(value)})`, value ?? ""));
    byId(name).append(new Option("All", ""), ...options);
    byId(name).onchange = refresh;
    byId(name).parentElement.hidden = counts.size === 1 && counts.has(null);
  }
  byId("search").oninput = refresh;
}

function setFilters(cause = "") {
  for (const name in filters) byId(name).selectedIndex = 0;
  byId("search").value = "";
  byId("cause").value = cause;
  refresh();
}

function refresh() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const chosen = Object.keys(filters).filter((name) => byId(name).selectedIndex > 0);
  const wanted = chosen.map((name) => [name, filters[name].values[byId(name).selectedIndex - 1]]);
  const searched = (story) => (story.searched ??= [story.id, story.question, story.response, story.error].join("\n").toLowerCase());
  const collator = new Intl.Collator(undefined, { numeric: true });
  // Rows with no value come last, whichever way the rest run.
  const order = ([a], [b]) =>
    a == null || b == null ? (a == null) - (b == null) : view.direction * (view.column.number ? a - b : collator.compare(a, b));
  view.found = stories
    .filter((story) => wanted.every(([name, value]) => story[name] === value))
    .filter((story) => words.every((word) => searched(story).includes(word)))
    .map((story) => [view.column.key(story), story])
    .sort(order)
    .map(([, story]) => story);
  byId("clear").hidden = !words.length && !chosen.length;
  byId("sort").selectedIndex = columns.indexOf(view.column);
  for (const column of columns) {
    placed(column.head, column);
    column.head.ariaSort = column !== view.column ? null : view.direction > 0 ? "ascending" : "descending";
  }
  showPage(0);
}

function showPage(page) {
  const total = view.found.length;
  if (page < 0 || (page > 0 && page * PAGE_SIZE >= total)) return;
  view.page = page;
  const [start, end] = [page * PAGE_SIZE, Math.min(total, (page + 1) * PAGE_SIZE)];
  const rows = view.found.slice(start, end).map((story, offset) => {
    const row = make("tr", columns.map((column) => placed(column.cell(story), column)));
    row.onclick = () => openStory(start + offset);
    return row;
  });
  byId("rows").tBodies[0].replaceChildren(...rows);
  const all = total < stories.length ? `, filtered from ${stories.length.toLocaleString("en")}` : "";
  byId("showing").textContent = total ? `${start + 1} to ${end} of ${total.toLocaleString("en")}${all}` : "No question matches.";
  enable("back", start > 0);
  enable("forward", end < total);
}

/** There is no room for every metric, and on a phone for hardly any. The one that is sorted by always shows. */
function placed(cell, column) {
  const sortedBy = column === view.column && Boolean(column.number);
  cell.classList.toggle("extra", Boolean(column.extra) && !sortedBy);
  cell.hidden = Boolean(column.onRequest) && !sortedBy;
  return cell;
}

function sortBy(column) {
  view.direction = view.column === column ? -view.direction : (column.worstFirst ?? 1);
  view.column = column;
  refresh();
}

function setUpHead() {
  for (const column of columns) {
    column.head = make(column.number ? "th.number" : "th", button(() => sortBy(column), column.title));
    column.head.scope = "col";
    byId("sort").append(new Option(column.title));
  }
  byId("sort").onchange = () => sortBy(columns[byId("sort").selectedIndex]);
  byId("rows").tHead.append(make("tr", columns.map((column) => column.head)));
}

// A row's story

function openStory(place) {
  const story = view.found[place];
  if (!story) return;
  view.open = place;
  byId("story-place").textContent = `${place + 1} of ${view.found.length.toLocaleString("en")}`;
  enable("story-back", place > 0);
  enable("story-forward", place < view.found.length - 1);
  const parts = [
    opening(story),
    answers(story),
    section("The answer's claims", "ul.claims", story.claims.map(claimItem)),
    section("The reference's claims that were missed", "ul.claims", story.missed.map(claimItem)),
    section("Retrieved chunks, by rank", "ol.chunks", story.chunks.map(chunkItem)),
    arithmetic(story),
  ];
  byId("story-body").replaceChildren(...parts.flat().filter(Boolean));
  if (!byId("story").open) byId("story").showModal();
  byId("story-body").scrollTop = 0;
}

function section(title, list, items) {
  return items.length ? [make("h3", title), make(list, items)] : [];
}

function opening(story) {
  const cause = causes[story.cause];
  const { tone } = STATUSES[story.status];
  const link = { href: story.trace_url, target: "_blank", rel: "noopener noreferrer" };
  const trace = /^https?:\/\//i.test(story.trace_url ?? "") && [" · ", Object.assign(make("a", "Open its trace"), link)];
  const rephrase = story.rephrase === story.question ? "the question as it was asked" : story.rephrase;
  return [
    make("p.small", pill(STATUSES[story.status]), ` ${whereFrom(story)}`, trace),
    ...story.history.map((turn) => make("p.small.text", make("b", `${turn.role}: `), turn.content)),
    Object.assign(make("h2.text", story.question || story.id), { id: "story-question" }),
    rephrase != null && make("p.small.text", make("b", "Searched for: "), rephrase || "nothing"),
    make(
      `div.finding.${tone}`,
      make("p", make("b", `${cause.title}. `), cause.remedy && `${cause.meaning} ${cause.remedy}`),
      story.remarks.map((remark) => make("p.small", remark)),
    ),
  ];
}

function answers(story) {
  const said = ({ response, error }) =>
    error != null ? make("p.text", make("b", "The system failed: "), error) : make(response ? "p.text" : "p.small", response || "No text.");
  const { baseline, references } = story;
  return make(
    "div.answers",
    make("div", make("p.eyebrow", "Answer"), said(story)),
    baseline && make("div", make("p.eyebrow", `Baseline's answer · ${causes[baseline.cause].title}`), said(baseline)),
    references.length > 0 &&
      make(
        baseline ? "div.across" : "div",
        make("p.eyebrow", references.length > 1 ? "References: any one counts" : "Reference: the expected answer"),
        references.map((reference) => make("p.text", reference)),
      ),
  );
}

function claimItem(claim) {
  const toChunk = (rank) => button(() => byId(`chunk-${rank}`)?.focus(), `chunk ${rank}`);
  const ruling = ({ verdict, against, reason, chunks }) =>
    make("p.ruling", pill(VERDICTS[verdict], ` ${against}`), reason, chunks.map(toChunk));
  return make("li", make("p.text", claim.text), claim.rulings.map(ruling));
}

function chunkItem(chunk) {
  const marks = chunk.marks.map((text) => pill({ text, tone: text.startsWith("contradicts") ? "bad" : "good" }));
  const head = make("p", make("b", `${chunk.rank}. ${chunk.id ?? ""}`), marks);
  return Object.assign(make("li", head, chunk.text && make("p.text", chunk.text)), { id: `chunk-${chunk.rank}`, tabIndex: -1 });
}

function arithmetic(story) {
  const before = story.baseline?.scores;
  const head = make("tr", make("th", "Metric"), make("th.number", "Score"), before && make("th.number", "Baseline"), make("th", "Why"));
  const rows = story.scores.map((score) =>
    make(
      "tr",
      make("td", terms[score.metric].title),
      scoreCell(score, 3),
      before && make("td.number", before[score.metric]?.toFixed(3)),
      make("td", score.reason),
    ),
  );
  return [make("h3", "The arithmetic"), make("table.sums", make("thead", head), make("tbody", rows))];
}

function setUpButtons() {
  byId("back").onclick = () => showPage(view.page - 1);
  byId("forward").onclick = () => showPage(view.page + 1);
  byId("clear").onclick = () => {
    setFilters();
    byId("search").focus();
  };
  byId("story-back").onclick = () => openStory(view.open - 1);
  byId("story-forward").onclick = () => openStory(view.open + 1);
  byId("story-close").onclick = () => byId("story").close();
  byId("story").onmousedown = (event) => event.target === byId("story") && byId("story").close();
  for (const shortcut of document.querySelectorAll("[data-cause]")) {
    shortcut.onclick = () => {
      setFilters(shortcut.dataset.cause);
      byId("cause").focus({ preventScroll: true });
      byId("questions").scrollIntoView();
    };
  }
  for (const shortcut of document.querySelectorAll("[data-row]")) {
    shortcut.onclick = () => {
      setFilters();
      openStory(view.found.findIndex((story) => story.id === JSON.parse(shortcut.dataset.row)));
    };
  }
}

setUpHead();
setUpFilters();
setUpButtons();
refresh();
