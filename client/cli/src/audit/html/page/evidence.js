// One hop's evidence: what it rests on, then the signed records themselves.

const BASES = {
  ledger_and_receipt: ['proved', 'In the callee’s ledger, with a receipt'],
  callees_ledger: ['proved', 'In the callee’s ledger'],
  receipt: ['proved', 'By the callee’s receipt'],
  hearsay: ['claimed', 'Not signed by the callee'],
  nothing: ['missing', 'None is on record'],
};

const PARENTS = { proved: 'Its caller was the parent’s callee', claimed: 'No signature shows this link' };

const holderOf = credential => ({ key: credential.subject, name: credential.name, listed: credential.name != null });

const revocationTag = ({ revoked_at }) =>
  revoked_at != null && tag('refused', `credential revoked, dated ${time(revoked_at * 1000)}`);

function drawEvidence(row, hop) {
  const [basis, basisWords] = BASES[hop.basis];
  const party = who => [partyName(who), ' ', assuranceTag(who.assurance), who.key && el('code.block', who.key)];
  const chain = [...hop.chain, ...(hop.onward ? [hop.onward] : [])];
  const { holder_proof, link, trace, receipt, appended } = hop.records;
  const records = [['Holder proof', holder_proof], ['Link record', link], ['TRACE record', trace], ['Receipt', receipt],
    ...appended.map(record => ['Appended TRACE record', record])];

  fill(byId('evidence'),
    el('h3', routeOf(hop)),
    el('p.headline', el('code.capability', hop.capability), resultOf(hop)),
    hop.findings.map(code => el('p.finding', codeTag(code), ' ', findingByCode.get(code)?.meaning)),
    facts(
      ['Code', hop.code != null && el('code', hop.code)],
      ['Reason', hop.reason],
      ['Verdict', [hop.class !== 'contradicted' && tag(basis, basis), ' ', basisWords]],
      ['Parent', hop.parent && [tag(hop.parent, hop.parent), ' ', hopLink('lead', row.parent, PARENTS[hop.parent])]],
      ['Time', [tag('claimed', 'claimed'), ' ', instant(hop.time_ms)]],
      ['Allowed', hop.effective_scope && scopeChips(hop.effective_scope)],
      ['Record id', el('code', hop.record_id)],
      ['Call id', el('code', hop.call_id)],
      ['Caller', party(hop.caller)],
      ['Callee', party(hop.callee)]),
    el('h4', 'Authority'),
    el('ol.chain',
      chain.length > 0 && el('li', el('b', 'Root '), el('code', { title: chain[0].issuer }, short(chain[0].issuer))),
      chain.map((credential, at) => credentialItem(credential, chain[at - 1], credential === hop.onward))),
    el('h4', 'Ledger entries'),
    el('ul.entries', hop.entries.map(({ bundle, entry, kind }) =>
      el('li', el('span.place', el('bdi', report.bundles[bundle].name), `, entry ${entry}`), ' ', kind))),
    el('h4', 'Records'),
    records.filter(([, record]) => record).map(([name, record]) => disclosure(name, () => jsonBlock(record))));
  byId('evidence').scrollTop = 0;
}

function credentialItem(credential, above, isOnward) {
  const { digest, scope, not_after } = credential;
  return el('li',
    partyName(holderOf(credential)), isOnward && el('span.quiet', ' by this call'),
    scopeChips(scope, above?.scope, 200),
    el('span.quiet.block', el('code', { title: digest }, short(digest)),
      not_after == null ? ', with no expiry' : `, until ${time(not_after * 1000)}`),
    revocationTag(credential));
}
