// Values as people read them. `el` is the only way into the page, so outside text is never markup.

const UNSEEN = /[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]|[^\S ]/gu;

/** Spells out whatever would not show, or would reorder its neighbours. */
const clean = text => String(text).replace(UNSEEN, found => `\\u{${found.codePointAt(0).toString(16)}}`);

/** Arrays are flattened, and null, undefined and false are left out. */
const nodesOf = children => children
  .flat(Infinity)
  .filter(child => child != null && child !== false)
  .map(child => (child instanceof Node ? child : clean(child)));

/** `el('a.quiet', { href }, 'text')`. The properties may be left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  node.append(...nodesOf(children));
  return node;
}

const byId = id => document.getElementById(id);
const fill = (node, ...children) => node.replaceChildren(...nodesOf(children));

/** Cleaned line by line, which keeps the indentation. */
function jsonBlock(value) {
  const block = el('pre', { tabIndex: 0 });
  block.textContent = JSON.stringify(value, null, 2).split('\n').map(clean).join('\n');
  return block;
}

const number = value => value.toLocaleString('en');
const plural = (value, noun) => (value === 1 ? noun : `${noun.replace(/y$/, 'ie')}s`);
const count = (value, noun) => `${number(value)} ${plural(value, noun)}`;
const short = hex => hex.replace('sha256:', '').slice(0, 12);

const LAST_MS = 253402300799999;
const instant = ms => (ms > LAST_MS ? 'after the year 9999' : new Date(ms).toISOString().replace('T', ' ').slice(0, -1));
const time = ms => instant(ms).replace(/\.\d+$/, '');
