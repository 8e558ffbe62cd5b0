"use strict";
// Names from the data reach the page through textContent only.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const COLOURS = ["#1971c2", "#e8590c", "#9c36b5", "#2f9e44"];
const PAIRS_PER_CARD = 3, CARDS_PER_PAGE = 8;

function add(parent, tag, attributes = {}, text = "") {
  const drawn = tag === "svg" || parent instanceof SVGElement;
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function plot(parent, lines, right, top, across, up) {
  parent.replaceChildren();
  const svg = add(parent, "svg", { class: "plot", width: 440, height: 320 + 16 * lines.length });
  const x = (value) => 55 + (370 * value) / right, y = (value) => 270 - (255 * value) / top;
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    const level = y(share * top);
    add(svg, "line", { x1: x(0), x2: x(right), y1: level, y2: level, stroke: "#dee2e6" });
    add(svg, "text", { x: 48, y: level + 4, "text-anchor": "end" }, +(share * top).toPrecision(2));
    add(svg, "text", { x: x(share * right), y: 287, "text-anchor": "middle" }, Math.round(share * right));
  }
  add(svg, "text", { x: x(right / 2), y: 304, "text-anchor": "middle" }, across);
  add(svg, "text", { transform: "translate(12 142) rotate(-90)", "text-anchor": "middle" }, up);
  lines.forEach(([name, points], number) => {
    const pen = { stroke: COLOURS[number], "stroke-width": 2, fill: "none" }, level = 322 + 16 * number;
    add(svg, "polyline", { ...pen, points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") });
    add(svg, "line", { ...pen, x1: 55, x2: 75, y1: level - 4, y2: level - 4 });
    add(svg, "text", { x: 82, y: level }, name);
  });
}

function setUpClasses() {
  const table = byId("class-table"), headings = [...table.tHead.rows[0].cells];
  let column = null, direction = 1, chosen = null;

  function show() {
    const query = byId("search").value.toLowerCase().replaceAll("_", " ").trim();
    const rows = data.classes.filter((row) => row.name.toLowerCase().replaceAll("_", " ").includes(query));
    const order = (a, b) => (column ? a.values[column - 1] - b.values[column - 1] : a.name.localeCompare(b.name));
    if (column !== null) rows.sort((a, b) => direction * order(a, b));
    table.tBodies[0].replaceChildren();
    for (const row of rows) {
      const line = add(table.tBodies[0], "tr", row === chosen ? { class: "chosen" } : {});
      add(line, "td", {}, row.name);
      row.values.forEach((value, place) => add(line, "td", {}, value.toFixed(place < 2 ? 0 : 2)));
      line.onclick = () => { chosen = row; show(); };
    }
    const mean = (rows[0]?.curve ?? []).map((_, at) => rows.reduce((sum, row) => sum + row.curve[at], 0) / rows.length);
    const lines = [[`mean of the ${rows.length} classes listed; click one for its own`, mean]];
    if (chosen) lines.push([chosen.name, chosen.curve]);
    const spread = ([name, curve]) => [name, curve.map((value, at) => [(100 * at) / (curve.length - 1), value])];
    plot(byId("curve"), lines.map(spread), 100, 100, "recall", "precision");
  }

  headings.forEach((heading, place) => {
    heading.onclick = () => {
      direction = place === column ? -direction : 1;
      column = place;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      show();
    };
  });
  byId("search").oninput = show;
  show();
}

function drawPair(svg, card, pair, colour) {
  const outline = ([x1, y1, x2, y2], pen) => add(svg, "rect", { x: x1, y: y1, width: x2 - x1, height: y2 - y1, ...pen });
  const join = ([x1, y1], [x2, y2], pen) => add(svg, "line", { x1, y1, x2, y2, ...pen });
  const middle = ([x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];
  const instance = (box) => card.instances?.find((other) => String(other.box) === String(box));
  const pen = { stroke: colour, "stroke-width": 2.5, "stroke-dasharray": pair.score === null ? "5 4" : "none" };
  outline(pair.human, pen);
  const joints = byId("show-skeleton")?.checked && instance(pair.human)?.joints;
  for (const [a, b] of joints ? data.skeleton : []) {
    if (joints[a] && joints[b]) join(joints[a], joints[b], { class: "bone", stroke: "#22b8cf", "stroke-width": 1.5 });
  }
  if (!pair.object) return;
  outline(pair.object, { ...pen, "stroke-width": 1.5 });
  join(middle(pair.human), middle(pair.object), pen);
  const parts = byId("show-parts")?.checked && instance(pair.object)?.parts;
  for (const part of parts || []) outline(part, { class: "part", stroke: "#fcc419" });
}

function setUpGallery() {
  const classes = byId("gallery-class"), kinds = byId("gallery-kind");
  const present = new Set(data.gallery.flatMap((card) => card.pairs.map((pair) => pair.label)));
  const names = [...present].sort((a, b) => data.names[a].localeCompare(data.names[b]));
  for (const label of names) add(classes, "option", { value: label }, data.names[label]);
  data.kinds.forEach((kind, value) => add(kinds, "option", { value }, kind));
  let limit = CARDS_PER_PAGE;

  function show() {
    const ofClass = (pair) => classes.value === "" || pair.label === +classes.value;
    const fits = (pair) => ofClass(pair) && (kinds.value === "" || pair.kind === +kinds.value);
    const best = (card) => card.pairs.find(fits).score ?? 0;
    const cards = data.gallery.filter((card) => card.pairs.some(fits)).sort((a, b) => best(b) - best(a));
    byId("cards").replaceChildren();
    for (const card of cards.slice(0, limit)) {
      const [width, height] = card.size, figure = add(byId("cards"), "figure");
      const svg = add(figure, "svg", { viewBox: `0 0 ${width} ${height}` }), caption = add(figure, "figcaption");
      add(svg, "image", { href: card.source, width, height });
      add(caption, "span", { class: "note" }, card.name);
      const pairs = byId("show-before")?.checked ? (card.before ?? []).filter(ofClass) : card.pairs.filter(fits);
      const shown = [...pairs.slice(0, PAIRS_PER_CARD).entries()];
      for (const [place, pair] of [...shown].reverse()) drawPair(svg, card, pair, COLOURS[place]); // the best on top
      shown.forEach(([place, pair]) => {
        const words = [data.names[pair.label], pair.score, data.kinds[pair.kind]].filter((word) => word != null);
        add(caption, "div", {}, words.join(" · ")).style.borderColor = COLOURS[place];
      });
    }
    byId("gallery-count").textContent = `${cards.length} of ${data.gallery.length} pictures`;
    byId("more").hidden = cards.length <= limit;
  }

  document.querySelector("#gallery form").onchange = show;
  byId("more").onclick = () => { limit += 3 * CARDS_PER_PAGE; show(); };
  show();
}

function setUpTraining() {
  const line = (key) => data.history.filter((epoch) => epoch[key] !== null).map((epoch) => [epoch.step, epoch[key]]);
  const lines = [["training images", line("loss")], ["held-out images", line("held_out")]];
  const top = Math.max(...lines.flatMap(([, points]) => points.map(([, loss]) => loss))) || 1;
  plot(byId("losses"), lines, data.history.at(-1).step, top, "step", "loss");
  const scores = [["held-out images", line("held_out_map")]];
  if (byId("held-out-map")) plot(byId("held-out-map"), scores, data.history.at(-1).step, 100, "step", "mAP");
}

setUpClasses();
if (data.gallery.length) setUpGallery();
if (data.history.length) setUpTraining();
