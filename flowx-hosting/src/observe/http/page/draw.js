// Elements, words and charts. Text only ever becomes a text node, so no name or error is read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(child => child || child === 0));
  return node;
}
const el = (tag, classes, ...children) => fill(document.createElement(tag), classes ? { class: classes } : {}, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const words = name => name.replaceAll("_", " ");
const prose = text => text.split("`").map((part, index) => index % 2 ? el("code", "", part) : part);
// A cell that may be cut short, and then gives its whole text on hover.
const textCell = text => fill(el("td", "text"), { title: text ?? "" }, [text]);
const badge = (text, tone = "") => el("span", `badge ${tone}`, words(text));
const table = (heads, rows) =>
  el("div", "scroll", el("table", "", el("tr", "", heads.map(head => el("th", "", head))), rows));

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const count = number => number == null ? "–" : number < 1e5 ? Math.round(number).toLocaleString("en") : COMPACT.format(number);
const moment = time => time ? time.replace("T", " ").replace(/(\.\d+)?Z$/, "") : "–";

function span(seconds) {
  if (seconds == null) return "–";
  if (seconds === 0) return "0 s";
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? units.at(-1);
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

// Date keeps milliseconds only, and many steps take less.
function micros(time) {
  const [, whole, fraction = ""] = time.match(/^(.*?)(?:\.(\d+))?Z$/);
  return Date.parse(`${whole}Z`) * 1000 + Number(fraction.padEnd(6, "0").slice(0, 6));
}

// Each point is an age in seconds and a value or null, the oldest first.
function chart(title, tone, all) {
  const points = all.filter(([, value]) => value != null);
  const [left, right, top, bottom] = [44, 576, 8, 100];
  const oldest = Math.max(1, Math.ceil((all[0]?.[0] ?? 0) / 60)) * 60;
  const highest = Math.max(2, ...points.map(([, value]) => value));
  const power = 10 ** Math.floor(Math.log10(highest));
  const ceiling = [1, 2, 4, 6, 8, 10].map(step => step * power).find(round => round >= highest);
  const x = age => (right - age / oldest * (right - left)).toFixed(1);
  const y = value => (bottom - value / ceiling * (bottom - top)).toFixed(1);
  const line = points.map(([age, value], index) => `${index ? "L" : "M"}${x(age)} ${y(value)}`).join("");
  return el("div", "",
    el("h3", "", title, el("b", "", count(all.at(-1)?.[1]))),
    svg("svg", { class: `chart ${tone}`, viewBox: "0 0 580 120", role: "img", "aria-label": title },
      [0, ceiling / 2, ceiling].flatMap(value => [
        svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
        svg("text", { x: left - 6, y: y(value), dy: 4, "text-anchor": "end" }, COMPACT.format(value)),
      ]),
      svg("text", { x: left, y: 116 }, `${span(oldest)} ago`),
      svg("text", { x: right, y: 116, "text-anchor": "end" }, "now"),
      !line && svg("text", { x: (left + right) / 2, y: 36, "text-anchor": "middle" }, "not known"),
      line && [
        svg("path", { class: "area", d: `${line}V${bottom}H${x(points[0][0])}Z` }),
        svg("path", { class: "trace", d: line }),
      ]));
}
