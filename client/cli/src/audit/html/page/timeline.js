// When the hops that match the search happened: a lane for each busy callee, and a bar for each slice of time.

const LANES = 6;
const RESULTS = ['unknown', 'refused', 'admitted'];

/** `matches` is in order of time. A bar opens its one hop, or else narrows the search to its span. */
function drawLanes(matches) {
  if (matches.length === 0) return fill(byId('lanes'));
  const [start, end] = [matches[0].ms, matches.at(-1).ms];
  const slices = innerWidth < 700 ? 20 : 60;
  const sliceOf = ms => (end === start ? slices / 2 : Math.min(slices - 1, Math.floor(((ms - start) / (end - start)) * slices)));

  const calls = new Map();
  matches.forEach(({ callee }) => calls.set(callee, (calls.get(callee) ?? 0) + 1));
  const busiest = new Set([...calls].sort((a, b) => b[1] - a[1]).slice(0, LANES).map(([callee]) => callee));
  const lanes = new Map([...calls.keys()].filter(callee => busiest.has(callee)).map(callee => [callee, []]));
  if (calls.size > LANES) lanes.set(null, []);
  for (const hop of matches) ((lanes.get(hop.callee) ?? lanes.get(null))[sliceOf(hop.ms)] ??= []).push(hop);
  const tallest = Math.max(...[...lanes.values()].flat().map(slice => slice.length));

  const bar = (slice, at) => {
    const totals = RESULTS.map(result => [result, slice.filter(hop => hop.result === result).length]).filter(([, total]) => total);
    const worst = worstOf(slice).class;
    const label = `${instant(slice[0].ms)}: ${totals.map(([result, total]) => `${number(total)} ${result}`).join(', ')}`
      + (worst === 'proved' ? '' : `; at worst ${worst}`);
    const open = () => (slice.length === 1 ? followLink(`#hop-${slice[0].id}`) : searchSpan(slice[0].ms, slice.at(-1).ms));
    const parts = totals.map(([result, total]) => {
      const part = el(`i.${result}`);
      part.style.height = `${(total / tallest) * 26}px`;
      return part;
    });
    const button = el(`button.slice.is-${worst}`, { type: 'button', tabIndex: -1, title: label, ariaLabel: label, onclick: open }, parts);
    Object.assign(button.style, { left: `${(100 * at) / slices}%`, width: `${100 / slices}%` });
    return button;
  };
  fill(byId('lanes'),
    [...lanes].map(([callee, lane]) => [
      callee ? partyName(callee) : el('span.quiet', count(calls.size - LANES, 'other')),
      oneTabStop(el('div.lane', { role: 'toolbar', ariaLabel: 'Hops over time' }, lane.map(bar))),
    ]),
    el('span'), el('div.axis', el('time', instant(start)), el('time', instant(end))));
}

/** The arrow keys move within it. */
function oneTabStop(lane) {
  lane.firstChild.tabIndex = 0;
  lane.addEventListener('keydown', ({ key, target }) => {
    ({ ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling })[key]?.focus();
  });
  return lane;
}
