// The hops, as `chunk.rs` wrote them: a row for each in memory, and the rest inflated on demand.

/** Task by task, each parent just before its children. So a hop's descendants are the ids up to its `end`. */
const hops = [];
const tasks = [];

const KEPT_CHUNKS = 32;
const inflated = new Map();

async function inflate(element) {
  const text = atob(element.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const lines = await new Response(new Response(bytes).body.pipeThrough(new DecompressionStream('deflate'))).text();
  return lines.split('\n').slice(0, -1);
}

async function loadHops() {
  const elements = [...document.querySelectorAll('script.rows')];
  const parties = new Map();
  const party = ([key, name, listed]) => {
    const id = JSON.stringify([key, name]);
    return parties.get(id) ?? parties.set(id, { key, name, listed }).get(id);
  };
  const path = [];
  for (const [at, lines] of (await Promise.all(elements.map(inflate))).entries()) {
    const chunk = elements[at].nextElementSibling;
    for (const [line, text] of lines.entries()) {
      const [[depth, size, worst], [callId, recordId, capability, ms], [caller, callee], verdict] = JSON.parse(text);
      const [result, code, basis, tone, findings, entries] = verdict;
      const id = hops.length;
      while (path.length && path.at(-1).depth >= depth) path.pop().end = id;
      if (depth === 0) tasks.push({ number: tasks.length, first: id, size, class: worst, refusals: 0, shown: 0 });
      const task = tasks.at(-1);
      task.shown++;
      task.refusals += result === 'refused';
      hops.push({
        id, end: null, task, depth, parent: path.at(-1), chunk, line, callId, recordId, capability, ms,
        caller: party(caller), callee: party(callee), result, code, basis, class: tone, findings, entries,
      });
      path.push(hops[id]);
    }
  }
  path.forEach(hop => (hop.end = hops.length));
}

function childrenOf(hop) {
  const children = [];
  for (let id = hop.id + 1; id < hop.end; id = hops[id].end) children.push(hops[id]);
  return children;
}

/** The hop as `audit --json` prints it. */
async function inFull({ chunk, line }) {
  if (!inflated.has(chunk)) inflated.set(chunk, inflate(chunk));
  const lines = inflated.get(chunk);
  if (inflated.size > KEPT_CHUNKS) inflated.delete(inflated.keys().next().value);
  return JSON.parse((await lines)[line]);
}
