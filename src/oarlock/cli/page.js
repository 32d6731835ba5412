// Choosing an op or a kernel marks its counterparts in the other graph, and shows the kernel's source.
const rows = [...document.querySelectorAll("button")];
const stepsOf = (row) => row.dataset.steps.split(" ").filter(Boolean);

function choose(chosen) {
  const steps = new Set(stepsOf(chosen));
  for (const row of rows) {
    row.classList.toggle("chosen", row === chosen || stepsOf(row).some((step) => steps.has(step)));
  }
  for (const kind of ["op", "step"]) {
    if (!chosen.classList.contains(kind)) {
      const counterpart = document.querySelector(`.${kind}.chosen`);
      const pane = counterpart?.closest(".scroll");
      pane?.scrollBy(0, counterpart.getBoundingClientRect().top - chosen.getBoundingClientRect().top);
    }
  }
  const source = document.getElementById(document.querySelector(".native.chosen")?.dataset.kernel);
  for (const text of document.querySelectorAll("pre, #no-source")) {
    text.hidden = source ? text !== source : text.id !== "no-source";
  }
}

for (const row of rows) row.addEventListener("click", () => choose(row));
const first = document.querySelector(".native");
if (first) choose(first);
