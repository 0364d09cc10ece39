// A generation run: a panorama to look around in and walk from, beside its map.
"use strict";

const LAYERS = ["picture", "depth", "classes"];
const MEASURES = { sky_view_factor: ["sky view", 1], green_share: ["greenery", 0.3], building_share: ["building", 0.5] };
const KEPT_PICTURES = 64;
const TURN_DEG = 15;

// Loads a viewpoint's script on demand. It hands over its pictures as data URLs, which WebGL accepts.
class Pictures {
  constructor(inFolder) {
    this.inFolder = inFolder;
    this.promises = new Map();
    this.waiting = new Map();
    rayflow.loaded = (number, pictures) => this.waiting.get(number)?.(pictures);
  }

  get(number) {
    if (!this.promises.has(number)) {
      this.promises.set(number, new Promise((resolve, reject) => {
        const script = element("script", { src: `viewer/pictures/${Math.floor(number / this.inFolder)}/${number}.js` });
        this.waiting.set(number, resolve);
        script.onload = () => { this.waiting.delete(number); script.remove(); };
        script.onerror = () => { this.promises.delete(number); reject(); };
        document.head.append(script);
      }));
      if (this.promises.size > KEPT_PICTURES) this.promises.delete(this.promises.keys().next().value);
    }
    return this.promises.get(number);
  }
}

class Walk {
  constructor(run) {
    this.run = run;
    this.points = new Viewpoints(run);
    this.pictures = new Pictures(run.inFolder);
    this.ways = [];
    this.requests = 0;
    // Each panorama is drawn here with north in the middle, so the viewer's yaw is a bearing.
    this.canvas = element("canvas", { width: 2048, height: 1024 });
    this.viewer = pannellum.viewer("panorama", {
      panorama: this.canvas, dynamic: true, dynamicUpdate: true, autoLoad: true, hfov: 110, maxHfov: 130,
      disableKeyboardCtrl: true, showFullscreenCtrl: false, friction: 0.4, hotSpots: [],
    });
    this.makeMap();
    this.viewer.on("animatefinished", () => this.remember());
    for (const button of byId("layers").children) button.onclick = () => this.show(this.number, button.dataset.layer);
    addEventListener("keydown", (event) => this.onKey(event));
    addEventListener("hashchange", () => this.openLink());
    this.openLink();
    this.followView();
  }

  makeMap() {
    const { run, points } = this, colours = run.ramp.map((rgb) => `rgb(${rgb})`);
    this.map = makeMap(run.map);
    this.marker = L.marker(at(0, 0), {
      icon: L.divIcon({ className: "", html: element("div", { id: "cone" }), iconSize: [80, 80] }), interactive: false,
    });
    this.map.on("click", ({ latlng }) => this.show(points.nearest(-latlng.lat, latlng.lng, 1)[0].number));
    const dots = points.layer((n) => {
      const name = byId("measure").value;
      return name ? colours[Math.min(Math.round(255 * points[name][n] / MEASURES[name][1]), 255)] : "#fffc";
    }).addTo(this.map);
    byId("measure").onchange = ({ target: { value } }) => {
      dots.redraw();
      byId("measure-legend").replaceChildren(...(value ? this.ramp("0", `${MEASURES[value][1] * 100}%`) : []));
    };
    let overlay;
    byId("overlay").onchange = ({ target: { value } }) => {
      overlay?.remove();
      if (value) overlay = tileLayer(run.map, `${value}.png`, { opacity: 0.7, zIndex: 2 }).addTo(this.map);
      byId("overlay-legend").replaceChildren(...this.legend(value));
    };
  }

  ramp(low, high) {
    const stops = this.run.ramp.filter((_, n) => n % 51 === 0).map((rgb) => `rgb(${rgb})`);
    return [low, element("i", { className: "ramp", style: `background: linear-gradient(90deg, ${stops})` }), high];
  }

  legend(layer) {
    if (layer in this.run.scales) return this.ramp(...this.run.scales[layer].map((metres) => `${metres} m`));
    if (layer !== "classes") return [];
    return Object.entries(this.run.classes).map(([name, rgb]) =>
      element("span", {}, element("i", { style: `background: rgb(${rgb})` }), name));
  }

