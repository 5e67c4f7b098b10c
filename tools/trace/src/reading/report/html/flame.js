// Draws the flame graphs, with zoom, search and keys. Names reach the page only through `textContent`.
'use strict';

/**
 * A function is its short name, its whole name if that differs, whether it is the user's, and whether it is `[idle]`.
 * A tree has three numbers for each frame, in preorder: its depth, its place in `functions`, and its weight.
 * @typedef {{unit: string, functions: [string, ?string, number, number][], whole: number[], folded: ?number[]}} Profile
 * @typedef {{name: string, wholeName: string, weight: number, isPlain: boolean, parent: ?Frame, children: Frame[], box?: HTMLElement}} Frame
 */

const ROW_PIXELS = 19;
/** A frame is drawn if it has this share of the width. Zooming in shows the others. */
const MIN_SHARE = 0.0015;

/** @type {Profile[]} */
const profiles = JSON.parse(byId('profiles').textContent);
/** @type {Profile} */
let profile;
/** The whole graph, the frame that fills the width, and the frame that the keys act on. @type {Frame} */
let root, zoomed, chosen;
/** The outermost frames that the search finds, widest first. @type {Frame[]} */
let found = [];
/** @type {WeakMap<Element, Frame>} */
const frameOfBox = new WeakMap();

/** Builds the tree that the controls ask for. */
function build() {
  profile = profiles[document.querySelector('[name=profile]:checked').value];
  const frames = (byId('fold').checked && profile.folded) || profile.whole;
  byId('fold').parentElement.hidden = !profile.folded;
  byId('idle').parentElement.hidden = !profile.functions.some(([, , , isIdle]) => isIdle);
  root = {name: 'all', wholeName: 'all', weight: 0, isPlain: true, parent: null, children: []};
  const path = [root];
  for (let at = 0; at < frames.length; at += 3) {
    const [depth, place, weight] = frames.slice(at, at + 3);
    const [name, wholeName, isOwn, isIdle] = profile.functions[place];
    const parent = path[depth];
    path[depth + 1] = {name, wholeName: wholeName ?? name, weight, isPlain: depth === 0 || !isOwn, parent, children: []};
    if (depth === 0) root.weight += weight;
    if (isIdle && !byId('idle').checked) {
      path.slice(0, depth + 1).forEach((caller) => caller.weight -= weight);
    } else {
      parent.children.push(path[depth + 1]);
    }
  }
  visit(root, (frame) => {
    frame.children = frame.children.filter((it) => it.weight > 0).sort((a, b) => b.weight - a.weight);
  });
  zoomed = chosen = root;
  search();
}

/** Calls `each` on `frame`, and on its children unless that returns true. @param {Frame} frame @param {(frame: Frame) => ?boolean} each */
function visit(frame, each) {
  if (!each(frame)) frame.children.forEach((it) => visit(it, each));
}

/** @param {Frame} frame @returns {boolean} */
function isWanted(frame) {
  const wanted = byId('search').value.trim().toLowerCase();
  return wanted !== '' && frame !== root && [frame.name, frame.wholeName].some((it) => it.toLowerCase().includes(wanted));
}

function search() {
  found = [];
  visit(root, (frame) => isWanted(frame) && found.push(frame) > 0);
  found.sort((a, b) => b.weight - a.weight);
  const weight = found.reduce((sum, frame) => sum + frame.weight, 0);
  byId('found').textContent = byId('search').value.trim() && (weight ? `${percent(weight)} match` : 'no match');
  draw();
}

