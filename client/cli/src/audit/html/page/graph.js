// A task's graph. Boxes are holders of authority, and a call is the button on the edge between two of them. So a finding
// marks a call and never an agent, which might be the honest end of it.

const DRAWN_CHIPS = 8;
/** Of a longer chain, only the first credential and the last two are drawn. */
const DRAWN_CREDENTIALS = 4;

/** `full` has each drawn hop in full. */
function graphOf({ drawn, folds }, full) {
  const [nodes, edges] = [new Map(), new Map()];
  const connect = (from, to, kind, label) => edges.set(`${from} ${to}`, { from, to, kind, label });
  // The node of each credential's holder, by the credential's digest.
  const holders = new Map();

  function drawChain({ chain, findings }) {
    const known = chain.findLastIndex(credential => holders.has(credential.digest));
    let above = holders.get(chain[known]?.digest) ?? `root-${chain[0].issuer}`;
    if (known < 0) nodes.set(above, rootBox(chain[0].issuer, findings));
    const skipped = chain.length - known - 1 > DRAWN_CREDENTIALS ? chain.length - known - 4 : 0;
    for (let at = known + 1; at < chain.length; at++) {
      const isFold = skipped > 0 && at === known + 2;
      if (isFold) at += skipped - 1;
      const { digest, scope } = chain[at];
      const id = isFold ? `fold-${digest}` : digest;
      const assurance = [...full.values()].find(hop => hop.caller.key === chain[at].subject)?.caller.assurance;
      nodes.set(id, isFold ? el('div.box.fold', `${number(skipped)} more delegations`)
        : agentBox({ ...holderOf(chain[at]), assurance }, grant(chain[at], chain[at - 1]?.scope ?? scope)));
      if (!isFold) holders.set(digest, id);
      connect(above, id, 'delegates');
      above = id;
    }
    return above;
  }

  function drawFold({ parent, nearest, where, size, refusals, worst }) {
    const id = `${where}-${nearest.id}`;
    nodes.set(id, el('div.box.fold',
      hopLink('lead', nearest, `${count(size, 'hop')} ${where}`),
      refusals > 0 && el('span.result.refused', `${number(refusals)} refused`),
      worst.class !== 'proved' && hopLink('worst', worst, codeTag(worst.findings[0]))));
    if (parent) connect(`hop-${parent.id}`, id, 'folded');
    else connect(id, `hop-${drawn[0].id}`, ...call(drawn[0], full.get(drawn[0])));
  }

  folds.filter(({ where }) => where === 'above' || where === 'before').forEach(drawFold);
  for (const row of drawn) {
    const [hop, id] = [full.get(row), `hop-${row.id}`];
    const { onward, callee } = hop;
    const parent = full.has(row.parent) && `hop-${row.parent.id}`;
    if (!row.parent) {
      connect(drawChain(hop), id, ...call(row, hop));
    } else if (parent) {
      connect(parent, id, ...call(row, hop));
      // A caller may act under a grant of its own, and not under what its parent passed on.
      const leaf = hop.chain.at(-1).digest;
      if (leaf !== full.get(row.parent).onward?.digest) {
        const isNew = !holders.has(leaf);
        const holder = drawChain(hop);
        if (isNew) connect(holder, parent, 'delegates');
      }
    }
    nodes.set(id, agentBox(callee, onward && grant(onward, hop.chain.at(-1).scope, callee.key)));
    nodes.get(id).dataset.hop = row.id;
    if (onward) holders.set(onward.digest, id);
  }
  folds.filter(({ where }) => where === 'after' || where === 'below').forEach(drawFold);
  return { nodes, edges: [...edges.values()] };
}

const rootBox = (key, findings) => el('div.box.root',
  el('div.title', el('b', '◆ Root'), el('code', { title: key }, short(key))),
  findings.includes('UNTRUSTED_ROOT') && codeTag('UNTRUSTED_ROOT'));

const agentBox = (party, holds) =>
  el('div.box', el('div.title', partyName(party), party.assurance && assuranceTag(party.assurance)), holds);

const grant = (credential, above, holder = credential.subject) => [
  holder !== credential.subject && el('span.quiet', 'Delegated to ', partyName(holderOf(credential))),
  scopeChips(credential.scope, above, DRAWN_CHIPS),
  revocationTag(credential),
];

/** An edge's kind and its label. */
function call(row, hop) {
  const isClaimed = hop.parent === 'claimed' || BASES[hop.basis][0] !== 'proved';
  const button = el(`button.call.${hop.result}.is-${hop.class}`, { type: 'button' },
    capabilityOf(hop), resultOf(hop),
    hop.code != null && el('code.refusal.clip', hop.code),
    hop.parent === 'claimed' && tag('claimed', 'parent only claimed'),
    hop.findings.slice(0, 2).map(codeTag),
    hop.findings.length > 2 && el('span.quiet', `and ${hop.findings.length - 2} more`));
  button.dataset.hop = row.id;
  return [`${hop.result} ${isClaimed ? 'dashed' : ''}`, button];
}
