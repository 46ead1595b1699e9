// The summary is drawn at once. The rest waits for the hops, which come after this script in the file.

drawVerdict();
drawFindings();
drawPayments();
drawBundles();

addEventListener('DOMContentLoaded', () => drawHops().then(setStatus, error => {
  setStatus(`The hops cannot be shown (${error.message}). This copy may be damaged: write the report again.`);
}));

/** Returns what the reader must know about them. */
async function drawHops() {
  if (!byId('end')) return 'This copy of the report is cut short, so its hops are not shown. Write it again.';
  await loadHops();
  if (hops.length === 0) return 'The bundles show no hops.';
  document.querySelectorAll('.needs-hops').forEach(node => (node.hidden = false));
  drawFindings();
  const linked = hopAt(location.hash);
  await (linked ? goTo(linked) : choose(openingOf(tasks[0])));
  startSearch();
  watchGraph();
  watchLinks();
  return hops.length < report.hops && `This page is at its limit. It has ${number(hops.length)} of `
    + `${count(report.hops, 'hop')}, the worst tasks first. The verdict and the findings cover them all.`;
}

function setStatus(text) {
  fill(byId('status'), text);
  byId('status').hidden = !text;
  document.body.classList.add('loaded');
}

function hopAt(hash) {
  return hops[/^#hop-(\d+)$/.exec(hash)?.[1]];
}

/** A hop has an address, so that Back works and a reader can send a link. */
function followLink(hash) {
  if (location.hash !== hash) history.pushState(null, '', hash);
  goTo(hopAt(hash));
}

function watchLinks() {
  addEventListener('hashchange', () => hopAt(location.hash) && choose(hopAt(location.hash)));
  addEventListener('click', event => {
    const hash = event.target.closest('a')?.hash;
    if (!hopAt(hash) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    followLink(hash);
  });
}
