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

  /** Draws what is not yet drawn of the first `length` credentials, and returns the last one's holder, or the root. */
  function drawChain({ chain, findings }, length) {
    const known = chain.slice(0, length).findLastIndex(credential => holders.has(credential.digest));
    let above = holders.get(chain[known]?.digest) ?? `root-${chain[0].issuer}`;
    if (known < 0) nodes.set(above, rootBox(chain[0].issuer, findings));
    const add = (id, box) => {
      nodes.set(id, box);
      connect(above, id, 'delegates');
      above = id;
    };
    for (let at = known + 1; at < length; at++) {
      const credential = chain[at];
      const assurance = [...full.values()].find(hop => hop.caller.key === credential.subject)?.caller.assurance;
      add(credential.digest, agentBox({ ...holderOf(credential), assurance }, grant(credential, chain[at - 1]?.scope)));
      holders.set(credential.digest, credential.digest);
      if (length - at > DRAWN_CREDENTIALS) {
        const skipped = length - at - 3;
        at += skipped;
        add(`fold-${chain[at].digest}`, el('div.box.fold', `${skipped} more delegations`));
      }
    }
    return above;
  }

  /** A caller may act under a credential that came to it some other way than with the call that it continues. */
  function drawOwnGrant(hop, box, holder) {
    const leaf = hop.chain.at(-1);
    if (holders.has(leaf.digest)) return;
    const issuer = drawChain(hop, hop.chain.length - 1);
    if (issuer !== box && !edges.has(`${issuer} ${box}`)) connect(issuer, box, 'delegates');
    nodes.get(box).append(...nodesOf(grant(leaf, hop.chain.at(-2)?.scope, holder)));
    holders.set(leaf.digest, box);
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
      connect(drawChain(hop, hop.chain.length), id, ...call(row, hop));
    } else if (parent) {
      connect(parent, id, ...call(row, hop));
      drawOwnGrant(hop, parent, full.get(row.parent).callee.key);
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
