// Which part of a task is drawn. A large one is a window around one hop, and the rest is folded.

const DRAWN_HOPS = 16;
const DRAWN_CHILDREN = 4;
const DRAWN_ANCESTORS = 3;

/** `drawn` has parents before children. A fold hangs from `parent`, or else stands over the first drawn hop. */
function windowAround(anchor) {
  const { task } = anchor;
  if (task.shown <= DRAWN_HOPS) return { drawn: hops.slice(task.first, task.first + task.shown), folds: [] };

  const path = [anchor];
  while (path.length <= DRAWN_ANCESTORS && path[0].parent) path.unshift(path[0].parent);
  const [top] = path;
  const folds = [];
  if (top.parent) {
    folds.push(fold(null, top.parent, 'above', [[task.first, top.id], [top.end, task.first + task.shown]]));
  }

  // Nearest first, so that the anchor's own children and siblings get the room.
  const drawn = [...path];
  const queue = [...path].reverse();
  for (const parent of queue) {
    const children = childrenOf(parent);
    const onPath = children.findIndex(child => path.includes(child));
    const size = Math.min(DRAWN_CHILDREN, DRAWN_HOPS - drawn.length + (onPath >= 0));
    const start = onPath < 0 ? 0 : onPath - (onPath % size);
    const added = children.slice(start, start + size).filter(child => !path.includes(child));
    drawn.push(...added);
    queue.push(...added);
    const next = children[start + size];
    if (start > 0) folds.push(fold(parent, children[start - 1], 'before', [[parent.id + 1, children[start].id]]));
    if (next) folds.push(fold(parent, next, size ? 'after' : 'below', [[next.id, parent.end]]));
  }
  return { drawn: drawn.sort((a, b) => a.id - b.id), folds };
}

/** Nothing bad is folded out of sight: a fold counts its refusals, and knows its worst hop. */
function fold(parent, nearest, where, ranges) {
  const folded = ranges.flatMap(([start, end]) => hops.slice(start, end));
  const refusals = folded.filter(hop => hop.result === 'refused').length;
  return { parent, nearest, where, size: folded.length, refusals, worst: worstOf(folded) };
}

const worstOf = some => some.reduce((worst, hop) => (worse(hop.class, worst.class) === worst.class ? worst : hop));
