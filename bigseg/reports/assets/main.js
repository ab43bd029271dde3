// Ties the views, the controls and the table together.

function makeTable(onPick) {
  const names = Object.keys(data.listed);
  const rows = data.listed.label.map((label, row) => {
    const cells = names.map((name) => element("td", {}, readable(String(data.listed[name][row] ?? ""))));
    return element("tr", { onclick: () => onPick(label, data.listed.time?.[row] ?? 0) }, ...cells);
  });
  const body = element("tbody", {}, ...rows);
  const headings = names.map((name) => {
    const heading = element("th", {}, element("button", {}, readable(name)));
    heading.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1, values = data.listed[name];
      const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
      body.append(...[...rows.keys()].sort((a, b) => sign * compare(values[a], values[b])).map((row) => rows[row]));
      headings.forEach((other) => (other.ariaSort = null));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
    };
    return heading;
  });
  $("listed").append(element("thead", {}, element("tr", {}, ...headings)), body);
}

async function main() {
  for (const side of data.sides) side.voxels = await unpack(side.voxels, Uint16Array);
  data.image &&= await unpack(data.image, Uint8Array);
  const view = { side: data.sides[0], selected: 0, cut: 0, cutAxis: 0, position: data.shape.map((size) => size >> 1) };
  const painters = [makeScene(view, select), makeSlices(view, select)];
  const redraw = () => painters.forEach((paint) => paint());

  function select(cell, nothing = "none") {
    view.selected = cell;
    const facts = cell ? Object.entries(view.side.columns).map(([name, values]) => [name, values[cell - 1]]) : [[nothing, ""]];
    $("inspector").replaceChildren(...facts.flatMap(([name, value]) => [element("dt", {}, readable(name)), element("dd", {}, readable(String(value ?? "")))]));
    if (cell) view.position = view.side.centres[cell - 1].map((at, axis) => Math.min(Math.max(at, 0), data.shape[axis] - 1));
    redraw();
  }

  function recolour() {
    const { colours, legend } = colouring(view.side, $("column").value);
    view.colours = colours;
    $("legend").replaceChildren(...legend());
    redraw();
  }

  function showSide(number) {
    view.side = data.sides[($("side").value = number)];
    const names = Object.keys(view.side.columns).filter((name) => name !== "time");
    const wanted = [$("column").value, "jaccard", "volume"].find((name) => names.includes(name));
    $("column").replaceChildren(...names.map((name) => element("option", { value: name, selected: name === wanted }, readable(name))));
    view.selected = 0;
    recolour();
    select(0);
  }

  const roles = data.sides.length > 1 ? ["the truth", "the prediction"] : ["the cells"];
  $("side").append(...roles.map((role, value) => element("option", { value }, role)));
  $("side").onchange = () => showSide($("side").value);
  $("column").onchange = recolour;
  $("cut").oninput = $("cut-axis").onchange = () => {
    Object.assign(view, { cut: $("cut").value / 100, cutAxis: $("cut-axis").selectedIndex });
    painters[0]();
  };
  makeTable((label, time) => {
    showSide(0);
    select(time ? 0 : view.side.columns.label.indexOf(label) + 1, `cell ${label} is not in the pictures`);
    $("slices").scrollIntoView({ behavior: "smooth", block: "center" });
  });
  showSide(0);
  requestAnimationFrame(() => (document.body.dataset.ready = "yes"));
}

main();
