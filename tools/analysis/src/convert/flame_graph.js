// Zooming and search. Names reach the page only through textContent.
'use strict';

/** @typedef {{group: Element, name: string, left: number, share: number, depth: number}} Frame */

const svg = document.documentElement;
const margin = Number(svg.dataset.margin);
const fullWidth = svg.viewBox.baseVal.width - 2 * margin;
const [statusLine, searchButton, resetButton] =
    ['status', 'search', 'reset'].map((id) => document.getElementById(id));
// Positions are rounded in the file.
const TOLERANCE = 1e-6;

/** @type {Frame[]} */
const boxes = [...document.querySelectorAll('.frame')].map((group) => {
  const title = group.firstChild.textContent;
  const {left, share, depth} = group.dataset;
  const name = title.slice(0, title.lastIndexOf(' ('));
  return {group, name, left: Number(left), share: Number(share), depth: Number(depth)};
});

/** @param {string} name @param {number} width @returns {string} */
function fitted(name, width) {
  const characters = [...name];
  const room = Math.floor((width - 6) / Number(svg.dataset.character));
  if (room >= characters.length) return name;
  return room < 3 ? '' : characters.slice(0, room - 1).join('') + '…';
}

/** @param {{left: number, share: number, depth: number}} focus @returns {void} */
function zoom(focus) {
  for (const frame of boxes) {
    const left = Math.max(frame.left, focus.left);
    const share = Math.min(frame.left + frame.share, focus.left + focus.share) - left;
    frame.group.style.display = share > TOLERANCE ? '' : 'none';
    if (share <= TOLERANCE) continue;
    const x = margin + (left - focus.left) / focus.share * fullWidth;
    const width = share / focus.share * fullWidth;
    const [, box, label] = frame.group.children;
    frame.group.style.opacity = frame.depth < focus.depth ? 0.5 : 1;
    box.setAttribute('x', x);
    box.setAttribute('width', width);
    label.setAttribute('x', x + 3);
    label.textContent = fitted(frame.name, width);
  }
  resetButton.textContent = focus.share < 1 ? 'Zoom out' : '';
}

/** @param {string} text @returns {void} */
function search(text) {
  const wanted = text.toLowerCase();
  const found = boxes.filter(({group, name}) =>
      group.classList.toggle('found', wanted !== '' && name.toLowerCase().includes(wanted)));
  // A match inside another counts once.
  let [covered, reach] = [0, 0];
  for (const {left, share} of found.sort((one, other) => one.left - other.left)) {
    covered += Math.max(0, left + share - Math.max(left, reach));
    reach = Math.max(reach, left + share);
  }
  searchButton.textContent = wanted ? `Search: ${(covered * 100).toFixed(1)}% match` : 'Search';
}

for (const frame of boxes) {
  frame.group.onclick = () => zoom(frame);
  frame.group.onmouseover = () => {
    statusLine.textContent = fitted(frame.group.firstChild.textContent, fullWidth - 80);
  };
}
resetButton.onclick = () => zoom({left: 0, share: 1, depth: 0});
searchButton.onclick = () => search(prompt('Highlight the frames whose name contains:') ?? '');
statusLine.textContent = 'Click a frame to zoom in.';
search('');
