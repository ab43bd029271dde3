// The 3D view. Rays step through the label volume itself, so a cut shows solid cells and no mesh is needed.

const RAYS = `#version 300 es
precision highp float;
uniform highp usampler3D cells;
uniform sampler2D colours;
uniform vec3 shape, spacing, low, high;
uniform mat3 turn;
uniform vec2 size;
uniform float scale, selected, picking;
out vec4 pixel;

uint cellAt(vec3 voxel) {
  if (any(lessThan(voxel, low)) || any(greaterThanEqual(voxel, high))) return 0u;
  return texelFetch(cells, ivec3(voxel), 0).r;
}

void main() {
  vec3 from = turn * vec3((gl_FragCoord.xy - size / 2.) * scale, 0.) / spacing + shape / 2.;
  vec3 ray = normalize(turn[2] / spacing + 1e-7);
  vec3 a = (low - from) / ray, b = (high - from) / ray, near = min(a, b), far = max(a, b);
  float end = min(far.x, min(far.y, far.z));
  pixel = picking > 0. ? vec4(0.) : vec4(.063, .082, .11, 1.);
  for (float t = max(near.x, max(near.y, near.z)) + .01; t < end; t += .6) {
    vec3 at = from + t * ray;
    uint cell = cellAt(at);
    if (cell == 0u) continue;
    if (picking > 0.) { pixel = vec4(cell & 255u, cell >> 8, 0., 255.) / 255.; return; }
    vec3 outward = vec3(0.), reach = max(vec3(1.), 1.7 * min(spacing.x, spacing.y) / spacing);
    reach = max(reach, vec3(.6 * max(spacing.x, max(spacing.y, spacing.z))) / spacing);
    float others = 0.;
    for (int i = 0; i < 125; i++) {
      vec3 offset = vec3(i % 5, i / 5 % 5, i / 25) / 2. - 1.;
      uint there = cellAt(at + 1.3 * offset * reach);
      if (there == 0u) outward += offset / (reach * spacing);
      else if (there != cell && dot(offset, offset) < .8) others += 1.;
    }
    vec3 normal = length(outward) > 0. ? normalize(outward) : -turn[2];
    float light = .42 + .62 * max(dot(normal, normalize(turn * vec3(-.35, .5, -1.))), 0.);
    vec3 colour = float(cell) == selected ? vec3(1., .3, .85) : texelFetch(colours, ivec2(cell & 255u, cell >> 8), 0).rgb;
    pixel = vec4(colour * light * (1. - .5 * min(others / 4., 1.)), 1.);
    return;
  }
}`;
const TRIANGLE = `#version 300 es
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3. : -1., gl_VertexID == 2 ? 3. : -1., 0., 1.); }`;

// Returns a function that draws the view again.
function makeScene(view, onPick) {
  const canvas = $("scene");
  const gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true, antialias: false });
  if (!gl) {
    canvas.replaceWith("This browser has no WebGL 2, which the 3D view needs.");
    return () => {};
  }
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, TRIANGLE], [gl.FRAGMENT_SHADER, RAYS]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.pixelStorei(gl.UNPACK_ALIGNMENT, 1);
  const uniform = (name) => gl.getUniformLocation(program, name);
  [["cells", gl.TEXTURE_3D], ["colours", gl.TEXTURE_2D]].forEach(([name, kind], unit) => {
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(kind, gl.createTexture());
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(kind, filter, gl.NEAREST);
    gl.uniform1i(uniform(name), unit);
  });

  const shape = [...data.shape].reverse(), spacing = [...data.spacing].reverse();
  const diagonal = Math.hypot(...shape.map((count, axis) => count * spacing[axis]));
  let spin = 0.35, tilt = shape[2] > 1 ? 0.8 : 0, zoom = 1.3, loaded = null, pending = false;

  function render(picking = false) {
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    if (loaded !== view.side) {
      gl.activeTexture(gl.TEXTURE0);
      gl.texImage3D(gl.TEXTURE_3D, 0, gl.R16UI, ...shape, 0, gl.RED_INTEGER, gl.UNSIGNED_SHORT, view.side.voxels);
      loaded = view.side;
    }
    gl.activeTexture(gl.TEXTURE1);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, 256, 256, 0, gl.RGBA, gl.UNSIGNED_BYTE, view.colours);
    // The cut takes away the side that faces the first view.
    const low = [0, 0, 0], high = [...shape], axis = 2 - view.cutAxis;
    const removed = Math.min(Math.round(view.cut * shape[axis]), shape[axis] - 1);
    if (axis === 1) high[axis] -= removed;
    else low[axis] = removed;
    const [c, s, ct, st] = [Math.cos(spin), Math.sin(spin), Math.cos(tilt), Math.sin(tilt)];
    gl.uniformMatrix3fv(uniform("turn"), false, [c, s, 0, s * ct, -c * ct, -st, s * st, -c * st, ct]);
    for (const [name, value] of Object.entries({ shape, spacing, low, high })) gl.uniform3fv(uniform(name), value);
    const numbers = { scale: diagonal / Math.min(width, height) / zoom, selected: view.selected, picking: +picking };
    for (const [name, value] of Object.entries(numbers)) gl.uniform1f(uniform(name), value);
    gl.uniform2f(uniform("size"), width, height);
    gl.viewport(0, 0, width, height);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  function redraw() {
    if (!pending) requestAnimationFrame(() => ((pending = false), render()));
    pending = true;
  }

  function pick(x, y) {
    const found = new Uint8Array(4), row = canvas.height - 1 - y;
    gl.enable(gl.SCISSOR_TEST);
    gl.scissor(x, row, 1, 1);
    render(true);
    gl.readPixels(x, row, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, found);
    gl.disable(gl.SCISSOR_TEST);
    return found[0] + 256 * found[1];
  }

  let dragged = 0;
  canvas.onpointerdown = (event) => ((dragged = 0), canvas.setPointerCapture(event.pointerId));
  canvas.onpointermove = (event) => {
    if (!event.buttons) return;
    dragged += Math.hypot(event.movementX, event.movementY);
    spin += event.movementX / 150;
    tilt -= event.movementY / 150;
    redraw();
  };
  canvas.onclick = (event) => dragged < 4 && onPick(pick(Math.floor(event.offsetX), Math.floor(event.offsetY)));
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom = Math.min(Math.max(zoom * Math.exp(-event.deltaY / 600), 0.5), 20);
    redraw();
  }, { passive: false });
  addEventListener("resize", redraw);
  return redraw;
}