  openLink() {
    const link = new URLSearchParams(location.hash.slice(1)), { points } = this;
    let number = points.ids.indexOf(link.get("id"));
    if (number < 0) {
      const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
      number = points.nearest(mean(points.row), mean(points.column), 1)[0].number;
    }
    const given = (name, usual) => (Number.isFinite(parseFloat(link.get(name))) ? parseFloat(link.get(name)) : usual);
    const yaw = given("yaw", points.ways(number)[0]?.bearing ?? points.heading[number]);
    this.viewer.lookAt(given("pitch", 0), yaw, given("fov", 110), 0);
    this.map.setView(at(points.row[number], points.column[number]), 0, { animate: false });
    this.show(number, LAYERS.includes(link.get("layer")) ? link.get("layer") : "picture");
  }

  async show(number, layer = this.layer) {
    const request = ++this.requests, { points } = this, image = new Image();
    Object.assign(this, { number, layer });
    const ways = points.ways(number);
    this.ways = ways;
    let loaded;
    try {
      loaded = await this.pictures.get(number);
      image.src = loaded[layer];
      await image.decode();
    } catch {
      byId("facts").textContent = "· The next picture could not be loaded.";
      return;
    }
    if (request !== this.requests) return;
    const context = this.canvas.getContext("2d"), { width, height } = this.canvas;
    const shift = Math.round((((points.heading[number] / 360) % 1) + 1) % 1 * width);
    context.imageSmoothingEnabled = layer !== "classes";
    context.imageSmoothingQuality = "high";
    for (const left of [shift - width, shift]) context.drawImage(image, left, 0, width, height);
    this.viewer.setUpdate(true);
    requestAnimationFrame(() => this.viewer.setUpdate(false));

    for (const { id } of [...this.viewer.getConfig().hotSpots]) this.viewer.removeHotSpot(id);
    for (const way of ways) {
      this.viewer.addHotSpot({
        id: `to-${way.number}`, pitch: -17, yaw: way.bearing, cssClass: "step",
        clickHandlerFunc: () => this.show(way.number),
      });
      this.pictures.get(way.number).catch(() => {});
    }
    const place = at(points.row[number], points.column[number]);
    this.marker.setLatLng(place).addTo(this.map);
    this.map.panInside(place, { padding: [70, 70] });
    const measures = Object.entries(MEASURES).map(([name, [label]]) => `${label} ${Math.round(100 * points[name][number])}%`);
    byId("name").textContent = points.ids[number];
    byId("facts").textContent = [`${loaded.lat.toFixed(6)}, ${loaded.lon.toFixed(6)}`, ...measures].join(" · ");
    byId("legend").replaceChildren(...this.legend(layer));
    for (const button of byId("layers").children) button.ariaPressed = button.dataset.layer === layer;
    this.remember();
  }

  remember() {
    const { viewer } = this, [yaw, pitch, fov] = [viewer.getYaw(), viewer.getPitch(), viewer.getHfov()].map(Math.round);
    const hash = `#${new URLSearchParams({ id: this.points.ids[this.number], yaw, pitch, fov, layer: this.layer })}`;
    if (hash !== location.hash) history.replaceState(null, "", hash);
  }

  // The viewer has no event for a change of view.
  followView() {
    const fov = this.viewer.getHfov(), style = byId("cone")?.style;
    style?.setProperty("--from", `${this.viewer.getYaw() - fov / 2}deg`);
    style?.setProperty("--fov", `${fov}deg`);
    requestAnimationFrame(() => this.followView());
  }

  onKey(event) {
    if (event.target instanceof HTMLSelectElement || event.ctrlKey || event.metaKey || event.altKey) return;
    const key = { ArrowUp: "w", ArrowDown: "s", ArrowLeft: "a", ArrowRight: "d" }[event.key] ?? event.key;
    const yaw = this.viewer.getYaw();
    if (key === "a" || key === "d") {
      this.viewer.setYaw(yaw + (key === "d" ? TURN_DEG : -TURN_DEG), 120);
    } else if (key === "w" || key === "s") {
      const off = (way) => angleBetween(way.bearing, key === "w" ? yaw : yaw + 180);
      const [way] = this.ways.filter((one) => off(one) < 70).sort((a, b) => off(a) - off(b));
      if (way) this.show(way.number);
    } else {
      return;
    }
    event.preventDefault();
  }
}

rayflow.start = (run) => { rayflow.walk = new Walk(run); };
