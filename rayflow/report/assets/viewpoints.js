// A run's viewpoints, in square buckets so that those near a place are found at once.
"use strict";

const BUCKET = 256;

class Viewpoints {
  constructor(run) {
    this.ids = run.ids;
    for (const [name, packed] of Object.entries(run.numbers)) {
      const text = atob(packed), bytes = new Uint8Array(text.length);
      for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
      this[name] = new Float32Array(bytes.buffer);
    }
    this.buckets = new Map();
    for (let n = 0; n < this.ids.length; n++) {
      const key = `${Math.floor(this.row[n] / BUCKET)},${Math.floor(this.column[n] / BUCKET)}`;
      if (!this.buckets.has(key)) this.buckets.set(key, []);
      this.buckets.get(key).push(n);
    }
  }

  // Those in a square around a place, and a few beyond it.
  around(row, column, reach) {
    if ((2 * reach / BUCKET) ** 2 > this.buckets.size) return [...this.ids.keys()];
    const span = (middle) => [middle - reach, middle + reach].map((v) => Math.floor(v / BUCKET));
    const [[top, bottom], [left, right]] = [span(row), span(column)], found = [];
    for (let r = top; r <= bottom; r++) {
      for (let c = left; c <= right; c++) found.push(this.buckets.get(`${r},${c}`) ?? []);
    }
    return found.flat();
  }

  // The closest `count`, the nearest first.
  nearest(row, column, count) {
    for (let reach = BUCKET / 2; ; reach *= 4) {
      const near = this.around(row, column, reach);
      const measured = near.map((number) => {
        const south = this.row[number] - row, east = this.column[number] - column;
        return { number, distance: Math.hypot(south, east), bearing: Math.atan2(east, -south) * 180 / Math.PI };
      }).filter((one) => one.distance <= reach || near.length === this.ids.length);
      if (measured.length >= Math.min(count, this.ids.length)) {
        return measured.sort((a, b) => a.distance - b.distance).slice(0, count);
      }
    }
  }

  // Where one can walk: the nearest viewpoint in each direction.
  ways(number) {
    const others = this.nearest(this.row[number], this.column[number], 13).filter((one) => one.distance > 0.1);
    const reach = Math.max(2.2 * (others[0]?.distance ?? 0), 18 / METRES_PER_PIXEL), ways = [];
    for (const other of others) {
      if (other.distance <= reach && ways.every((way) => angleBetween(way.bearing, other.bearing) > 35)) {
        ways.push(other);
      }
    }
    return ways;
  }

  // Drawn tile by tile, since a hundred thousand markers would stall the page.
  layer(colourOf) {
    const points = this;
    const Dots = L.GridLayer.extend({
      createTile({ x, y, z }) {
        const tile = element("canvas", { width: 256, height: 256 }), scale = 2 ** z, side = 256 / scale;
        const context = tile.getContext("2d"), radius = Math.min(Math.max(4 * scale, 0.8), 5);
        for (const n of points.around((y + 0.5) * side, (x + 0.5) * side, side / 2 + radius / scale)) {
          const across = points.column[n] * scale - x * 256, down = points.row[n] * scale - y * 256;
          if (Math.max(Math.abs(across - 128), Math.abs(down - 128)) > 128 + radius) continue;
          context.fillStyle = colourOf(n);
          if (radius < 2) {
            context.fillRect(across - radius, down - radius, 2 * radius, 2 * radius);
          } else {
            context.beginPath();
            context.arc(across, down, radius, 0, 2 * Math.PI);
            context.fill();
          }
        }
        return tile;
      },
    });
    return new Dots({ minZoom: -99, zIndex: 3 });
  }
}

function angleBetween(a, b) {
  return Math.abs((((a - b) % 360) + 540) % 360 - 180);
}
