// What the ledgers say was offered, reserved, paid and refused. They hold no mandate, so it is each one's own word.

function drawPayments() {
  const { entries, refusals, budgets, latest } = report.payments;
  if (entries === 0) return;
  document.querySelectorAll('.needs-payments').forEach(node => (node.hidden = false));
  const extent = latest.length < entries ? `, of which the latest ${number(latest.length)} are here` : '';
  fill(byId('payments'),
    el('h2', 'Payments ', el('small', `${count(entries, 'entry')} with ${count(refusals, 'refusal')}${extent}. Each is its ledger’s word`)),
    budgets.length > 0 && el('div.card', paged(budgets, 10, budgetRow)),
    el('div.card', paged(latest, 20, paymentRow)));
}

const agentIn = ({ agent, bundle }) => el('span.party', el('b.clip', agent), el('span.quiet.clip', report.bundles[bundle].name));

const budgetRow = budget => el('div.row.budget',
  el('code', { title: budget.open_mandate }, `budget ${short(budget.open_mandate)}`),
  agentIn(budget),
  el('span', count(budget.uses, 'use'), budget.max_uses != null && ` of ${number(budget.max_uses)}`),
  el('span.end', el('b', budget.spent), budget.budget && ` of ${budget.budget}`));

function paymentRow(payment) {
  const { time_ms, action, amount, code, data_key, peer_name, covered, admission } = payment;
  const showCall = () => {
    searchFor(admission);
    byId('timeline').scrollIntoView();
  };
  return el('div.row.payment',
    el('time.quiet', instant(time_ms)),
    agentIn(payment),
    el('span', el(`span.result.${action === 'refused' ? 'refused' : ''}`, action), amount && [' ', el('b', amount)]),
    el('span.end',
      data_key && el('code', data_key.split('.').at(-1)),
      peer_name && el('span.quiet', 'with ', el('bdi', peer_name)),
      code && el('code', code),
      covered && el('button', { type: 'button', onclick: showCall }, `sealed in call ${short(admission)}`),
      covered === false && tag('claimed', 'not covered by a holder proof')));
}
