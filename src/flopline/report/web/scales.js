// Scales map values to pixels, and choose ticks whose labels do not collide.

const SCALE_PADDING = 0.04; // This share of an axis is left free at each end.
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 6 }).format;
const plain = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 }).format;

/** Return the scale of an axis that spans `values` between two pixels, with ticks at least `spacing` apart. */
function makeScale(axis, values, start, end, spacing) {
  const isLog = axis.scale === "log";
  const transform = isLog ? Math.log10 : (value) => value;
  const positions = values.map(transform).filter(Number.isFinite);
  let low = positions.reduce((a, b) => Math.min(a, b), axis.from_zero ? 0 : Infinity);
  let high = positions.reduce((a, b) => Math.max(a, b), -Infinity);
  const lonePadding = isLog ? 0.35 : Math.abs(high) / 10 || 1;
  const padding = high > low ? SCALE_PADDING * (high - low) : lonePadding;
  if (!axis.from_zero) low -= padding;
  high += padding;

  const count = Math.max(2, Math.floor(Math.abs(end - start) / spacing));
  const at = (value) => {
    const share = Math.min(1, Math.max(0, (transform(value) - low) / (high - low)));
    return Math.round(10 * (start + share * (end - start))) / 10;
  };
  if (axis.names.length) return { at, ticks: namedTicks(axis.names, count) };
  const ticks = isLog ? logTicks(low, high, count) : linearTicks(low, high, count);
  const label = ticks.at(-1) >= 1e5 ? compact : plain;
  return { at, ticks: ticks.map((value) => ({ value, label: label(value) })) };
}

/** Return about `count` multiples of 1, 2 or 5 times a power of ten. */
function linearTicks(low, high, count) {
  const least = (high - low) / (count + 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) ticks.push(index * step + 0);
  return ticks;
}

/** `low` and `high` are logarithms. Take the densest of the usual patterns that has room. */
function logTicks(low, high, count) {
  const within = (factors) => {
    const ticks = [];
    for (let power = Math.floor(low); power <= high; power++) ticks.push(...factors.map((factor) => factor * 10 ** power));
    return ticks.filter((value) => Math.log10(value) >= low && Math.log10(value) <= high);
  };
  if (within([1, 2, 5]).length < 2) return linearTicks(10 ** low, 10 ** high, count - 1);
  const fitting = [[1, 2, 5], [1, 3], [1]].map(within).find((ticks) => ticks.length <= count + 1);
  if (fitting) return fitting;
  const powers = within([1]);
  return powers.filter((_, index) => index % Math.ceil(powers.length / count) === 0);
}

/** Label evenly spaced positions, always with the last, which is the newest commit. */
function namedTicks(names, count) {
  const stride = Math.ceil(names.length / count);
  return names.map((label, value) => ({ value, label })).filter(({ value }) => (names.length - 1 - value) % stride === 0);
}
