"use strict";
// Comforts only: every page can be read without this. Text from a cluster is never parsed as markup here.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function offerCopying() {
  for (const button of all(".copy")) button.hidden = false;
}

function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  const folded = target?.closest("details");
  if (folded) folded.open = true;
  target?.scrollIntoView();
}

// Over plain HTTP a page has no clipboard of its own, but may copy what is selected.
async function copy(commands) {
  try {
    await navigator.clipboard.writeText(commands.textContent);
    return true;
  } catch {
    getSelection().selectAllChildren(commands);
    return document.execCommand("copy");
  }
}

addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  target.textContent = (await copy(target.nextElementSibling)) ? "Copied" : "Not copied: it is selected";
  setTimeout(() => { target.textContent = "Copy"; }, 5000);
});

addEventListener("keydown", ({ key }) => {
  const unfolded = key === "Escape" && document.activeElement.closest("details[open]");
  if (!unfolded) return;
  unfolded.open = false;
  unfolded.querySelector("summary").focus();
});

let foldedForScreen = [];
addEventListener("beforeprint", () => {
  foldedForScreen = all("details:not([open])");
  for (const details of foldedForScreen) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of foldedForScreen) details.open = false;
});

addEventListener("hashchange", revealTarget);
offerCopying();
revealTarget();
