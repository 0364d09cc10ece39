// What both pages share. The map's units are the city's pixels, with rows growing southwards.
"use strict";

const rayflow = {};
const METRES_PER_PIXEL = 0.5;
const byId = (id) => document.getElementById(id);
const at = (row, column) => L.latLng(-row, column);

// Users' text is only ever added as text.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function makeMap(pyramid) {
  const crs = L.extend({}, L.CRS.Simple, {
    distance: (a, b) => L.CRS.Simple.distance(a, b) * METRES_PER_PIXEL,
  });
  const map = L.map("map", {
    crs, minZoom: -pyramid.levels - 1, maxZoom: 3, preferCanvas: true, keyboard: false,
    attributionControl: false,
  });
  L.control.scale({ imperial: false }).addTo(map);
  tileLayer(pyramid, "imagery.jpg").addTo(map);
  return map;
}

function tileLayer(pyramid, file, options = {}) {
  const present = new Set();
  for (const [row, column] of pyramid.cells) {
    for (let level = 0; level < pyramid.levels; level++) {
      present.add(`${level}_${row >> level}_${column >> level}`);
    }
  }
  const Tiles = L.TileLayer.extend({
    getTileUrl({ x, y, z }) {
      const name = `${-z}_${y}_${x}`;
      return present.has(name) ? `viewer/map/${name}_${file}` : L.Util.emptyImageUrl;
    },
  });
  return new Tiles("", {
    tileSize: pyramid.side, minZoom: -99, maxNativeZoom: 0, minNativeZoom: 1 - pyramid.levels,
    ...options,
  });
}
