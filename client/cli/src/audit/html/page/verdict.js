// The verdict, and what is contradicted, missing, only claimed and proved.

const UNPROTECTED = {
  software: 'With software assurance, an operator can read them.',
  simulated: 'Simulated evidence proves nothing about hardware.',
};

function drawVerdict() {
  const total = tone => report.findings.reduce((sum, group) => sum + (group.class === tone ? group.count : 0), 0);
  const [contradictions, gaps] = [total('contradicted'), total('missing')];
  const partial = report.bundles.filter(({ ledger }) => ledger && ledger.shown < ledger.size).length;
  const [tone, mark, words, why] =
    contradictions ? ['contradicted', '✕', 'Not verified', `The audit found ${count(contradictions, 'contradiction')}.`]
    : !report.verified ? ['contradicted', '✕', 'Not verified', 'Nothing is contradicted, but there are gaps that the policy does not allow.']
    : !report.complete ? ['missing', '!', 'Verified, with gaps', `Nothing is contradicted. The policy allows the ${count(gaps, 'gap')} below.`]
    : ['proved', '✓', 'Verified', 'Nothing is contradicted, and nothing is missing.'];
  const figure = (value, noun) => el('div', el('b', number(value)), plural(value, noun));
  byId('verdict').className = tone;
  fill(byId('verdict'),
    el('div.mark', { ariaHidden: 'true' }, mark),
    el('div.words', el('h1', words), el('p', why,
      partial > 0 && el('b', ` ${count(partial, 'bundle')} ${partial === 1 ? 'is' : 'are'} partial, so more may have happened.`))),
    el('div.figures',
      figure(report.bundles.length, 'bundle'), figure(report.tasks, 'task'), figure(report.hops, 'hop'),
      figure(report.refusals, 'refusal'), el('div', el('b', report.assurance), 'assurance')));
}

/** Drawn at once, and again when there are hops to lead to. */
function drawFindings() {
  const leads = findingLeads();
  const panel = (tone, title, gist, lines, none) => {
    const groups = report.findings.filter(group => group.class === tone);
    const isEmpty = groups.length === 0 && lines.length === 0;
    return el(`div.card.panel.${tone}.${isEmpty ? 'empty' : ''}.${groups.length && none ? 'wide' : ''}`,
      el('h2', title, el('small', isEmpty ? none : gist)),
      lines.length > 0 && el('ul', lines.map(line => el('li', line))),
      groups.length > 0 && paged(groups, 10, group => findingGroup(group, leads)));
  };
  const panels = [
    panel('contradicted', 'Contradicted', 'The bundles cannot all be honest', [], 'Nothing'),
    panel('missing', 'Missing', 'A gap accuses nobody', [], 'Nothing'),
    panel('claimed', 'Only claimed', 'One party’s word', claims()),
    panel('proved', 'Proved', 'Signatures show it', proofs()),
  ];
  fill(byId('findings'), panels);
}

const claims = () => [
  'Every time, and that no ledger goes on past its checkpoint.',
  ...(report.assurance in UNPROTECTED ? [`That the keys were protected. ${UNPROTECTED[report.assurance]}`] : []),
];

function proofs() {
  const { proved } = report;
  const many = (value, noun) => [el('b', number(value)), ` ${plural(value, noun)}`];
  return [
    [many(proved.entries, 'entry'), ' under ', many(proved.checkpoints, 'signed checkpoint')],
    [many(proved.receipts, 'receipt'), ' found in their callees’ ledgers'],
    [many(proved.holder_proofs, 'holder proof'), ' and ', many(proved.trace_records, 'TRACE record')],
    [many(proved.delegations, 'delegation'), ' and ', many(proved.revocations, 'revocation')],
  ];
}

/** For each code, how many hops it marks, and the hop that has each of their entries. */
function findingLeads() {
  const leads = new Map(report.findings.map(({ code }) => [code, { hops: 0, byEntry: new Map() }]));
  for (const hop of hops) {
    for (const lead of hop.findings.map(code => leads.get(code)).filter(Boolean)) {
      lead.hops++;
      hop.entries.forEach(place => lead.byEntry.set(place.join(), hop));
    }
  }
  return leads;
}

function findingGroup({ code, class: tone, meaning, fails, bundle, count: total, instances }, leads) {
  const lead = leads.get(code);
  const instance = ({ entry, accused, message }) => {
    const hop = lead.byEntry.get(`${bundle},${entry}`);
    return el('p.instance',
      el('span.place', el('bdi', report.bundles[bundle].name), entry != null && `, entry ${entry}`), ': ',
      el('bdi', message), '. ',
      accused != null && el('strong.accused', 'Signed by ', el('bdi', accused), '. '),
      hop && hopLink('lead', hop, 'Show the hop'));
  };
  const [first, rest, undescribed] = [instances.slice(0, 2), instances.slice(2), total - instances.length];
  return el('div.finding',
    el('p', codeTag(code), ' ', meaning, '. ',
      tone === 'missing' && (fails ? el('b', 'It fails the audit. ') : el('span.quiet', 'The policy allows it. ')),
      lead.hops > 0 && (total > 1 || !lead.byEntry.has(`${bundle},${instances[0]?.entry}`)) &&
        el('a.lead', { href: '#timeline', onclick: () => searchFor(code) }, `List ${count(lead.hops, 'hop')}`)),
    first.map(instance),
    total > first.length && disclosure(`${number(total - first.length)} more`, () => [
      rest.map(instance),
      undescribed > 0 && el('p.instance.quiet', `${number(undescribed)} more are counted, and not described.`),
    ]));
}
