// Explaining a term where it stands, on hover, tap or keyboard focus. The explanations are the glossary's.

const glossary = new Map(
  [...document.querySelectorAll("#glossary dt")].map((term) => [term.textContent, term.nextElementSibling.textContent]),
);

/** Return a button that explains `term`, or plain text if the glossary lacks it. */
function termElement(text, term, className = "term") {
  if (!glossary.has(term)) return element("span", { class: className === "term" ? "" : className }, text);
  return element("span", { role: "button", tabindex: 0, class: className, "data-term": term }, text);
}

function explainTerm(event) {
  const button = event.target.closest?.("[data-term]");
  if (!button) return;
  const { term } = button.dataset;
  showTooltip(button.getBoundingClientRect(), element("b", {}, `${term}: `), glossary.get(term));
}

function leaveTerm(event) {
  if (event.target.closest?.("[data-term]") && event.pointerType !== "touch") hideTooltip();
}

for (const type of ["pointerover", "focusin", "click"]) document.addEventListener(type, explainTerm);
for (const type of ["pointerout", "focusout"]) document.addEventListener(type, leaveTerm);

// Paper cannot be pointed at or unfolded, so it gets the glossary and every other folded part.
let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details:not([open])")];
  for (const details of openedForPrint) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of openedForPrint) details.open = false;
});
