const selectAll = (selector, root = document) => [...root.querySelectorAll(selector)];

// Tooltips. Each chart mark has its values in an aria-label.

const tooltip = document.getElementById("tooltip");
const MAX_POINTER_DISTANCE = 20;
const MAX_POINT_SIZE = 16;

/** Return the points nearest to the pointer (several if they coincide), or else the bar or cell under it. */
function findMarks({ target, clientX, clientY }) {
  const markUnderPointer = target.closest("svg :not(g)[aria-label]");
  const chart = target.closest(".panels svg");
  const points = (chart ? selectAll("path[aria-label]:not(.dimmed)", chart) : []).flatMap((mark) => {
    const { x, y, width, height } = mark.getBoundingClientRect();
    const distance = Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
    return Math.max(width, height) <= MAX_POINT_SIZE && distance <= MAX_POINTER_DISTANCE ? [{ mark, distance }] : [];
  });
  if (!points.length) return markUnderPointer ? [markUnderPointer] : [];
  const minDistance = Math.min(...points.map(({ distance }) => distance));
  return points.filter(({ distance }) => distance < minDistance + 0.2).map(({ mark }) => mark);
}

function showTooltip(event) {
  const marks = findMarks(event);
  tooltip.hidden = !marks.length;
  tooltip.textContent = marks.map((mark) => mark.getAttribute("aria-label")).join("\n");
  const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  tooltip.style.left = `${Math.max(8, Math.min(event.clientX + 12, maxLeft))}px`;
  tooltip.style.top = `${Math.max(8, event.clientY - tooltip.offsetHeight - 12)}px`;
}

document.addEventListener("pointermove", showTooltip);
document.addEventListener("pointerdown", showTooltip);
document.addEventListener("scroll", () => (tooltip.hidden = true), true);

// Isolating. The marks, legend entries and table rows of one engine share a data-series key.

const showAllButton = document.getElementById("show-all");
let isolatedKeys = new Set();

function isolateSeries(keys) {
  isolatedKeys = keys;
  showAllButton.hidden = !keys.size;
  for (const container of selectAll("figure, table")) {
    const elements = selectAll("[data-series]", container);
    const isAffected = elements.some((element) => keys.has(element.dataset.series));
    for (const element of elements) {
      const isIsolated = keys.has(element.dataset.series);
      element.classList.toggle("dimmed", isAffected && !isIsolated);
      if (element.role === "button") element.ariaPressed = isIsolated;
    }
  }
}

for (const label of selectAll("[data-legend]")) {
  const entry = label.parentElement;
  const key = (entry.dataset.series = label.dataset.legend);
  Object.assign(entry, { role: "button", tabIndex: 0, ariaPressed: false });
  const toggleSeries = ({ shiftKey }) => {
    const selected = new Set([key]);
    isolateSeries(shiftKey || isolatedKeys.has(key) ? isolatedKeys.symmetricDifference(selected) : selected);
  };
  entry.addEventListener("click", toggleSeries);
  entry.addEventListener("keydown", (event) => event.key === "Enter" && toggleSeries(event));
}
showAllButton.addEventListener("click", () => isolateSeries(new Set()));

// Sorting. Clicks on a header cycle through ascending, descending and the original order.

const SI_FACTORS = { k: 1e3, M: 1e6, G: 1e9, T: 1e12 };
const collator = new Intl.Collator("en", { numeric: true });

/** Return the number with which `text` starts, such as 1200 for "1.2 kB", or NaN. */
function parseNumber(text) {
  const [, digits, prefix] = text.replaceAll(",", "").match(/^([-+]?\d[\d.]*(?:e[-+]\d+)?)(?: ([kMGT])B?\b)?/) ?? [];
  return Number(digits) * (SI_FACTORS[prefix] ?? 1);
}

for (const table of selectAll("table")) {
  const [headers, originalRows] = [selectAll("th", table), selectAll("tbody tr", table)];
  headers.forEach((header, column) => {
    for (const row of originalRows) row.cells[column].dataset.label = header.textContent;
    header.addEventListener("click", () => {
      const order = { null: "ascending", ascending: "descending", descending: null }[header.ariaSort];
      for (const other of headers) other.ariaSort = other === header ? order : null;
      const sign = order === "descending" ? -1 : 1;
      const isNumeric = header.classList.contains("r");
      const isMissing = (text) => (isNumeric ? Number.isNaN(parseNumber(text)) : !text);
      const compareRows = (...rows) => {
        const [a, b] = rows.map((row) => row.cells[column].textContent);
        if (isMissing(a) || isMissing(b)) return isMissing(a) - isMissing(b);
        return sign * (isNumeric ? parseNumber(a) - parseNumber(b) : collator.compare(a, b));
      };
      table.tBodies[0].append(...(order ? originalRows.toSorted(compareRows) : originalRows));
    });
  });
}

