// Search in one transcript. The server counts, since folded text is not on the page yet.

import { all, one, scrollSteadily } from "./common.js";
import { ask, open } from "./folds.js";

const form = one("#find");
// A terminal sequence as the page spells it out, in text or in JSON. Any may sit inside a match.
const SEQUENCES = String.raw`(?:(?:␛|\\u001b)(?:\[[0-?]*[ -\/]*[@-~]|\][^␇␛\\]*(?:␇|␛\\)|[ -\/]*[0-Z\\^-~])|[␎␏])*`;
const MARKED_EACH_WAY = 200;
let words = "";
let blocks = [];
let total = 0;
let isInTabs = false;
let position = 0;

// The ranges of the matches near the wanted one, and that one.
function rangesIn(element, wanted) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  const text = nodes.map((node) => node.data).join("");
  const characters = [...words].map((character) => character.replace(/[\\^$.*+?()[\]{}|/]/, "\\$&"));
  const pattern = new RegExp(characters.join(SEQUENCES), "giu");
  let index = 0;
  let passed = 0;
  const place = (offset) => {
    while (offset > passed + nodes[index].length) passed += nodes[index++].length;
    return [nodes[index], offset - passed];
  };
  const near = [];
  let number = 0;
  let current;
  for (const match of text.matchAll(pattern)) {
    if (number > wanted + MARKED_EACH_WAY) break;
    if (number >= wanted - MARKED_EACH_WAY) {
      const range = new Range();
      const [node, offset] = place(match.index + 1);
      range.setStart(node, offset - 1);
      range.setEnd(...place(match.index + match[0].length));
      near.push(range);
      if (number <= wanted) current = range;
    }
    number += 1;
  }
  return { near, current };
}

async function show() {
  one("output", form).value = !words ? "" : total ? `${position + 1} of ${total}` : isInTabs ? "In another tab" : "No match";
  CSS.highlights.clear();
  if (!total) return;
  let within = position;
  let index = 0;
  while (within >= blocks[index].count) within -= blocks[index++].count;
  const { element } = blocks[index];
  await open([element]);
  element.dispatchEvent(new Event("found", { bubbles: true }));
  const { near, current } = rangesIn(one(".whole", element), within);
  const others = blocks.filter((block) => block.element !== element && !block.element.dataset.hiddenBytes);
  const elsewhere = others.slice(0, MARKED_EACH_WAY).flatMap((block) => rangesIn(one(".whole", block.element), 0).near);
  CSS.highlights.set("match", new Highlight(...near, ...elsewhere));
  if (!current) return element.scrollIntoView();
  CSS.highlights.set("current", new Highlight(current));
  current.startContainer.parentElement.scrollIntoView({ block: "nearest" });
  await scrollSteadily(() => scrollBy(0, current.getBoundingClientRect().top - innerHeight * 0.4));
}

// What is not in the transcript is counted on the tab that holds it.
function markTabs(counts) {
  isInTabs = Object.values(counts).some(Boolean);
  for (const tab of all("[data-tab]")) {
    const count = counts[tab.dataset.tab];
    Object.assign(one("mark", tab), { hidden: !count, textContent: count ?? "" });
    const address = new URL(tab.href);
    if (count) address.searchParams.set("q", words);
    else address.searchParams.delete("q");
    tab.href = address;
  }
}

export function moveToMatch(by) {
  position = total && (position + by + total) % total;
  return show();
}

// Starts at the first match in or after `from`.
export async function search(from) {
  const asked = form.q.value;
  const found = asked ? await ask(one("#transcript").dataset.matches, [["q", asked]]) : { blocks: [], tabs: {} };
  if (!found || asked !== form.q.value) return;
  words = asked;
  markTabs(found.tabs);
  blocks = found.blocks.map(({ id, count }) => ({ element: one(`#block-${id}`), count }));
  const sum = (some) => some.reduce((count, block) => count + block.count, 0);
  const isBefore = ({ element }) => !(from.compareDocumentPosition(element) & Node.DOCUMENT_POSITION_FOLLOWING);
  total = sum(blocks);
  position = from ? sum(blocks.filter(isBefore)) : 0;
  await moveToMatch(0);
}

const step = (by) => (form.q.value === words ? moveToMatch(by) : search());
form.q.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  step(event.shiftKey ? -1 : 1);
});
form.q.addEventListener("input", () => form.q.value || search());
for (const button of all("[data-move]", form)) {
  button.addEventListener("click", () => step(Number(button.dataset.move)));
}
