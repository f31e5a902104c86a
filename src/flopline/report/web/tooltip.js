// The page's one tooltip, which terms and the charts' points share.

const tooltip = byId("tooltip");
const TOOLTIP_GAP = 8;

/** Show `content` below a rectangle on the screen, or above it if there is no room, and never off the side. */
function showTooltip(anchor, ...content) {
  tooltip.replaceChildren(...content);
  tooltip.hidden = false;
  tooltip.style.left = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  const centred = (anchor.left + anchor.right - width) / 2;
  const left = Math.max(TOOLTIP_GAP, Math.min(centred, document.documentElement.clientWidth - width - TOOLTIP_GAP));
  const fitsBelow = anchor.bottom + TOOLTIP_GAP + height <= innerHeight;
  const top = fitsBelow ? anchor.bottom + TOOLTIP_GAP : Math.max(0, anchor.top - TOOLTIP_GAP - height);
  tooltip.style.left = `${left + scrollX}px`;
  tooltip.style.top = `${top + scrollY}px`;
}

function hideTooltip() {
  tooltip.hidden = true;
}

document.addEventListener("pointerdown", hideTooltip, { capture: true });
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") hideTooltip();
});
