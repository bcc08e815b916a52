// Fills the page in.

function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = redrawCharts;
document.getElementById("theme").onclick = () => {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ? dataset.theme === "dark" : prefersDark.matches) ? "light" : "dark";
  redrawCharts();
};

for (const share of document.querySelectorAll("[data-share]")) share.style.flexGrow = share.dataset.share;

const sections = JSON.parse(await unpack("parts"));
document.querySelectorAll("section > .parts").forEach((holder, index) => showParts(holder, sections[index]));

// report.html#open=sort-peek is a link to that case.
const revealLinked = () => location.hash.startsWith("#open=") && reveal(decodeURIComponent(location.hash.slice(6)));
window.onhashchange = revealLinked;
revealLinked();
