"use strict";
const CARDS_AT_ONCE = 60;
const LINES_OF_A_CARD = 500;
const byId = (id) => document.getElementById(id);
const cards = JSON.parse(byId("data").textContent);
for (const card of cards) {
  card.lines = card.lines.map(([person, verb, object, score, time]) => ({ person, verb, object, score, time }));
}
let waiting = [];

// Text goes in as nodes and properties, never as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function fillChoices(field) {
  const names = new Set(cards.flatMap((card) => card.lines.map((line) => line[field])));
  names.delete("");
  byId(field).append(...[...names].sort().map((name) => new Option(name, name)));
}

function row(line, video) {
  const cells = [`person ${line.person}`, line.verb, line.object, line.score.toFixed(2)];
  if (video) {
    const seek = () => { video.currentTime = line.time + 0.001; };
    cells.unshift(element("button", { onclick: seek }, `${line.time.toFixed(2)} s`));
  }
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

function figure({ name, picture, isVideo, lines }) {
  const video = isVideo && element("video", { src: picture, controls: true, preload: "metadata" });
  const shown = video || element("a", { href: picture }, element("img", { src: picture, alt: name, loading: "lazy" }));
  const rows = lines.slice(0, LINES_OF_A_CARD).map((line) => row(line, video));
  const hidden = lines.length - rows.length;
  const remark = hidden ? `and ${hidden.toLocaleString("en")} more` : rows.length ? "" : "nothing found";
  const list = element("div", { className: "lines" }, element("table", {}, ...rows), remark);
  return element("figure", {}, shown, element("figcaption", {}, element("h2", {}, name), list));
}

function showMore() {
  byId("cards").append(...waiting.splice(0, CARDS_AT_ONCE).map(figure));
  byId("more").hidden = !waiting.length;
}

function filter() {
  const [verb, object] = [byId("verb").value, byId("object").value];
  const lowest = Number(byId("score").value);
  const isRaised = lowest > Number(byId("score").min);
  const passes = (line) =>
    (!verb || line.verb === verb) && (!object || line.object === object) && (!isRaised || line.score >= lowest);
  waiting = cards.map((card) => ({ ...card, lines: card.lines.filter(passes) }));
  if (verb || object || isRaised) waiting = waiting.filter((card) => card.lines.length);
  const lines = waiting.reduce((sum, card) => sum + card.lines.length, 0);
  byId("lowest").value = lowest.toFixed(2);
  byId("count").textContent = `${counted(lines, "interaction")} in ${waiting.length} of ${counted(cards.length, "file")}.`;
  byId("cards").replaceChildren();
  showMore();
}

["verb", "object"].forEach(fillChoices);
for (const event of ["input", "change"]) byId("filters").addEventListener(event, filter);
byId("more").addEventListener("click", showMore);
filter();
