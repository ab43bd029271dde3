// The page's data, and the colours of cells. A volume holds row numbers of its table, from 1.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const VIRIDIS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];
const CATEGORIES = { L1: "#e08a2e", L2: "#4fbf8b", inner: "#5b84d6", True: "#e08a2e", False: "#5b84d6" };
const rgb = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
const readable = (name) => name.replaceAll("_", " ");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function unpack(text, Type) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Type(await new Response(stream).arrayBuffer());
}

function swatch(colour, text, className = "") {
  const patch = element("i", { className });
  patch.style.background = colour;
  return className ? patch : element("span", {}, patch, readable(text));
}

function ramp(share) {
  const at = Math.min(Math.max(share, 0), 0.9999) * (VIRIDIS.length - 1);
  const [low, high] = [Math.floor(at), Math.floor(at) + 1].map((stop) => rgb(VIRIDIS[stop]));
  return low.map((value, channel) => value + (high[channel] - value) * (at % 1));
}

// A colour per row as RGBA bytes, and a function that makes the legend.
function colouring(side, column) {
  const values = side.columns[column];
  const named = Object.fromEntries(column === "verdict" ? data.verdicts : Object.entries(CATEGORIES));
  let colourOf, legend;
  if (column === "label" || column === "match") {
    const hash = (text) => [...text].reduce((sum, digit) => Math.imul(sum ^ digit.charCodeAt(0), 0x9e3779b1), 7);
    colourOf = (value) => [8, 16, 24].map((shift) => 70 + ((hash(value) >>> shift) & 255) * 0.72);
    legend = () => [];
  } else if (values.some((value) => typeof value === "string")) {
    colourOf = (value) => rgb(named[value] ?? "#888888");
    legend = () => Object.keys(named).filter((name) => values.includes(name)).map((name) => swatch(named[name], name));
  } else {
    const sorted = values.filter((value) => value !== null).sort((a, b) => a - b);
    const ends = [0.02, 0.98].map((share) => sorted[Math.floor(share * sorted.length)] ?? 0);
    const [low, high] = column === "jaccard" ? [0, 1] : ends;
    colourOf = (value) => (value === null ? [136, 136, 136] : ramp((value - low) / (high - low || 1)));
    legend = () => [String(low), swatch(`linear-gradient(to right, ${VIRIDIS})`, "", "ramp"), String(high)];
  }
  const colours = new Uint8Array(4 * 256 * 256);
  values.forEach((value, row) => colours.set([...colourOf(value), 255], 4 * (row + 1)));
  return { colours, legend };
}