// Downloads and printing.

function downloadText(fileName, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
}

/** Return a copy of `svg` that needs none of the page's styles to dim the series that are not isolated. */
function cloneFigure(svg) {
  const clone = svg.cloneNode(true);
  for (const element of selectAll(".dimmed", clone)) element.setAttribute("opacity", 0.1);
  return clone;
}

/** Print `svg` alone on a page of its own size. The browser's PDF has vector graphics and any script's fonts. */
function printFigure(name, svg) {
  const [sheet, title] = [document.createElement("div"), document.title];
  const { width, height } = svg.viewBox.baseVal;
  sheet.className = "printed-figure";
  sheet.innerHTML = `<style>@page { size: ${width + 1}px ${height + 1}px; margin: 0 }</style>`;
  sheet.append(cloneFigure(svg));
  document.body.append(sheet);
  document.title = name; // the default file name
  const restorePage = () => {
    sheet.remove();
    document.title = title;
  };
  addEventListener("afterprint", restorePage, { once: true });
  print();
}

for (const button of selectAll("button[data-format]")) {
  button.addEventListener("click", () => {
    const container = button.closest("[data-name]");
    const [{ name }, { format, text }, svg] = [container.dataset, button.dataset, container.querySelector("svg")];
    if (format === "pdf") printFigure(name, svg);
    else downloadText(`${name}.${format}`, svg ? new XMLSerializer().serializeToString(cloneFigure(svg)) : JSON.parse(text));
  });
}

addEventListener("beforeprint", () => {
  const closedSections = selectAll("details:not([open])");
  for (const section of closedSections) section.open = true;
  addEventListener("afterprint", () => closedSections.forEach((section) => (section.open = false)), { once: true });
});

// Navigation. The second row links to the subsections of the section that is on screen.

const nav = document.querySelector("nav");
const subsectionLinks = document.getElementById("subsection-links");
const getLinkTarget = (link) => document.getElementById(decodeURIComponent(link.hash.slice(1)));
let currentSection;

/** Mark and return the last of the links in `row` whose target has reached the navigation bar. */
function markCurrentLink(row) {
  const links = [...row.children];
  const isAtEnd = scrollY > 0 && scrollY + innerHeight >= document.documentElement.scrollHeight - 1;
  const limit = isAtEnd ? innerHeight : nav.getBoundingClientRect().bottom + 60;
  const current = links.findLast((link) => getLinkTarget(link).getBoundingClientRect().top < limit) ?? links[0];
  if (current && !current.ariaCurrent) row.scrollLeft = current.offsetLeft - 60;
  for (const link of links) link.ariaCurrent = link === current ? "true" : null;
  return current;
}

function updateNavigation() {
  const section = getLinkTarget(markCurrentLink(nav.firstElementChild));
  if (section !== currentSection) {
    currentSection = section;
    const createLink = ({ id, firstElementChild: heading }) =>
      Object.assign(document.createElement("a"), { href: `#${id}`, textContent: heading.textContent });
    subsectionLinks.replaceChildren(...selectAll(":scope > section", section).map(createLink));
  }
  markCurrentLink(subsectionLinks);
}

addEventListener("scroll", updateNavigation, { passive: true });
updateNavigation();

// In a notebook's iframe, following a link to "#why" would load the notebook itself.
nav.addEventListener("click", (event) => {
  if (location.protocol !== "about:" || !event.target.hash) return;
  event.preventDefault();
  getLinkTarget(event.target).scrollIntoView();
});

// Influence. Selecting an output position shades the input of every engine.

function showInfluence(position) {
  for (const card of selectAll(".influence")) {
    const rows = JSON.parse(card.dataset.percent);
    const rowIndex = Math.min(position, rows.length - 1);
    const maxPercent = Math.max(1, ...rows[rowIndex]);
    selectAll("button", card).forEach((button, index) => (button.ariaPressed = index === rowIndex));
    selectAll(".inputs > span", card).forEach((token, index) => {
      token.style.setProperty("--influence", rows[rowIndex][index] / maxPercent);
      token.lastElementChild.textContent = rows[rowIndex][index];
    });
  }
}

for (const row of selectAll(".outputs")) {
  [...row.children].forEach((button, position) => button.addEventListener("click", () => showInfluence(position)));
}
showInfluence(0);
