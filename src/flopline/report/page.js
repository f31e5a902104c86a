// The table of every result, and drawing the charts. Values enter the page only as text.
(() => {
  const data = JSON.parse(document.getElementById("data").textContent);
  const byId = (id) => document.getElementById(id);
  const PAGE = 50;
  const CANVAS_FROM = 1000; // points, from which SVG is too slow

  const searchable = new Map(data.rows.map((row) => [row, row.filter((cell) => typeof cell === "string").join(" ").toLowerCase()]));
  const numeric = data.columns.map((_, i) => data.rows.some((row) => typeof row[i] === "number"));
  const varies = (i) => data.rows.some((row) => row[i] !== data.rows[0][i]);
  const shown = [...data.columns.keys()].filter((i) => (i === 0 ? varies(i) : data.rows.some((row) => row[i] || row[i] === 0)));
  const collator = new Intl.Collator("en", { numeric: true });
  let rows = data.rows, first = 0, sorted = { column: -1, direction: 1 };

  function format(cell) {
    if (typeof cell !== "number") return cell ?? "";
    if (cell !== 0 && Math.abs(cell) < 0.001) return cell.toExponential(1);
    return cell.toLocaleString("en", cell >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
  }

  function draw() {
    const body = byId("table").tBodies[0];
    body.replaceChildren();
    for (const row of rows.slice(first, first + PAGE)) {
      const line = body.insertRow();
      for (const i of shown) {
        const cell = line.insertCell(), column = data.columns[i];
        cell.textContent = format(row[i]);
        cell.className = numeric[i] ? "number" : row[i] && ["case", "reason"].includes(column) ? "long" : "";
        if (column === "status" && !["ok", "unsupported", "out_of_memory"].includes(row[i])) cell.className = "failed";
      }
    }
    const last = Math.min(first + PAGE, rows.length);
    byId("position").textContent = rows.length ? `${first + 1} to ${last} of ${rows.length}` : "Nothing matches";
    byId("previous").disabled = first === 0;
    byId("next").disabled = last === rows.length;
  }

  function update() {
    const words = byId("filter").value.toLowerCase().split(/\s+/);
    rows = data.rows.filter((row) => words.every((word) => searchable.get(row).includes(word)));
    const { column, direction } = sorted;
    const order = (a, b) => (numeric[column] ? a - b : collator.compare(a, b));
    // Empty cells go last in either direction.
    const compare = (a, b) => (a === null || b === null ? (a === null) - (b === null) : direction * order(a, b));
    if (column >= 0) rows.sort((a, b) => compare(a[column], b[column]));
    first = 0;
    draw();
  }

  function exportRows() {
    // A spreadsheet would run a cell that starts like a formula.
    const quoted = (cell) =>
      typeof cell === "string" ? `"${cell.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"` : cell ?? "";
    const text = [data.columns, ...rows].map((row) => row.map(quoted).join(",") + "\r\n").join("");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    link.download = "flopline-results.csv";
    link.click();
  }

  const headings = byId("table").tHead.rows[0];
  for (const i of shown) {
    const heading = headings.appendChild(document.createElement("th"));
    Object.assign(heading, { textContent: data.columns[i], className: numeric[i] ? "number" : "", tabIndex: 0 });
    heading.onclick = () => {
      sorted = { column: i, direction: sorted.column === i ? -sorted.direction : 1 };
      for (const other of headings.cells) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sorted.direction > 0 ? "ascending" : "descending");
      update();
    };
    heading.onkeydown = (event) => event.key === "Enter" && heading.click();
  }
  byId("filter").oninput = update;
  byId("previous").onclick = () => ((first -= PAGE), draw());
  byId("next").onclick = () => ((first += PAGE), draw());
  byId("export").onclick = exportRows;
  draw();

  (async () => {
    for (const place of document.querySelectorAll(".chart")) {
      const { spec, rows } = data.charts[place.dataset.section][place.dataset.index];
      const options = { actions: false, renderer: rows.length > CANVAS_FROM ? "canvas" : "svg" };
      await vegaEmbed(place, { ...spec, datasets: { ...spec.datasets, rows } }, options).catch((error) => {
        place.textContent = `This chart could not be drawn: ${error.message}`;
        console.error(error);
      });
      await new Promise((resume) => setTimeout(resume)); // lets the page answer meanwhile
    }
    document.body.dataset.ready = "yes";
  })();
})();
