// Not a module: it must run before the first paint, or a dark page would flash white.
{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const apply = () => {
    root.dataset.theme = localStorage.getItem("podcourier.theme") ?? (system.matches ? "dark" : "light");
  };
  system.addEventListener("change", apply);
  addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    localStorage.setItem("podcourier.theme", root.dataset.theme === "dark" ? "light" : "dark");
    apply();
  });
  apply();
}
