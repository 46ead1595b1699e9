// Puts a graph on the page. The browser measures each box, and dagre places it.

/** Below this the text is too small, so the graph scrolls instead. */
const LEAST_SCALE = 0.72;

function drawGraph(view, full) {
  const { nodes, edges } = graphOf(view, full);
  const labels = edges.map(edge => edge.label).filter(Boolean);
  const canvas = el('div.canvas', labels, [...nodes.values()]);
  const frame = el('div.frame', canvas);
  fill(byId('graph'), frame);

  // Downwards reads best, but a wide task fits better on its side.
  const room = byId('graph').clientWidth;
  let layout = layOut(nodes, edges, 'TB');
  if (layout.graph().width * LEAST_SCALE > room) {
    const sideways = layOut(nodes, edges, 'LR');
    if (sideways.graph().width < layout.graph().width) layout = sideways;
  }
  const { width, height } = layout.graph();
  const scale = Math.min(1, Math.max(LEAST_SCALE, room / width));
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px`, transform: `scale(${scale})` });
  Object.assign(frame.style, { width: `${Math.floor(width * scale)}px`, height: `${Math.floor(height * scale)}px` });

  const place = (box, at) => Object.assign(box.style, { left: `${at.x - at.width / 2}px`, top: `${at.y - at.height / 2}px` });
  nodes.forEach((box, id) => place(box, layout.node(id)));
  edges.filter(edge => edge.label).forEach(({ from, to, label }) => place(label, layout.edge(from, to)));
  canvas.prepend(arrows(layout, edges));
}

function layOut(nodes, edges, rankdir) {
  const size = box => ({ width: box.offsetWidth, height: box.offsetHeight });
  const layout = new dagre.graphlib.Graph();
  layout.setGraph({ rankdir, nodesep: 18, edgesep: 18, ranksep: 56, marginx: 16, marginy: 16 });
  nodes.forEach((box, id) => layout.setNode(id, size(box)));
  edges.forEach(({ from, to, label }) => layout.setEdge(from, to, label ? { ...size(label), labelpos: 'c' } : {}));
  // Keeps a hop's children in order of time.
  dagre.layout(layout, { disableOptimalOrderHeuristic: true });
  return layout;
}

/** An arrow runs straight through each rank, and bends only between two, where no box is. */
function arrows(layout, edges) {
  const { rankdir, width, height } = layout.graph();
  const [along, across, extent] = rankdir === 'TB' ? ['y', 'x', 'height'] : ['x', 'y', 'width'];
  const point = (a, b) => (rankdir === 'TB' ? `${b},${a}` : `${a},${b}`);
  const boxes = [...layout.nodes().map(id => layout.node(id)), ...layout.edges().map(edge => layout.edge(edge))];
  const reach = at => Math.max(0, ...boxes.filter(box => box[along] === at[along]).map(box => box[extent] / 2));

  const image = svg('svg', { width, height, 'aria-hidden': true });
  for (const edge of edges) {
    const [from, to] = [layout.node(edge.from), layout.node(edge.to)];
    const stops = [from, ...layout.edge(edge.from, edge.to).points.slice(1, -1), to];
    const sign = Math.sign(to[along] - from[along]);
    const tip = to[along] - (sign * to[extent]) / 2;
    const base = tip - sign * 7;
    let path = `M${point(from[along], from[across])}`;
    for (let at = 1; at < stops.length; at++) {
      const [last, next] = [stops[at - 1], stops[at]];
      const start = last[along] + sign * reach(last);
      const end = next[along] - sign * (reach(next) + (next === to ? 7 : 0));
      const middle = (start + end) / 2;
      path += `L${point(start, last[across])}C${point(middle, last[across])} ${point(middle, next[across])} ${point(end, next[across])}`;
    }
    const head = [point(tip, to[across]), point(base, to[across] - 4), point(base, to[across] + 4)];
    const group = svg('g', { class: `edge ${edge.kind}` });
    group.append(svg('path', { d: `${path}L${point(base, to[across])}` }), svg('polygon', { points: head.join(' ') }));
    image.append(group);
  }
  return image;
}

function svg(name, attributes) {
  const node = document.createElementNS('http://www.w3.org/2000/svg', name);
  Object.entries(attributes).forEach(([key, value]) => node.setAttribute(key, value));
  return node;
}
