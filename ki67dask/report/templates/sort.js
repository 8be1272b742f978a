const alphabet = new Intl.Collator(undefined, { numeric: true });
const numberIn = (text) => Number(text.replace(",", "."));

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const head = button.closest("th");
    const body = head.closest("table").tBodies[0];
    const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

    const rows = [...body.rows].map((row) => {
      const cell = row.cells[head.cellIndex];
      return { row, key: cell.dataset.key ?? cell.textContent.trim() };
    });
    const filled = rows.filter(({ key }) => key);
    const numeric = filled.every(({ key }) => Number.isFinite(numberIn(key)));
    const compare = numeric ? (a, b) => numberIn(a) - numberIn(b) : alphabet.compare;
    filled.sort((a, b) => sign * compare(a.key, b.key));
    // Empty cells go last either way.
    for (const { row } of [...filled, ...rows.filter(({ key }) => !key)]) body.append(row);
  });
}
