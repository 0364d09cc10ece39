// A localization run: every photo on the map, and in a list that sorts.
"use strict";

const PAGE = 500;
const STATUS_COLOURS = { ok: "#2fbf5b", ambiguous: "#ffb300" };
const COLUMNS = [
  ["photo", "Photo", (photo) => evidenceLink(photo)],
  ["status", "Status", (photo) => element("span", { title: photo.note ?? "" }, photo.status.replaceAll("_", " "))],
  ["confidence", "Confidence", (photo) => (photo.confidence === null ? "" : photo.confidence.toFixed(2))],
  ["claim_verdict", "GPS claim", (photo) => photo.claim_verdict?.replace("_", " ") ?? ""],
  ["claim_distance_m", "Off by", (photo) => (photo.claim_verdict ? `${Math.round(photo.claim_distance_m)} m` : "")],
];

function evidenceLink(photo) {
  return element("a", { href: `evidence/${photo.number}.html` }, photo.photo || "(no name)");
}

function drawMap(pyramid, photos) {
  const map = makeMap(pyramid), placed = photos.filter((photo) => photo.place);
  for (const photo of placed) {
    photo.marker = L.circleMarker(at(...photo.place), {
      radius: 8, color: "#fff", weight: 2, fillOpacity: 1, fillColor: STATUS_COLOURS[photo.status],
    }).bindPopup(() => evidenceLink(photo)).addTo(map);
  }
  const places = placed.length ? placed.map((photo) => photo.place) : [[0, 0]];
  map.fitBounds(places.map((place) => at(...place)), { padding: [50, 50], maxZoom: 0 });
}

rayflow.start = ({ map, photos }) => {
  photos.forEach((photo, n) => { photo.number = n + 1; });
  drawMap(map, photos);
  let shown = PAGE;
  const list = () => {
    byId("photos").replaceChildren(...photos.slice(0, shown).map((photo) => element(
      "tr", { onclick: () => photo.marker?.openPopup() }, ...COLUMNS.map(([, , cell]) => element("td", {}, cell(photo))),
    )));
    byId("more").hidden = shown >= photos.length;
  };
  const collator = new Intl.Collator(undefined, { numeric: true });
  for (const [key, title] of COLUMNS) {
    const header = element("th", {}, element("button", {}, title));
    header.onclick = () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      for (const other of byId("columns").children) other.ariaSort = "none";
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      photos.sort(({ [key]: a }, { [key]: b }) => {
        if (a === null || b === null) return (a === null) - (b === null);
        return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
      });
      list();
    };
    byId("columns").append(header);
  }
  byId("more").onclick = () => { shown += PAGE; list(); };
  const count = (status) => photos.filter((photo) => photo.status === status).length;
  byId("summary").textContent = `${photos.length} photos: ${count("ok")} located (green), ${count("ambiguous")} ambiguous `
    + `(amber), ${photos.filter((photo) => !photo.place).length} refused. Each name opens its evidence.`;
  list();
};
