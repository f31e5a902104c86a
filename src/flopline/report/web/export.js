// Exporting the table's results, in its order, with the same columns as `flopline report --csv`.

function csvCell(cell) {
  if (typeof cell !== "string") return cell ?? "";
  // A spreadsheet would run a cell that starts like a formula.
  const safe = cell.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'");
  return `"${safe.replaceAll('"', '""')}"`;
}

byId("export").onclick = () => {
  const rows = [resultData.columns, ...tableState.rows.map((result) => result.cells)];
  const text = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
  const file = new Blob(["\ufeff", text], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "flopline-results.csv" }).click();
};
