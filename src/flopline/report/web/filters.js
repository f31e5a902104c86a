// The filters. Every one of them is exact, and they choose the same results for the table, its export and the charts.

const filters = byId("filters").elements;
const STATUS_GROUPS = ["failed", "doubtful", "not measured"];

function fillFilters() {
  const offer = (name, all, values) => {
    filters[name].replaceChildren(new Option(all, ""), ...values.map((value) => new Option(value, value)));
  };
  offer("family", "All", [...new Set(results.map((result) => result.family))]);
  offer("kernel", "All", distinctSorted(results.map((result) => result.kernel)));
  offer("type", "All", distinctSorted(results.map((result) => result.type)));
  offer("status", "All", [...STATUS_GROUPS, ...distinctSorted(results.map((result) => result.get("status")))]);
  for (const { name, place } of machines.values()) filters.machine.add(new Option(name, place));
  if (machines.size > 1) filters.machine.add(new Option("All machines", ""));
}

function clearFilters() {
  for (const name of ["family", "kernel", "type", "status", "words"]) filters[name].value = "";
}

/** Return the places that the typed words name. A whole name counts only for its own machine. */
function machinesNamed(words) {
  const typed = words.join(" ");
  const named = [...machines.values()].filter(
    ({ name, label, place }) =>
      words.includes(label.toLowerCase()) || [name, place].some((text) => splitWords(text).join(" ") === typed),
  );
  return named.map((machine) => machine.place);
}

/** Return the results that pass every filter, and the count of those that only the choice of machine excludes. */
function applyFilters() {
  const words = splitWords(filters.words.value);
  const named = machinesNamed(words);
  if (named.length && !named.includes(filters.machine.value)) filters.machine.value = named.length > 1 ? "" : named[0];
  const exact = ["family", "kernel", "type"].map((name) => [name, filters[name].value]).filter(([, value]) => value);
  const [machine, status] = [filters.machine.value, filters.status.value];
  const anywhere = results.filter(
    (result) =>
      exact.every(([name, value]) => result[name] === value) &&
      (!status || result.statuses.includes(status)) &&
      (!named.length || named.includes(result.machine)) &&
      words.every((word) => result.words.has(word)),
  );
  const chosen = anywhere.filter((result) => !machine || result.machine === machine);
  return { chosen, elsewhere: anywhere.length - chosen.length };
}

function describeFilters() {
  const parts = [filters.machine.selectedOptions[0].text];
  for (const name of ["family", "kernel", "type", "status", "words"]) {
    if (filters[name].value) parts.push(`${name}: ${filters[name].value}`);
  }
  return `The detail below is for ${parts.join("; ")}.`;
}
