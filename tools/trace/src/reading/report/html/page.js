// The page is whole without this script, apart from its flame graphs.
'use strict';

/** @param {string} id @returns {any} */
const byId = (id) => document.getElementById(id);

byId('theme').hidden = false;
byId('theme').onclick = () => {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  root.theme = isDark ? 'light' : 'dark';
};

/** Opens the folded part that a link leads to, and moves the keyboard there. @param {string} hash */
function reveal(hash) {
  const target = byId(hash.slice(1));
  if (!(target instanceof HTMLDetailsElement)) return;
  target.open = true;
  setTimeout(() => target.querySelector('summary').focus({preventScroll: true}));
}
addEventListener('click', (event) => reveal(event.target.closest('a')?.getAttribute('href') ?? ''));
reveal(location.hash);
