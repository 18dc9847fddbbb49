// Moving through a transcript, and the way to its review form.

import { all, one, onKeys, scrollSteadily } from "./common.js";
import { moveToMatch, search } from "./find.js";
import { openWithin } from "./folds.js";

const page = one("#transcript");
const outline = one(".outline");
const cards = all(".card");
const links = all("a", outline);
const form = one("#review form");
let current = -1;
// Scrolling by hand moves the current card. A jump names its own, even near the page's end.
let followsScrolling = false;

function makeCurrent(index) {
  if (index === current || !cards[index]) return;
  cards[current]?.classList.remove("current");
  links[current]?.removeAttribute("aria-current");
  current = index;
  cards[index].classList.add("current");
  const link = links[index];
  link.ariaCurrent = "step";
  const offset = link.offsetTop - outline.scrollTop;
  if (offset < 40 || offset > outline.clientHeight - 60) {
    outline.scrollTop = link.offsetTop - outline.clientHeight / 2;
  }
}

function arriveAt(element) {
  followsScrolling = false;
  const card = element.closest(".card");
  makeCurrent(card ? cards.indexOf(card) : cards.length - 1);
}

function jumpTo(element) {
  if (!element) return;
  arriveAt(element);
  scrollSteadily(() => element.scrollIntoView());
}

function moveTo(index) {
  const card = cards[Math.max(0, Math.min(index, cards.length - 1))];
  if (!card) return;
  history.replaceState(null, "", `#${card.id}`);
  jumpTo(card);
}

function followScrolling() {
  if (!followsScrolling) return;
  const line = one(".trial-bar").getBoundingClientRect().bottom + 80;
  let [low, high] = [0, cards.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (cards[middle].getBoundingClientRect().bottom < line) low = middle + 1;
    else high = middle;
  }
  makeCurrent(low);
}

function review(step = "") {
  jumpTo(one("#review"));
  if (!form) return;
  form.closest("details").open = true;
  form.step.value = step;
  if (step) form.verdict.value = "flagged";
  (one(":checked[name=verdict]", form) ?? form.verdict[0]).focus({ preventScroll: true });
}

const named = () => document.getElementById(location.hash.slice(1));

addEventListener("scroll", followScrolling, { passive: true });
for (const type of ["wheel", "touchmove", "pointerdown", "keydown"]) {
  addEventListener(type, () => (followsScrolling = true), { capture: true, passive: true });
}
addEventListener("hashchange", () => jumpTo(named()));
page.addEventListener("found", ({ target }) => arriveAt(target));
one("#mark-reviewed")?.addEventListener("click", () => review());
page.addEventListener("click", ({ target }) => {
  if (target.matches(".finding")) review(target.closest(".card").dataset.step);
});
form?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
onKeys({
  j: () => moveTo(current + 1),
  k: () => moveTo(current - 1),
  g: () => moveTo(0),
  G: () => moveTo(Infinity),
  o: () => cards[current] && openWithin(cards[current]),
  a: () => openWithin(page),
  n: () => moveToMatch(1),
  N: () => moveToMatch(-1),
  r: () => review(),
  f: () => review(cards[current]?.dataset.step),
});

if (page.dataset.focus) history.replaceState(null, "", `${page.dataset.page}#${page.dataset.focus}`);
makeCurrent(0);
jumpTo(named());
if (one("#find").q.value) search(named());
one("#next.primary")?.focus({ preventScroll: true });
