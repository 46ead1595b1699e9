// Choosing a hop, which shows its task, its place in the graph and its evidence.

const chosen = { hop: null, view: null, full: new Map() };

async function choose(hop) {
  const isNewTask = hop.task !== chosen.hop?.task;
  chosen.hop = hop;
  if (!chosen.full.has(hop)) {
    const view = windowAround(hop);
    const full = new Map(await Promise.all(view.drawn.map(async row => [row, await inFull(row)])));
    if (chosen.hop !== hop) return;
    Object.assign(chosen, { view, full });
    drawTask(hop.task);
    drawGraph(view, full);
  }
  drawEvidence(hop, chosen.full.get(hop));
  markChosen();
  if (isNewTask && byId('filter').value === 'task') search();
}

function markChosen() {
  const graph = byId('graph');
  for (const button of graph.querySelectorAll('.call')) {
    button.ariaPressed = String(Number(button.dataset.hop) === chosen.hop.id);
  }
  const [box, frame] = [graph.querySelector('[aria-pressed=true]'), graph].map(node => node.getBoundingClientRect());
  const offset = (start, end) => (box[start] < frame[start] || box[end] > frame[end]
    ? (box[start] + box[end] - frame[start] - frame[end]) / 2 : 0);
  graph.scrollBy(offset('left', 'right'), offset('top', 'bottom'));
}

/** Where a task opens: at its worst fault, or else at its start. */
function openingOf(task) {
  const worst = worstOf(hops.slice(task.first, task.first + task.shown));
  return ['contradicted', 'missing'].includes(worst.class) ? worst : hops[task.first];
}

function drawTask(task) {
  const size = of => [count(of.size, 'hop'), of.shown === of.size && `, ${count(of.refusals, 'refusal')}`];
  const row = other => {
    const first = hops[other.first];
    const link = hopLink('row', openingOf(other),
      el('time', time(first.ms)), routeOf(first), capabilityOf(first),
      el('span.end', el('span.quiet', size(other)), other.class !== 'proved' && tag(other.class, other.class)));
    link.ariaCurrent = String(other === task);
    return link;
  };
  byId('tasks').hidden = tasks.length === 1;
  fill(byId('tasks'), el('p.caption', `${count(tasks.length, 'task')}, the worst first`), paged(tasks, 5, row, task.number));
  fill(byId('task'),
    el('b', 'Task '), el('code', short(hops[task.first].callId)), ' ', el('span.quiet', size(task)),
    task.shown < task.size && [' ', tag('missing', `only ${number(task.shown)} are on this page`)]);
}

function watchGraph() {
  byId('graph').addEventListener('click', ({ target }) => {
    const id = target.closest('[data-hop]')?.dataset.hop;
    if (id === undefined) return;
    history.replaceState(null, '', `#hop-${id}`);
    choose(hops[id]).then(() => isStacked() && byId('evidence').scrollIntoView());
  });
  let width = innerWidth;
  addEventListener('resize', () => {
    if (width === innerWidth || !chosen.full.has(chosen.hop)) return;
    width = innerWidth;
    drawGraph(chosen.view, chosen.full);
    markChosen();
  });
}

/** In a narrow window the evidence is under the graph. */
const isStacked = () => byId('evidence').offsetTop > byId('graph').offsetTop;

/** Follows a link to a hop. */
async function goTo(hop) {
  await choose(hop);
  byId('delegation').scrollIntoView();
  byId('graph').querySelector('[aria-pressed=true]').focus();
}
