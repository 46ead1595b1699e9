// Each bundle: whose it is, how much of its ledger it shows, and the runs that wrote it.

const ASSURANCES = ['software', 'simulated', 'hardware'];

function drawBundles() {
  fill(byId('bundles'), el('h2', 'Bundles'), paged(report.bundles, 12, bundleCard));
}

function bundleCard({ name, ledger }) {
  if (!ledger) return el('div.card.bundle', el('h3', name), el('p', tag('contradicted', 'unreadable'), ' Nothing in it counts.'));
  const { operator, log_id, size, root, shown, first_ms, last_ms, runs, witnessed } = ledger;
  const weakest = ASSURANCES.find(level => runs.some(run => run.assurance === level)) ?? 'software';
  return el('div.card.bundle',
    el('h3', name),
    facts(
      ['Operator', operator.length ? el('b', operator.join(', ')) : tag('missing', 'unknown')],
      ['Shows', shown === size ? `All ${count(size, 'entry')}, to its checkpoint`
        : [tag('missing', 'partial'), ` ${number(shown)} of ${count(size, 'entry')}`]],
      ['From', time(first_ms)],
      ['To', time(last_ms)],
      ['Assurance', assuranceTag(weakest)],
      ['Witnessed', witnessed && witnessedPart(witnessed, size)],
      ['Log', el('code', log_id)],
      ['Root hash', el('code', root)]),
    disclosure(count(runs.length, 'run'), () => paged(runs, 5, runFacts)));
}

function witnessedPart(witnessed, size) {
  if (!witnessed.size) return tag('missing', 'unwitnessed');
  const part = witnessed.size === size ? 'All' : `All but the last ${count(size - witnessed.size, 'entry')}`;
  return [`${part}, at `, time(witnessed.time * 1000)];
}

const runFacts = run => facts(
  ['Boot', `Entry ${run.entry}, ${time(run.time_ms)}`],
  ['Version', run.version],
  ['Assurance', [assuranceTag(run.assurance), run.claimed_assurance !== run.assurance && ` It claims ${run.claimed_assurance}.`]],
  ['Platform', run.platform && [run.platform, run.assurance !== 'hardware' && ', not proved to be hardware']],
  ['Measured', run.measurement && el('code', run.measurement)],
  ['Log key', el('code', run.log_key)],
  ['Earlier log', run.inherits_authenticated != null
    && (run.inherits_authenticated ? 'It claims that a state key vouched for it' : 'No state key vouched for it')]);