function draw() {
  const boxes = document.createDocumentFragment();
  let rows = 0;
  /** @param {Frame} frame @param {number} row @param {number} left @param {number} share */
  const place = (frame, row, left, share) => {
    const box = frame.box = boxes.appendChild(document.createElement('div'));
    const hue = [...frame.name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 0) % 42 + 8;
    box.style.cssText = `top:${row * ROW_PIXELS}px;left:${left * 100}%;width:${share * 100}%;--hue:${hue}`;
    box.className = isWanted(frame) ? 'found' : frame.isPlain ? 'plain' : '';
    box.textContent = share > 0.02 ? frame.name : '';
    frameOfBox.set(box, frame);
    rows = Math.max(rows, row + 1);
  };
  /** @param {Frame} parent @param {number} row @param {number} left */
  const placeChildren = (parent, row, left) => {
    for (const frame of parent.children.filter(isDrawn)) {
      place(frame, row, left, frame.weight / zoomed.weight);
      placeChildren(frame, row + 1, left);
      left += frame.weight / zoomed.weight;
    }
  };
  const path = [];
  for (let frame = zoomed; frame; frame = frame.parent) path.unshift(frame);
  path.forEach((frame, row) => place(frame, row, 0, 1));
  placeChildren(zoomed, path.length, 0);
  byId('flame').replaceChildren(boxes);
  byId('flame').style.height = `${rows * ROW_PIXELS}px`;
  byId('reset').disabled = zoomed === root;
  choose(chosen);
}

/** @param {Frame} frame @returns {boolean} */
function isDrawn(frame) {
  return frame.weight >= zoomed.weight * MIN_SHARE;
}

/** @param {Frame} frame */
function zoom(frame) {
  zoomed = chosen = frame;
  draw();
}

/** @param {Frame} frame */
function choose(frame) {
  if (!frame.box?.isConnected) return zoom(frame);
  chosen.box?.classList.remove('chosen');
  (chosen = frame).box.classList.add('chosen');
  describe(frame);
}

/** @param {Frame} frame */
function describe(frame) {
  byId('flame-amount').textContent = `${amount(frame.weight)}, ${percent(frame.weight)}`;
  byId('flame-name').textContent = frame.wholeName;
}

/** @param {number} weight @returns {string} */
function percent(weight) {
  return `${(100 * weight / (root.weight || 1)).toFixed(1)}%`;
}

/** @param {number} weight @returns {string} */
function amount(weight) {
  const [step, ...units] = {nanoseconds: [1000, 'ns', 'us', 'ms', 's'], bytes: [1024, 'B', 'KiB', 'MiB', 'GiB']}[profile.unit] ?? [];
  if (!step) return `${weight.toLocaleString('en')} ${profile.unit}`;
  const power = Math.max(0, units.findLastIndex((_, power) => weight >= step ** power));
  return `${(weight / step ** power).toLocaleString('en', {maximumSignificantDigits: 3})} ${units[power]}`;
}

byId('flame').onclick = ({target}) => frameOfBox.has(target) && zoom(frameOfBox.get(target));
byId('flame').onmouseover = ({target}) => describe(frameOfBox.get(target) ?? chosen);
byId('flame').onmouseleave = () => describe(chosen);
byId('flame').onkeydown = (event) => {
  const sibling = (step) => chosen.parent?.children[chosen.parent.children.indexOf(chosen) + step];
  const move = (frame) => frame && choose(frame);
  const action = {
    'ArrowUp': () => move(chosen.parent),
    'ArrowDown': () => move(chosen.children[0]),
    'ArrowLeft': () => move(sibling(-1)),
    'ArrowRight': () => move(sibling(1)),
    'Enter': () => zoom(chosen),
    'Escape': () => zoom(root),
    '/': () => byId('search').select(),
  }[event.key];
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
  chosen.box.scrollIntoView({block: 'nearest'});
};
byId('search').oninput = search;
byId('search').onkeydown = ({key}) => {
  if (key === 'Enter' && found.length > 0) zoom(found[(found.indexOf(zoomed) + 1) % found.length]);
};
byId('reset').onclick = () => {
  zoom(root);
  byId('flame').focus();
};
for (const input of document.querySelectorAll('[name=profile], #fold, #idle')) input.onchange = build;
for (const link of document.querySelectorAll('a[data-profile]')) {
  link.onclick = () => {
    byId('search').value = link.dataset.search;
    byId(`profile-${link.dataset.profile}`)?.click();
    search();
  };
}
byId('flame-graph').hidden = false;
build();
