// What several sections share.

/** Worst first. */
const CLASSES = ['contradicted', 'missing', 'claimed', 'proved'];
const worse = (a, b) => (CLASSES.indexOf(a) < CLASSES.indexOf(b) ? a : b);

const report = JSON.parse(byId('summary').textContent);
const findingByCode = new Map(report.findings.map(group => [group.code, group]));

const tag = (tone, text) => el(`span.tag.${tone}`, text);

function codeTag(code) {
  const { class: tone = 'claimed', meaning = '' } = findingByCode.get(code) ?? {};
  return el(`span.tag.code.${tone}`, { title: meaning }, code);
}

const assuranceTag = level => tag(level === 'hardware' ? 'proved' : 'claimed', level);

/** A name that the policy does not give is only what some ledger says, so it comes with a mark and the key. */
function partyName({ key, name, listed }) {
  if (listed) return el('span.party', el('b.clip', { title: clean(name) }, name));
  return el('span.party',
    name != null && el('span.clip', { title: clean(name) }, '“', el('bdi', name), '”'),
    key && el('code', short(key)),
    !key && name == null ? el('span.quiet', 'an unnamed peer') : tag('missing', 'unverified'));
}

const isHearsay = hop => hop.basis === 'hearsay';

/** A verdict that the callee did not sign is never shown bare. */
function resultOf(hop) {
  const words = { admitted: '✓ admitted', refused: '✕ refused', unknown: '? outcome unknown' }[hop.result];
  return el(`span.result.${hop.result}`, words, isHearsay(hop) && el('span.quiet', ', as claimed'));
}

const routeOf = hop => el('span.route', partyName(hop.caller), el('span.quiet', '→'), partyName(hop.callee));
const capabilityOf = hop => el('code.capability.clip', { title: clean(hop.capability) }, hop.capability);
const hopLink = (selector, hop, ...children) => el(`a.${selector}`, { href: `#hop-${hop.id}` }, children);

/** A scope beside the one that it came from: what it keeps, what it drops, and what it has no right to. */
function scopeChips(scope, above = scope, most = Infinity) {
  const [now, before] = [new Set(scope), new Set(above)];
  const chip = (selector, title, ...text) => el(selector, { title: clean(title) }, text);
  const chips = [
    ...scope.filter(name => !before.has(name)).map(name => ['span.chip.widened', `Not in the scope above: ${name}`, '+ ', name]),
    ...scope.filter(name => before.has(name)).map(name => ['span.chip', name, name]),
    ...above.filter(name => !now.has(name)).map(name => ['s.chip.dropped', `Not passed on: ${name}`, name]),
  ];
  return el('span.chips',
    scope.length === 0 && el('span.quiet', 'nothing'),
    chips.slice(0, most).map(parts => chip(...parts)),
    chips.length > most && el('span.quiet', `and ${number(chips.length - most)} more`));
}

/** Pairs of a label and a value. A pair with no value is left out. */
const facts = (...pairs) => el('dl', pairs
  .filter(([, value]) => value != null && value !== false)
  .map(([label, value]) => [el('dt', label), el('dd', value)]));

/** Its content is made when it is first opened. */
function disclosure(summary, content) {
  const details = el('details', el('summary', summary));
  details.addEventListener('toggle', () => details.append(...nodesOf([content()])), { once: true });
  return details;
}

/** A list that has only one page in the document, starting with the page of the item at `first`. */
function paged(items, size, draw, first = 0) {
  const [list, place] = [el('div.items'), el('span.quiet')];
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  let page;
  const turns = [['First', () => 0], ['Previous', () => page - 1], ['Next', () => page + 1], ['Last', () => last]];
  const buttons = turns.map(([label, to]) => el('button', { type: 'button', onclick: () => show(to()) }, label));
  function show(wanted) {
    page = Math.min(Math.max(wanted, 0), last);
    const shown = items.slice(page * size, (page + 1) * size);
    fill(list, shown.map(item => draw(item)));
    fill(place, `${number(page * size + 1)}–${number(page * size + shown.length)} of ${number(items.length)}`);
    // Not `disabled`, which would drop the keyboard's focus.
    buttons.forEach((button, at) => (button.ariaDisabled = String(page === (at < 2 ? 0 : last))));
  }
  show(Math.floor(first / size));
  return el('div', list, last > 0 && el('div.pager', place, buttons));
}
