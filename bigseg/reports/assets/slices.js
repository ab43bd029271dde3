// Slices in three directions: outlines over the image, and beneath them the error map or the cells' colours.

const OUTLINES = ["#ffd84a", "#3fd8ff"];

// Returns a function that draws them again.
function makeSlices(view, onPick) {
  const strides = [data.shape[1] * data.shape[2], data.shape[2], 1];
  const hasTruth = data.sides.length > 1;
  const verdicts = hasTruth && data.sides.map((side) => colouring(side, "verdict").colours);
  const strays = hasTruth && [false, ...data.sides[1].columns.verdict.map((verdict) => verdict === "in_background")];
  const outlines = OUTLINES.map(rgb);
  const sideName = (side, number) => (hasTruth ? `${number ? "prediction" : "truth"}: ` : "") + side.name;
  $("outline-legend").append(...data.sides.map((side, number) => {
    const entry = swatch(OUTLINES[number], "");
    entry.append(sideName(side, number));
    return entry;
  }));
  if (hasTruth) $("outline-legend").append(swatch("white", "both"));
  if (hasTruth) $("fill-legend").append("Error map:", ...data.verdicts.map(([name, colour]) => swatch(colour, name)));

  function fillOf(voxel) {
    const cell = data.sides[0].voxels[voxel];
    if (cell) return [hasTruth ? verdicts[0] : view.colours, cell];
    return hasTruth && strays[data.sides[1].voxels[voxel]] ? [verdicts[1], data.sides[1].voxels[voxel]] : null;
  }

  const panels = [[0, 1, 2], [1, 0, 2], [2, 0, 1]].map(([axis, down, across]) => {
    const canvases = [element("canvas"), element("canvas")], caption = element("span");
    const slider = element("input", { type: "range", min: 0, max: data.shape[axis] - 1 });
    $("slices").append(element("label", {}, caption, slider), ...canvases.map((c) => element("div", { className: "dark" }, c)));
    const indices = (along, pixels) => Int32Array.from({ length: pixels }, (_, at) => (at * data.shape[along]) / pixels);
    let rows, columns;

    function draw() {
      const [tall, wide] = [down, across].map((along) => data.shape[along] * data.spacing[along]);
      const scale = Math.min((canvases[0].parentElement.clientWidth - 1) / wide, 420 / tall);
      const [height, width] = [tall, wide].map((length) => Math.max(1, Math.floor(length * scale)));
      rows = indices(down, height).map((at) => at * strides[down] + view.position[axis] * strides[axis]);
      columns = indices(across, width).map((at) => at * strides[across]);
      const [lined, filled] = canvases.map((canvas) => (Object.assign(canvas, { width, height }), new ImageData(width, height)));
      for (let y = 0, at = 0; y < height; y++) {
        for (let x = 0; x < width; x++, at += 4) {
          const voxel = rows[y] + columns[x], grey = data.image ? data.image[voxel] : 0;
          const right = rows[y] + (columns[x + 1] ?? columns[x]), below = (rows[y + 1] ?? rows[y]) + columns[x];
          const edges = data.sides.map(({ voxels }) => voxels[voxel] !== voxels[right] || voxels[voxel] !== voxels[below]);
          const chosen = view.selected && view.side.voxels[voxel] === view.selected, fill = fillOf(voxel);
          const line = edges[0] && edges[1] ? [255, 255, 255] : outlines[edges.indexOf(true)];
          for (let channel = 0; channel < 3; channel++) {
            const marked = [255, 77, 217][channel];
            lined.data[at + channel] = line ? line[channel] : chosen ? (grey + marked) / 2 : grey * 0.8;
            const colour = chosen ? marked : fill ? fill[0][4 * fill[1] + channel] : grey * 0.5;
            filled.data[at + channel] = edges[0] ? colour * 0.4 : colour;
          }
          lined.data[at + 3] = filled.data[at + 3] = 255;
        }
      }
      [lined, filled].forEach((picture, number) => canvases[number].getContext("2d").putImageData(picture, 0, 0));
      slider.value = view.position[axis];
      caption.textContent = `${"ZYX"[axis]} = ${data.start[axis] + view.position[axis] * data.step[axis]}`;
    }

    slider.oninput = () => ((view.position[axis] = +slider.value), draw());
    for (const canvas of canvases) {
      canvas.onclick = (event) => onPick(view.side.voxels[rows[Math.floor(event.offsetY)] + columns[Math.floor(event.offsetX)]]);
    }
    return draw;
  });
  const redraw = () => panels.forEach((draw) => draw());
  addEventListener("resize", redraw);
  return redraw;
}
