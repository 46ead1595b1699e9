// Finding hops. The timeline and the list both show what matches.

const FILTERS = {
  all: () => true,
  refused: hop => hop.result === 'refused',
  findings: hop => hop.findings.length > 0,
  task: hop => hop.task === chosen.hop.task,
};

const query = { byTime: [], span: null };

function startSearch() {
  query.byTime = hops.toSorted((a, b) => a.ms - b.ms);
  let typing;
  byId('search').addEventListener('input', () => {
    clearTimeout(typing);
    typing = setTimeout(search, 120);
  });
  byId('filter').addEventListener('change', search);
  byId('clear').addEventListener('click', () => {
    searchFor('');
    byId('search').focus();
  });
  search();
}

function searchFor(text) {
  [byId('search').value, byId('filter').value, query.span] = [text, 'all', null];
  search();
}

function searchSpan(start, end) {
  query.span = [start, end];
  search();
  byId('clear').focus();
}

/** As the page shows it, so that what is copied from there is found. */
function searchable(hop) {
  const { capability, recordId, callId, caller, callee, result, code, findings } = hop;
  const names = [capability, recordId, caller.name, callee.name, code].map(text => clean(text ?? ''));
  return [...names, callId, caller.key, callee.key, result, ...findings].join(' ').toLowerCase();
}

/** A hop matches if it has every word. */
function search() {
  const words = byId('search').value.split(/\s+/).filter(Boolean).map(word => clean(word).toLowerCase());
  const filter = byId('filter').value;
  const [start, end] = query.span ?? [0, Infinity];
  const matches = query.byTime.filter(hop => hop.ms >= start && hop.ms <= end && FILTERS[filter](hop)
    && words.every(word => (hop.text ??= searchable(hop)).includes(word)));

  const isNarrowed = words.length > 0 || filter !== 'all' || query.span !== null;
  byId('clear').hidden = !isNarrowed;
  fill(byId('matches'), isNarrowed && `${number(matches.length)} of `, count(hops.length, 'hop'),
    query.span && ', in the chosen span', hops.length < report.hops && ' on this page');
  drawLanes(matches);
  fill(byId('hops'), matches.length ? paged(matches, 15, hopRow) : el('p.caption', 'No hop matches.'));
}

const hopRow = hop => hopLink('row', hop,
  el('time', instant(hop.ms)), routeOf(hop), capabilityOf(hop),
  el('span.end', hop.findings.map(codeTag), hop.code != null && el('code.refusal.clip', hop.code), resultOf(hop)));
