// How a series looks. Within a chart no colour is used twice, and shapes differ too, for print and colour blindness.

const HUES = [255, 50, 150, 335, 200, 95, 295, 20];
const SHAPES = [
  "m-3.4 0a3.4 3.4 0 1 0 6.8 0a3.4 3.4 0 1 0-6.8 0", // circle
  "m-3-3h6v6h-6z", // square
  "m0-4.2l4 7h-8z", // triangle
  "m0-4.3l4.3 4.3l-4.3 4.3l-4.3-4.3z", // diamond
  "m0 4.2l4-7h-8z", // triangle, point down
];
const DASHES = ["6 3", "none", "2 2", "9 3 2 3", "12 4", "1 4", "9 3 2 3 2 3", "4 7"];

/** Return a map from each series' name to its colour and shape. */
function seriesLooks(names) {
  const look = (index) => {
    const hue = names.length <= HUES.length ? HUES[index] : HUES[0] + (360 * index) / names.length;
    // Many series have close hues, so neighbours also differ in lightness.
    const shift = names.length <= HUES.length ? 0 : 10 * ((index % 3) - 1);
    return { colour: `oklch(calc(var(--series-lightness) + ${shift}%) 0.15 ${hue})`, shape: SHAPES[index % SHAPES.length] };
  };
  return new Map(names.map((name, index) => [name, look(index)]));
}

function symbol(shape, x, y, className = "point") {
  return svgElement("path", { class: className, d: `M${x} ${y}${shape}` });
}

function guideLine(index, path) {
  return svgElement("path", { class: "guide", d: path, "stroke-dasharray": DASHES[index % DASHES.length] });
}

function legendEntry(name, drawing, width, colour = "inherit") {
  return element("li", {}, svgElement("svg", { width, style: `color: ${colour}`, "aria-hidden": true }, drawing), name);
}
