// Sorts a table by the column whose heading is clicked, and in reverse on the next click. Missing values stay last.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const [body] = heading.closest("table").tBodies;
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const compareRows = (...rows) => {
      const [first, second] = rows.map((row) => row.cells[heading.cellIndex]);
      const missingOrder = (first.textContent === "n/a") - (second.textContent === "n/a");
      const textOrder = first.textContent.localeCompare(second.textContent, "en", { numeric: true });
      const numberOrder = first.dataset.value - second.dataset.value;
      return missingOrder || sign * (Number.isNaN(numberOrder) ? textOrder : numberOrder);
    };
    body.append(...[...body.rows].toSorted(compareRows));
  });
}
