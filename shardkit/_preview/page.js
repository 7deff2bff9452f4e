const chooser = document.getElementById("view");

function step(by) {
  const count = chooser.options.length;
  chooser.selectedIndex = (chooser.selectedIndex + by + count) % count;
  for (const element of document.querySelectorAll("[data-view]")) {
    element.hidden = Number(element.dataset.view) !== chooser.selectedIndex;
  }
}

chooser.addEventListener("change", () => step(0));
document.getElementById("previous").addEventListener("click", () => step(-1));
document.getElementById("next").addEventListener("click", () => step(1));
document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && event.target !== chooser && !event.altKey && !event.metaKey) step(by);
});
step(0);
