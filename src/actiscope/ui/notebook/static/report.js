// src/jupyterlab.ts
var DISCONNECTED = "The kernel has been restarted or shut down. Run the cell again.";
function watchKernel(model) {
  const layout = model.get("layout");
  const kernel = () => layout?.widget_manager?.context && layout.widget_manager.kernel?.id;
  const first = kernel();
  return () => layout?.comm_live === false || Boolean(first) && kernel() !== first;
}

// src/preview.ts
var PATIENCE_MS = 3e3;
var StaticPreview = class {
  style = document.createElement("style");
  waitingSince = Number.POSITIVE_INFINITY;
  constructor(parent, name) {
    const own = `.${CSS.escape(name)}`;
    this.style.textContent = `${own}, .jp-OutputArea-child:has(> * > ${own}) { display: none; }`;
    if (name) parent.append(this.style);
  }
  tick(inSight, hasFrame) {
    if (inSight) this.waitingSince = Math.min(this.waitingSince, performance.now());
    const media = hasFrame || performance.now() < this.waitingSince + PATIENCE_MS ? "" : "not all";
    if (this.style.media !== media) this.style.media = media;
  }
};

// src/dom.ts
var SVG = "http://www.w3.org/2000/svg";
function add(parent, name, text = "") {
  return addElement(parent, "div", name, text);
}
function addShape(parent, tag, attributes) {
  const shape = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  parent.append(shape);
  return shape;
}
function addElement(parent, tag, name, text = "") {
  const child = document.createElement(tag);
  child.className = `actiscope-${name}`;
  child.textContent = text;
  parent.append(child);
  return child;
}
function write(element, text) {
  const node = element.firstChild;
  if (text && node && !node.nextSibling && node.nodeType === node.TEXT_NODE) {
    if (node.nodeValue !== text) node.nodeValue = text;
  } else if (element.textContent !== text) element.textContent = text;
}
function press(button, isOn) {
  if (button.ariaPressed !== String(isOn)) button.ariaPressed = String(isOn);
}
function addButton(parent, name, text, onClick) {
  const button = addElement(parent, "button", name, text);
  button.addEventListener("click", onClick);
  return button;
}
function download(blob, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 6e4);
}
function addText(parent, name, text, x, y) {
  const label = addShape(parent, "text", { class: `actiscope-${name}`, x: `${x}`, y: `${y}` });
  label.textContent = text;
  return label;
}
function addSearch(parent, hint) {
  const search = addElement(parent, "input", "typed");
  return Object.assign(search, { type: "search", placeholder: hint, ariaLabel: hint });
}
function addCheckbox(parent, text) {
  const label = addElement(parent, "label", "choice");
  const box2 = addElement(label, "input", "check");
  box2.type = "checkbox";
  label.append(text);
  return box2;
}

// src/format.ts
var COUNT = new Intl.NumberFormat("en-US");
function count(value) {
  return COUNT.format(value);
}
function numberText(value, digits = 4) {
  if (value === null) return "–";
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  if (Number.isInteger(value) && size < 1e6) return String(value);
  if (!Number.isFinite(rounded)) return value.toExponential(3);
  return size < 1e-3 || size >= 1e5 ? rounded.toExponential() : String(rounded);
}
function brief(value) {
  const size = Math.abs(value);
  if (size >= 100 && size < 1e4) return String(Math.round(value));
  const isPlain = size === 0 || size >= 0.01 && size < 100;
  return isPlain ? String(Number(value.toPrecision(2))) : value.toExponential(1).replace("+", "");
}
function percent(share2) {
  if (share2 > 0 && share2 < 1e-3) return "<0.1%";
  if (share2 < 1 && share2 > 0.999) return ">99.9%";
  return `${Number((100 * share2).toFixed(1))}%`;
}
function bytes(size) {
  const rounded = Number(size.toPrecision(3));
  const power = Math.min(Math.floor(Math.log10(Math.max(rounded, 1)) / 3), 4);
  return `${Number((rounded / 1e3 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}
function share(value) {
  if (value > 0 && value < 0.01) return "<1%";
  return `${Math.min(Math.round(100 * value), value < 1 ? 99 : 100)}%`;
}
function shapeText({ shape }) {
  return shape.join(" × ") || "scalar";
}
function briefShape({ shape }) {
  return shape.join("×") || "scalar";
}
function sizeOf({ shape }) {
  return shape.reduce((size, length) => size * length, 1);
}

// src/tree.ts
var ROW = 20;
var SPARE_ROWS = 4;
var LEVELS = ["over", "note", "warning"];
var Tree = class {
  constructor(parent, titles, select, moved = () => {
  }) {
    this.select = select;
    this.moved = moved;
    this.scroller = add(parent, "tree");
    Object.assign(this.scroller, { role: "tree", ariaLabel: "Layers", tabIndex: 0 });
    const head = add(this.scroller, "branch");
    head.classList.add("actiscope-head");
    this.titles = titles.map((title) => add(head, "cell", title));
    this.body = add(this.scroller, "branches");
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("keydown", (event) => this.press(event));
  }
  select;
  moved;
  /** The names of the rows that are in the DOM. */
  inSight = [];
  scroller;
  body;
  titles;
  branches = [];
  depths = [];
  listed = [];
  folded = /* @__PURE__ */ new Set();
  made = /* @__PURE__ */ new Map();
  levels = /* @__PURE__ */ new Map();
  /** For a folded branch, the most serious level inside it. */
  levelsWithin = /* @__PURE__ */ new Map();
  /** The branches to list flat, in this order, or null for the tree. */
  order = null;
  selected = null;
  search = "";
  onlyTrainable = false;
  /** Returns whether a branch has nothing of its own to show, so that a click folds it. */
  isOnlyAGroup(_name) {
    return false;
  }
  grow(branches) {
    this.branches = branches;
    this.depths = [];
    for (const [, parent] of branches) this.depths.push((this.depths[parent] ?? -1) + 1);
    this.order = null;
    this.showLevels(this.levels);
    this.relist();
  }
  /** Lists only these branches, flat and in this order or, with null, the whole tree again. */
  arrange(order) {
    if (String(order) === String(this.order)) return;
    this.order = order;
    this.relist();
  }
  filter(search, onlyTrainable) {
    [this.search, this.onlyTrainable] = [search.trim().toLowerCase(), onlyTrainable];
    this.scroller.scrollTop = 0;
    this.relist();
  }
  showLevels(levels) {
    this.levels = levels;
    this.levelsWithin.clear();
    for (const [at2, [name]] of levels.size ? this.branches.entries() : []) {
      const level = levels.get(name);
      for (let up = level ? at2 : -1; up >= 0; up = this.branches[up]?.[1] ?? -1) {
        const known = LEVELS.indexOf(this.levelsWithin.get(up) ?? "");
        if (level && LEVELS.indexOf(level) > known) this.levelsWithin.set(up, level);
      }
    }
    this.draw();
  }
  showSelected(name) {
    if (name === this.selected) return;
    this.selected = name;
    this.reveal();
  }
  /** Unfolds the branches around a row, and scrolls to it. */
  reveal(name = this.selected) {
    const position = this.branches.findIndex(([each]) => each === name);
    const before = this.folded.size;
    for (let up = this.branches[position]; up; up = this.branches[up[1]])
      if (up[0] !== name) this.folded.delete(up[0]);
    if (this.folded.size < before) this.relist();
    const top = ROW * this.listed.indexOf(position);
    const { scrollTop, clientHeight } = this.scroller;
    if (top >= 0 && (top < scrollTop || top > scrollTop + clientHeight - 2 * ROW))
      this.scroller.scrollTop = top - clientHeight / 2 + ROW;
    this.draw();
  }
  /** Lists the rows that match the filter, and their ancestors. A search ignores folding. */
  relist() {
    const { branches, search } = this;
    const kept = branches.map(
      ([name, , kind, isTrainable]) => (isTrainable || !this.onlyTrainable) && `${name} ${kind}`.toLowerCase().includes(search)
    );
    const flat = this.order?.filter((at2) => kept[at2]);
    for (let at2 = branches.length - 1; at2 >= 0; at2--) {
      const parent = branches[at2]?.[1] ?? -1;
      if (kept[at2] && parent >= 0) kept[parent] = true;
    }
    for (const [at2, [, parent]] of branches.entries()) {
      const above = branches[parent]?.[0];
      if (above !== void 0 && (!kept[parent] || !search && this.folded.has(above)))
        kept[at2] = false;
    }
    this.listed = flat ?? [...kept.keys()].filter((at2) => kept[at2]);
    this.body.style.height = `${ROW * this.listed.length}px`;
    this.body.replaceChildren();
    this.made.clear();
    this.draw();
  }
  draw() {
    const first = Math.max(Math.floor(this.scroller.scrollTop / ROW) - SPARE_ROWS, 0);
    const lines = Math.ceil(this.scroller.clientHeight / ROW) + 2 * SPARE_ROWS;
    const shown = this.listed.slice(first, first + lines);
    for (const [at2, { row }] of this.made) {
      if (shown.includes(at2)) continue;
      row.remove();
      this.made.delete(at2);
    }
    for (const [offset, at2] of shown.entries()) this.drawRow(at2, first + offset);
    const names = shown.map((at2) => this.branches[at2]?.[0] ?? "");
    const hasMoved = names.join("\n") !== this.inSight.join("\n");
    this.inSight = names;
    if (hasMoved) this.moved();
  }
  /** Reuses the row's element, since replacing it between a press and a release loses the click. */
  drawRow(at2, line) {
    const [name = ""] = this.branches[at2] ?? [];
    const made = this.made.get(at2) ?? { row: this.addRow(at2, line), state: "" };
    this.made.set(at2, made);
    const { row } = made;
    const isSelected = String(name === this.selected);
    if (row.ariaSelected !== isSelected) row.ariaSelected = isSelected;
    const isFolded = row.ariaExpanded === "false";
    const level = (isFolded ? this.levelsWithin.get(at2) : this.levels.get(name)) ?? "";
    if (row.dataset.level !== level) row.dataset.level = level;
    const state = this.stateOf(name);
    if (state === made.state) return;
    made.state = state;
    while (row.childElementCount > 1) row.lastElementChild?.remove();
    this.fill(row, name, at2);
  }
  addRow(at2, line) {
    const [name = "", parent = -1, kind = ""] = this.branches[at2] ?? [];
    const row = add(this.body, "branch");
    Object.assign(row, { role: "treeitem", title: kind ? `${name} (${kind})` : name });
    const depth = this.order ? 0 : this.depths[at2] ?? 0;
    row.ariaLevel = String(depth + 1);
    row.style.top = `${ROW * line}px`;
    row.dataset.tap = name;
    row.addEventListener("click", () => {
      if (row.ariaExpanded && this.isOnlyAGroup(name)) this.fold(name, !this.folded.has(name));
      else this.select(name, at2);
    });
    const label = add(row, "twig");
    label.style.paddingLeft = `${Math.min(6 * depth, 60)}px`;
    const fold = addElement(label, "span", "fold");
    if (!this.order && this.branches[at2 + 1]?.[1] === at2) {
      row.ariaExpanded = String(Boolean(this.search) || !this.folded.has(name));
      fold.addEventListener("click", (event) => {
        event.stopPropagation();
        this.fold(name, !this.folded.has(name));
      });
    }
    const prefix = `${this.branches[parent]?.[0]}.`;
    const own = !this.order && name.startsWith(prefix) ? name.slice(prefix.length) : name;
    addElement(addElement(label, "span", "own"), "bdi", "words", own);
    addElement(label, "span", "caption", kind);
    return row;
  }
  fold(name, isFolded) {
    if (isFolded) this.folded.add(name);
    else this.folded.delete(name);
    this.relist();
  }
  press(event) {
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const names = this.listed.map((at2) => this.branches[at2]?.[0] ?? "");
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const line = names.indexOf(this.selected ?? "") + (step ?? 0);
    const next = names[line];
    if (next === void 0) return;
    if (!step) {
      this.fold(next, event.key === "ArrowLeft");
      return;
    }
    this.showSelected(next);
    this.select(next, this.listed[line]);
  }
};
function addSmall(row, path, name) {
  const frame = { viewBox: "0 0 1 1", preserveAspectRatio: "none", class: `actiscope-${name}` };
  addShape(addShape(row, "svg", frame), "path", { d: path });
}
function bars(shares) {
  const most = Math.max(...shares);
  const steps = shares.map(
    (share2, at2) => `V${1 - Math.sqrt(share2 / most)}H${(at2 + 1) / shares.length}`
  );
  return shares.length ? `M0 1${steps.join("")}V1Z` : "";
}

// src/report/changes.ts
var GRAVE = ["added", "removed", "reshaped", "broken"];
var ChangeList = class extends Tree {
  constructor(sheet, changes, open) {
    const filters = add(sheet, "filters");
    const search = addSearch(filters, "Find a tensor");
    const largestFirst = addCheckbox(filters, "largest first");
    const most = changes.reduce((most2, [, , , change]) => Math.max(most2, change ?? 0), 0);
    const scale = most ? `‖after − before‖ / ‖before‖, from 0 to ${brief(most)}` : "";
    super(sheet, ["tensor", "change", scale], (_, at2) => open(this.sorted[at2]));
    this.changes = changes;
    this.most = most;
    sheet.dataset.sheet = "Changes";
    search.addEventListener("input", () => this.filter(search.value, false));
    largestFirst.checked = true;
    largestFirst.addEventListener("change", () => this.sort(largestFirst.checked));
    this.sort(true);
    const broken = changes.filter(([, state]) => state === "broken");
    this.showLevels(new Map(broken.map(([name]) => [name, "warning"])));
  }
  changes;
  most;
  sorted = [];
  mark(number) {
    this.showSelected(this.changes[number]?.[0] ?? null);
  }
  sort(bySize) {
    const sizes = this.changes.map(
      ([, state, , change]) => GRAVE.includes(state) ? Number.MAX_VALUE : change ?? Number(state === "changed") * Number.MIN_VALUE
    );
    this.sorted = [...sizes.keys()];
    if (bySize) this.sorted.sort((a, b) => (sizes[b] ?? 0) - (sizes[a] ?? 0));
    this.grow(this.sorted.map((at2) => [this.changes[at2][0], -1, "", true]));
  }
  stateOf() {
    return "fixed";
  }
  fill(row, _name, at2) {
    const [, state, text, change] = this.changes[this.sorted[at2]];
    add(row, "cell", text).dataset.state = state;
    if (change) add(add(row, "gauge"), "extent").style.width = `${100 * change / this.most}%`;
  }
};

// src/report/detail.ts
var STATISTICS = ["mean", "std", "min", "max", "abs-mean", "zeros", "L2 norm"];
function statisticOf(tensor, name) {
  return tensor.statistics[STATISTICS.indexOf(name)] ?? null;
}
function isBroken({ nan, inf }) {
  return Boolean(nan || inf);
}
function isFlagged({ flags }) {
  return Boolean(flags?.some(([, expectedOf]) => !expectedOf));
}
function showDetail(panel, tensor) {
  panel.replaceChildren();
  const account = add(panel, "remark");
  addElement(account, "b", "what", tensor.name);
  const facts = [shapeText(tensor), tensor.dtype, bytes(tensor.bytes), tensor.use];
  addElement(account, "span", "caption", ` ${facts.join(" · ")}`);
  const readings = add(account, "measures");
  const read = (label, text) => {
    const reading = add(readings, "reading");
    add(reading, "caption", label);
    add(reading, "fact", text).dataset.label = label;
  };
  for (const name of STATISTICS) {
    const value = statisticOf(tensor, name);
    if (value !== null) read(name, (name === "zeros" ? percent : numberText)(value));
  }
  if (tensor.nan) read("NaN", count(tensor.nan));
  if (tensor.inf) read("Inf", count(tensor.inf));
  const remarks = [
    tensor.tiedTo && `The same tensor as ${tensor.tiedTo}.`,
    tensor.note,
    isBroken(tensor) && "The statistics leave out NaN and Inf.",
    tensor.isSampled && "The histogram is estimated from a sample. The statistics cover every value."
  ];
  for (const [title, expectedOf] of tensor.flags ?? []) {
    const text = expectedOf ? `${title}, as is expected of ${expectedOf}.` : `${title}.`;
    add(account, "finding", text).dataset.level = expectedOf ? "note" : "warning";
  }
  for (const text of remarks) if (text) add(account, "advice", text);
  addHistogram(add(panel, "distribution"), tensor);
}
function addHistogram(parent, tensor) {
  const [low, high] = [statisticOf(tensor, "min"), statisticOf(tensor, "max")];
  if (low === null || high === null) return;
  if (low === high) {
    add(parent, "constant", `all ${numberText(low)}`);
    return;
  }
  addSmall(parent, bars(tensor.histogram), "bars");
  const ends = add(parent, "ends");
  for (const text of [brief(low), "√ count", brief(high)]) add(ends, "caption", text);
}

// src/graph/camera.ts
var SLOP = 4;
var [LEAST, MOST, READABLE] = [0.05, 4, 0.7];
var Camera = class {
  constructor(port, svg) {
    this.port = port;
    this.svg = svg;
    port.addEventListener("pointerdown", () => {
      this.hasDragged = false;
    });
    let moved = 0;
    port.addEventListener("pointermove", ({ buttons, movementX, movementY, pointerType }) => {
      moved = buttons === 1 && pointerType === "mouse" ? moved + Math.hypot(movementX, movementY) : 0;
      if (moved < SLOP) return;
      this.hasDragged = true;
      port.scrollBy(-movementX, -movementY);
    });
    port.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoomBy(2 ** (-Math.max(-60, Math.min(event.deltaY, 60)) / 200), event);
    });
  }
  port;
  svg;
  zoom = 1;
  size = { width: 1, height: 1 };
  /** Whether the last press became a drag, and so must not count as a click. */
  hasDragged = false;
  resize(size) {
    this.size = size;
    this.svg.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
    this.apply(this.zoom);
  }
  /**
   * Zooms to fit the whole drawing if `all`, and otherwise its width, as far as text stays legible.
   */
  fit(all) {
    const across = (this.port.clientWidth - 16) / this.size.width;
    const down = this.port.clientHeight / this.size.height;
    this.apply(Math.min(all ? Math.min(across, down) : Math.max(across, READABLE), 1));
  }
  zoomBy(factor, about) {
    const port = this.port.getBoundingClientRect();
    const x = about?.clientX ?? port.x + port.width / 2;
    const y = about?.clientY ?? port.y + port.height / 2;
    const before = this.svg.getBoundingClientRect();
    const at2 = { x: (x - before.x) / this.zoom, y: (y - before.y) / this.zoom };
    this.apply(this.zoom * factor);
    this.put(at2, { x, y });
  }
  /** Converts a point of the drawing to window coordinates. */
  locate({ x, y }) {
    const corner = this.svg.getBoundingClientRect();
    return { x: corner.x + x * this.zoom, y: corner.y + y * this.zoom };
  }
  /** Scrolls so that a point of the drawing is at the window coordinates `at`. */
  put(point, at2) {
    const now = this.locate(point);
    this.port.scrollBy(now.x - at2.x, now.y - at2.y);
  }
  bringIntoSight({ x, y, width, height }) {
    const port = this.port.getBoundingClientRect();
    const [from, to] = [this.locate({ x, y }), this.locate({ x: x + width, y: y + height })];
    const margin = port.height / 8;
    const isAcross = from.x > port.left && to.x < port.right;
    const isDown = from.y > port.top + margin && to.y < port.bottom - margin;
    this.port.scrollBy(
      isAcross ? 0 : (from.x + to.x - port.left - port.right) / 2,
      isDown ? 0 : from.y - port.top - port.height / 2
    );
  }
  apply(zoom) {
    this.zoom = Math.max(LEAST, Math.min(zoom, MOST));
    this.svg.setAttribute("width", `${this.size.width * this.zoom}`);
    this.svg.setAttribute("height", `${this.size.height * this.zoom}`);
  }
};

// node_modules/@dagrejs/dagre/dist/dagre.esm.js
var Ce = Object.defineProperty;
var Mn = (e, n, t) => n in e ? Ce(e, n, { enumerable: true, configurable: true, writable: true, value: t }) : e[n] = t;
var Rn = (e, n) => {
  for (var t in n) Ce(e, t, { get: n[t], enumerable: true });
};
var Te = (e, n, t) => Mn(e, typeof n != "symbol" ? n + "" : n, t);
var oe = {};
Rn(oe, { Graph: () => C, alg: () => z });
var In = Object.defineProperty;
var Re = (e, n) => {
  for (var t in n) In(e, t, { get: n[t], enumerable: true });
};
var K = class {
  constructor(e) {
    this._isDirected = true, this._isMultigraph = false, this._isCompound = false, this._nodes = /* @__PURE__ */ Object.create(null), this._in = /* @__PURE__ */ Object.create(null), this._preds = /* @__PURE__ */ Object.create(null), this._out = /* @__PURE__ */ Object.create(null), this._sucs = /* @__PURE__ */ Object.create(null), this._edgeObjs = /* @__PURE__ */ Object.create(null), this._edgeLabels = /* @__PURE__ */ Object.create(null), this._nodeCount = 0, this._edgeCount = 0, this._defaultNodeLabelFn = () => {
    }, this._defaultEdgeLabelFn = () => {
    }, e && (this._isDirected = "directed" in e ? e.directed : true, this._isMultigraph = "multigraph" in e ? e.multigraph : false, this._isCompound = "compound" in e ? e.compound : false), this._isCompound && (this._parent = /* @__PURE__ */ Object.create(null), this._children = /* @__PURE__ */ Object.create(null), this._children["\0"] = /* @__PURE__ */ Object.create(null));
  }
  isDirected() {
    return this._isDirected;
  }
  isMultigraph() {
    return this._isMultigraph;
  }
  isCompound() {
    return this._isCompound;
  }
  setGraph(e) {
    return this._label = e, this;
  }
  graph() {
    return this._label;
  }
  setDefaultNodeLabel(e) {
    return typeof e != "function" ? this._defaultNodeLabelFn = () => e : this._defaultNodeLabelFn = e, this;
  }
  nodeCount() {
    return this._nodeCount;
  }
  nodes() {
    return Object.keys(this._nodes);
  }
  sources() {
    return this.nodes().filter((e) => this.inEdges(e).length === 0);
  }
  sinks() {
    return this.nodes().filter((e) => this.outEdges(e).length === 0);
  }
  setNodes(e, n) {
    let t = arguments.length > 1;
    return e.forEach((r) => {
      t ? this.setNode(r, n) : this.setNode(r);
    }), this;
  }
  setNode(e, n) {
    return e in this._nodes ? (arguments.length > 1 && (this._nodes[e] = n), this) : (this._nodes[e] = arguments.length > 1 ? n : this._defaultNodeLabelFn(e), this._isCompound && (this._parent[e] = "\0", this._children[e] = /* @__PURE__ */ Object.create(null), this._children["\0"][e] = true), this._in[e] = /* @__PURE__ */ Object.create(null), this._preds[e] = /* @__PURE__ */ Object.create(null), this._out[e] = /* @__PURE__ */ Object.create(null), this._sucs[e] = /* @__PURE__ */ Object.create(null), ++this._nodeCount, this);
  }
  node(e) {
    return this._nodes[e];
  }
  hasNode(e) {
    return e in this._nodes;
  }
  removeNode(e) {
    if (e in this._nodes) {
      let n = (t) => this.removeEdge(this._edgeObjs[t]);
      delete this._nodes[e], this._isCompound && (this._removeFromParentsChildList(e), delete this._parent[e], this.children(e).forEach((t) => {
        this.setParent(t);
      }), delete this._children[e]), Object.keys(this._in[e]).forEach(n), delete this._in[e], delete this._preds[e], Object.keys(this._out[e]).forEach(n), delete this._out[e], delete this._sucs[e], --this._nodeCount;
    }
    return this;
  }
  setParent(e, n) {
    if (!this._isCompound) throw new Error("Cannot set parent in a non-compound graph");
    if (e += "", n === void 0) n = "\0";
    else {
      n += "";
      for (let t = n; t !== void 0; t = this.parent(t)) if (t === e) throw new Error("Setting " + n + " as parent of " + e + " would create a cycle");
      this.setNode(n);
    }
    return this.setNode(e), this._removeFromParentsChildList(e), this._parent[e] = n, this._children[n][e] = true, this;
  }
  parent(e) {
    if (this._isCompound) {
      let n = this._parent[e];
      if (n !== "\0") return n;
    }
  }
  children(e = "\0") {
    if (this._isCompound) {
      let n = this._children[e];
      if (n) return Object.keys(n);
    } else {
      if (e === "\0") return this.nodes();
      if (this.hasNode(e)) return [];
    }
    return [];
  }
  predecessors(e) {
    let n = this._preds[e];
    if (n) return Object.keys(n);
  }
  successors(e) {
    let n = this._sucs[e];
    if (n) return Object.keys(n);
  }
  neighbors(e) {
    let n = this.predecessors(e);
    if (n) {
      let t = new Set(n), r = this.successors(e);
      if (r) for (let o of r) t.add(o);
      return Array.from(t.values());
    }
  }
  isLeaf(e) {
    var n;
    let t;
    return this.isDirected() ? t = this.successors(e) : t = this.neighbors(e), ((n = t == null ? void 0 : t.length) != null ? n : 0) === 0;
  }
  filterNodes(e) {
    let n = new this.constructor({ directed: this._isDirected, multigraph: this._isMultigraph, compound: this._isCompound });
    n.setGraph(this.graph()), Object.entries(this._nodes).forEach(([o, i]) => {
      e(o) && n.setNode(o, i);
    }), Object.values(this._edgeObjs).forEach((o) => {
      n.hasNode(o.v) && n.hasNode(o.w) && n.setEdge(o, this.edge(o));
    });
    let t = /* @__PURE__ */ Object.create(null), r = (o) => {
      let i = this.parent(o);
      return i == null || n.hasNode(i) ? (t[o] = i, i) : i in t ? t[i] : r(i);
    };
    return this._isCompound && n.nodes().forEach((o) => n.setParent(o, r(o))), n;
  }
  setDefaultEdgeLabel(e) {
    return typeof e != "function" ? this._defaultEdgeLabelFn = () => e : this._defaultEdgeLabelFn = e, this;
  }
  edgeCount() {
    return this._edgeCount;
  }
  edges() {
    return Object.values(this._edgeObjs);
  }
  setPath(e, n) {
    if (e.length === 0) return this;
    let t = arguments.length > 1;
    return e.reduce((r, o) => (t ? this.setEdge(r, o, n) : this.setEdge(r, o), o)), this;
  }
  setEdge(e, n, t, r) {
    let o, i, s, a, d = false;
    typeof e == "object" && e !== null && "v" in e ? (o = e.v, i = e.w, s = e.name, arguments.length === 2 && (a = n, d = true)) : (o = e, i = n, s = r, arguments.length > 2 && (a = t, d = true)), o = "" + o, i = "" + i, s !== void 0 && (s = "" + s);
    let l = X(this._isDirected, o, i, s);
    if (l in this._edgeLabels) return d && (this._edgeLabels[l] = a), this;
    if (s !== void 0 && !this._isMultigraph) throw new Error("Cannot set a named edge when isMultigraph = false");
    this.setNode(o), this.setNode(i), this._edgeLabels[l] = d ? a : this._defaultEdgeLabelFn(o, i, s);
    let u = Pn(this._isDirected, o, i, s);
    return o = u.v, i = u.w, Object.freeze(u), this._edgeObjs[l] = u, Se(this._preds[i], o), Se(this._sucs[o], i), this._in[i][l] = u, this._out[o][l] = u, this._edgeCount++, this;
  }
  edge(e, n, t) {
    let r = arguments.length === 1 ? re(this._isDirected, e) : X(this._isDirected, e, n, t);
    return this._edgeLabels[r];
  }
  edgeAsObj(e, n, t) {
    let r = arguments.length === 1 ? this.edge(e) : this.edge(e, n, t);
    return typeof r != "object" || r === null ? { label: r } : r;
  }
  hasEdge(e, n, t) {
    return (arguments.length === 1 ? re(this._isDirected, e) : X(this._isDirected, e, n, t)) in this._edgeLabels;
  }
  removeEdge(e, n, t) {
    let r = arguments.length === 1 ? re(this._isDirected, e) : X(this._isDirected, e, n, t), o = this._edgeObjs[r];
    if (o) {
      let i = o.v, s = o.w;
      delete this._edgeLabels[r], delete this._edgeObjs[r], Me(this._preds[s], i), Me(this._sucs[i], s), delete this._in[s][r], delete this._out[i][r], this._edgeCount--;
    }
    return this;
  }
  inEdges(e, n) {
    return this.isDirected() ? this.filterEdges(this._in[e], e, n) : this.nodeEdges(e, n);
  }
  outEdges(e, n) {
    return this.isDirected() ? this.filterEdges(this._out[e], e, n) : this.nodeEdges(e, n);
  }
  nodeEdges(e, n) {
    if (e in this._nodes) return this.filterEdges(Object.assign(/* @__PURE__ */ Object.create(null), this._in[e], this._out[e]), e, n);
  }
  _removeFromParentsChildList(e) {
    delete this._children[this._parent[e]][e];
  }
  filterEdges(e, n, t) {
    if (!e) return;
    let r = Object.values(e);
    return t == null ? r : r.filter((o) => o.v === n && o.w === t || o.v === t && o.w === n);
  }
};
function Se(e, n) {
  e[n] ? e[n]++ : e[n] = 1;
}
function Me(e, n) {
  e[n] !== void 0 && !--e[n] && delete e[n];
}
function X(e, n, t, r) {
  let o = "" + n, i = "" + t;
  if (!e && o > i) {
    let s = o;
    o = i, i = s;
  }
  return o + "" + i + "" + (r === void 0 ? "\0" : r);
}
function Pn(e, n, t, r) {
  let o = "" + n, i = "" + t;
  if (!e && o > i) {
    let a = o;
    o = i, i = a;
  }
  let s = { v: o, w: i };
  return r != null && (s.name = r), s;
}
function re(e, n) {
  return X(e, n.v, n.w, n.name);
}
var Fn = {};
Re(Fn, { read: () => Yn, write: () => Dn });
function Dn(e) {
  let n = { options: { directed: e.isDirected(), multigraph: e.isMultigraph(), compound: e.isCompound() }, nodes: An(e), edges: Vn(e) }, t = e.graph();
  return t !== void 0 && (n.value = structuredClone(t)), n;
}
function An(e) {
  return e.nodes().map((n) => {
    let t = e.node(n), r = e.parent(n), o = { v: n };
    return t !== void 0 && (o.value = t), r !== void 0 && (o.parent = r), o;
  });
}
function Vn(e) {
  return e.edges().map((n) => {
    let t = e.edge(n), r = { v: n.v, w: n.w };
    return n.name !== void 0 && (r.name = n.name), t !== void 0 && (r.value = t), r;
  });
}
function Yn(e) {
  let n = new K(e.options);
  return e.value !== void 0 && n.setGraph(e.value), e.nodes.forEach((t) => {
    n.setNode(t.v, t.value), t.parent != null && n.setParent(t.v, t.parent);
  }), e.edges.forEach((t) => {
    n.setEdge({ v: t.v, w: t.w, name: t.name }, t.value);
  }), n;
}
var z = {};
Re(z, { CycleException: () => J, bellmanFord: () => Ie, components: () => Xn, dijkstra: () => U, dijkstraAll: () => qn, findCycles: () => Un, floydWarshall: () => Kn, isAcyclic: () => Zn, postorder: () => rt, preorder: () => ot, prim: () => it, shortestPaths: () => st, tarjan: () => Fe, topsort: () => Ae });
var Wn = () => 1;
function Ie(e, n, t, r) {
  return Bn(e, String(n), t || Wn, r || function(o) {
    var i;
    return (i = e.outEdges(o)) != null ? i : [];
  });
}
function Bn(e, n, t, r) {
  let o = /* @__PURE__ */ Object.create(null), i, s = 0, a = e.nodes(), d = function(c, f) {
    let h = c.v === f ? c.w : c.v, p = o[f], g = o[h];
    if (!p || !g) return;
    let y = t(c);
    p.distance + y < g.distance && (o[h] = { distance: p.distance + y, predecessor: f }, i = true);
  }, l = function() {
    a.forEach(function(c) {
      r(c).forEach(function(f) {
        d(f, c);
      });
    });
  };
  a.forEach(function(c) {
    let f = c === n ? 0 : Number.POSITIVE_INFINITY;
    o[c] = { distance: f, predecessor: "" };
  });
  let u = a.length;
  for (let c = 1; c < u && (i = false, s++, l(), !!i); c++) ;
  if (s === u - 1 && (i = false, l(), i)) throw new Error("The graph contains a negative weight cycle");
  return o;
}
function Xn(e) {
  let n = /* @__PURE__ */ new Set(), t = [], r;
  function o(i) {
    var s, a;
    n.has(i) || (n.add(i), r.push(i), (s = e.successors(i)) == null || s.forEach(o), (a = e.predecessors(i)) == null || a.forEach(o));
  }
  return e.nodes().forEach(function(i) {
    r = [], o(i), r.length && t.push(r);
  }), t;
}
var Pe = class {
  constructor() {
    this._arr = [], this._keyIndices = /* @__PURE__ */ new Map();
  }
  size() {
    return this._arr.length;
  }
  keys() {
    return this._arr.map((e) => e.key);
  }
  has(e) {
    return this._keyIndices.has(String(e));
  }
  priority(e) {
    let n = this._keyIndices.get(String(e));
    if (n !== void 0) return this._arr[n].priority;
  }
  min() {
    if (this.size() === 0) throw new Error("Queue underflow");
    return this._arr[0].key;
  }
  add(e, n) {
    let t = this._keyIndices, r = String(e);
    if (!t.has(r)) {
      let o = this._arr, i = o.length;
      return t.set(r, i), o.push({ key: r, priority: n }), this._decrease(i), true;
    }
    return false;
  }
  removeMin() {
    if (this.size() === 0) throw new Error("Queue underflow");
    this._swap(0, this._arr.length - 1);
    let e = this._arr.pop();
    return this._keyIndices.delete(e.key), this._heapify(0), e.key;
  }
  decrease(e, n) {
    let t = this._keyIndices.get(String(e));
    if (t === void 0) throw new Error(`Key not found: ${e}`);
    let r = this._arr[t].priority;
    if (n > r) throw new Error(`New priority is greater than current priority. Key: ${e} Old: ${r} New: ${n}`);
    this._arr[t].priority = n, this._decrease(t);
  }
  _heapify(e) {
    let n = this._arr, t = 2 * e, r = t + 1, o = e;
    t < n.length && (o = n[t].priority < n[o].priority ? t : o, r < n.length && (o = n[r].priority < n[o].priority ? r : o), o !== e && (this._swap(e, o), this._heapify(o)));
  }
  _decrease(e) {
    let n = this._arr, t = n[e].priority, r;
    for (; e !== 0 && (r = e >> 1, !(n[r].priority < t)); ) this._swap(e, r), e = r;
  }
  _swap(e, n) {
    let t = this._arr, r = this._keyIndices, o = t[e], i = t[n];
    t[e] = i, t[n] = o, r.set(i.key, e), r.set(o.key, n);
  }
};
var zn = () => 1;
function U(e, n, t, r) {
  let o = function(i) {
    var s;
    return (s = e.outEdges(i)) != null ? s : [];
  };
  return Hn(e, String(n), t || zn, r || o);
}
function Hn(e, n, t, r) {
  let o = /* @__PURE__ */ Object.create(null), i = new Pe(), s, a, d = function(l) {
    let u = l.v !== s ? l.v : l.w, c = o[u];
    if (!c) return;
    let f = t(l), h = a.distance + f;
    if (f < 0) throw new Error("dijkstra does not allow negative edge weights. Bad edge: " + l + " Weight: " + f);
    h < c.distance && (c.distance = h, c.predecessor = s, i.decrease(u, h));
  };
  for (e.nodes().forEach(function(l) {
    let u = l === n ? 0 : Number.POSITIVE_INFINITY;
    o[l] = { distance: u, predecessor: "" }, i.add(l, u);
  }); i.size() > 0; ) {
    s = i.removeMin();
    let l = o[s];
    if (!l || l.distance === Number.POSITIVE_INFINITY) break;
    a = l, r(s).forEach(d);
  }
  return o;
}
function qn(e, n, t) {
  return e.nodes().reduce(function(r, o) {
    return r[o] = U(e, o, n, t), r;
  }, /* @__PURE__ */ Object.create(null));
}
function Fe(e) {
  return De(e, (n, t) => {
    var r;
    (r = e.successors(t)) == null || r.forEach((o) => n(o));
  });
}
function $n(e) {
  return De(e, (n, t, r) => {
    var o;
    (o = e.nodeEdges(t)) == null || o.forEach((i) => {
      i !== r && n(i.v === t ? i.w : i.v, i);
    });
  });
}
function De(e, n) {
  let t = 0, r = [], o = /* @__PURE__ */ new Map(), i = [];
  function s(a, d) {
    let l = { onStack: true, lowlink: t, index: t++ };
    if (o.set(a, l), r.push(a), n((u, c) => {
      if (o.has(u)) {
        let f = o.get(u);
        f != null && f.onStack && (l.lowlink = Math.min(l.lowlink, f.index));
      } else {
        s(u, c);
        let f = o.get(u);
        f && (l.lowlink = Math.min(l.lowlink, f.lowlink));
      }
    }, a, d), l.lowlink === l.index) {
      let u = [], c;
      do {
        c = r.pop();
        let f = o.get(c);
        f && (f.onStack = false), u.push(c);
      } while (a !== c);
      i.push(u);
    }
  }
  return e.nodes().forEach(function(a) {
    o.has(a) || s(a);
  }), i;
}
function Un(e) {
  let n;
  return e.isDirected() ? n = Fe(e) : n = $n(e), n.filter(function(t) {
    var r;
    let o = t[0];
    return o ? t.length > 1 || t.length === 1 && ((r = e.outEdges(o, o)) != null ? r : []).length > 0 : false;
  });
}
var Jn = () => 1;
function Kn(e, n, t) {
  return Qn(e, n || Jn, t || function(r) {
    var o;
    return (o = e.outEdges(r)) != null ? o : [];
  });
}
function Qn(e, n, t) {
  let r = /* @__PURE__ */ Object.create(null), o = e.nodes();
  return o.forEach(function(i) {
    let s = /* @__PURE__ */ Object.create(null);
    r[i] = s, s[i] = { distance: 0, predecessor: "" }, o.forEach(function(a) {
      i !== a && (s[a] = { distance: Number.POSITIVE_INFINITY, predecessor: "" });
    }), t(i).forEach(function(a) {
      let d = a.v === i ? a.w : a.v, l = n(a), u = s[d];
      (!u || l < u.distance) && (s[d] = { distance: l, predecessor: i });
    });
  }), o.forEach(function(i) {
    let s = r[i];
    s && o.forEach(function(a) {
      let d = r[a];
      d && o.forEach(function(l) {
        let u = d[i], c = s[l], f = d[l];
        if (u && c && f) {
          let h = u.distance + c.distance;
          h < f.distance && (f.distance = h, f.predecessor = c.predecessor);
        }
      });
    });
  }), r;
}
var J = class extends Error {
  constructor(e) {
    super(e), this.name = "CycleException";
  }
};
function Ae(e) {
  let n = /* @__PURE__ */ new Set(), t = /* @__PURE__ */ new Set(), r = [];
  function o(i) {
    var s;
    if (t.has(i)) throw new J();
    n.has(i) || (t.add(i), n.add(i), (s = e.predecessors(i)) == null || s.forEach(o), t.delete(i), r.push(i));
  }
  if (e.sinks().forEach(o), n.size !== e.nodeCount()) throw new J();
  return r;
}
function Zn(e) {
  if (e.isDirected()) {
    try {
      Ae(e);
    } catch (n) {
      if (n instanceof J) return false;
      throw n;
    }
    return true;
  }
  return et(e);
}
function et(e) {
  let n = /* @__PURE__ */ new Set();
  function t(r, o) {
    var i;
    n.add(r);
    for (let s of (i = e.nodeEdges(r)) != null ? i : []) {
      if (s === o) continue;
      let a = s.v === r ? s.w : s.v;
      if (n.has(a) || t(a, s)) return true;
    }
    return false;
  }
  for (let r of e.nodes()) if (!n.has(r) && t(r)) return false;
  return true;
}
function nt(e, n, t, r, o) {
  Array.isArray(n) || (n = [n]);
  let i = ((a) => {
    var d;
    return (d = e.isDirected() ? e.successors(a) : e.neighbors(a)) != null ? d : [];
  }), s = /* @__PURE__ */ new Set();
  return n.forEach(function(a) {
    if (!e.hasNode(a)) throw new Error("Graph does not have node: " + a);
    o = tt(a, t === "post", s, i, r, o);
  }), o;
}
function tt(e, n, t, r, o, i) {
  if (t.has(e)) return i;
  let s = [], a = (d) => {
    t.add(d), n || (i = o(i, d)), s.push({ node: d, neighbors: r(d), next: 0 });
  };
  for (a(e); s.length > 0; ) {
    let d = s[s.length - 1];
    if (d.next < d.neighbors.length) {
      let l = d.neighbors[d.next++];
      t.has(l) || a(l);
    } else s.pop(), n && (i = o(i, d.node));
  }
  return i;
}
function Ve(e, n, t) {
  return nt(e, n, t, function(r, o) {
    return r.push(o), r;
  }, []);
}
function rt(e, n) {
  return Ve(e, n, "post");
}
function ot(e, n) {
  return Ve(e, n, "pre");
}
function it(e, n) {
  var t;
  let r = new K({ directed: false }), o = /* @__PURE__ */ new Map(), i = new Pe(), s;
  function a(u) {
    let c = u.v === s ? u.w : u.v, f = i.priority(c);
    if (f !== void 0) {
      let h = n(u);
      h < f && (o.set(c, s), i.decrease(c, h));
    }
  }
  if (e.nodeCount() === 0) return r;
  e.nodes().forEach(function(u) {
    i.add(u, Number.POSITIVE_INFINITY), r.setNode(u);
  });
  let d = e.nodes()[0];
  d !== void 0 && i.decrease(d, 0);
  let l = false;
  for (; i.size() > 0; ) {
    if (s = i.removeMin(), o.has(s)) r.setEdge(s, o.get(s));
    else {
      if (l) throw new Error("Input graph is not connected: " + e);
      l = true;
    }
    (t = e.nodeEdges(s)) == null || t.forEach(a);
  }
  return r;
}
function st(e, n, t, r) {
  return at(e, n, t, r != null ? r : ((o) => {
    var i;
    return (i = e.outEdges(o)) != null ? i : [];
  }));
}
function at(e, n, t, r) {
  if (t === void 0) return U(e, n, t, r);
  let o = false, i = e.nodes();
  for (let s = 0; s < i.length; s++) {
    let a = i[s];
    if (a === void 0) continue;
    let d = r(a);
    for (let l = 0; l < d.length; l++) {
      let u = d[l];
      u && t(u) < 0 && (o = true);
    }
    if (o) return Ie(e, n, t, r);
  }
  return U(e, n, t, r);
}
var C = K;
function I(e, n, t, r) {
  let o = r;
  for (; e.hasNode(o); ) o = q(r);
  return t.dummy = n, e.setNode(o, t), o;
}
function Ye(e) {
  let n = new C().setGraph(e.graph());
  return e.nodes().forEach((t) => n.setNode(t, e.node(t))), e.edges().forEach((t) => {
    let r = n.edge(t.v, t.w) || { weight: 0, minlen: 1 }, o = e.edge(t);
    n.setEdge(t.v, t.w, { weight: r.weight + o.weight, minlen: Math.max(r.minlen, o.minlen) });
  }), n;
}
function Q(e) {
  let n = new C({ multigraph: e.isMultigraph() }).setGraph(e.graph());
  return e.nodes().forEach((t) => {
    e.children(t).length || n.setNode(t, e.node(t));
  }), e.edges().forEach((t) => {
    n.setEdge(t, e.edge(t));
  }), n;
}
function ie(e, n) {
  let t = e.x, r = e.y, o = n.x - t, i = n.y - r, s = e.width / 2, a = e.height / 2;
  if (!o && !i) throw new Error("Not possible to find intersection inside of the rectangle");
  let d, l;
  return o === 0 || Math.abs(i) * s > Math.abs(o) * a ? (i < 0 && (a = -a), d = a * o / i, l = a) : (o < 0 && (s = -s), d = s, l = s * i / o), { x: t + d, y: r + l };
}
function P(e) {
  let n = D(ae(e) + 1).map(() => []);
  return e.nodes().forEach((t) => {
    let r = e.node(t), o = r.rank;
    o !== void 0 && (n[o] || (n[o] = []), n[o][r.order] = t);
  }), n;
}
function We(e) {
  let n = e.nodes().map((r) => {
    let o = e.node(r).rank;
    return o === void 0 ? Number.MAX_VALUE : o;
  }), t = R(Math.min, n);
  e.nodes().forEach((r) => {
    let o = e.node(r);
    Object.hasOwn(o, "rank") && (o.rank -= t);
  });
}
function Be(e) {
  let n = e.nodes().map((s) => e.node(s).rank).filter((s) => s !== void 0), t = R(Math.min, n), r = [];
  e.nodes().forEach((s) => {
    let a = e.node(s).rank - t;
    r[a] || (r[a] = []), r[a].push(s);
  });
  let o = 0, i = e.graph().nodeRankFactor;
  Array.from(r).forEach((s, a) => {
    s === void 0 && a % i !== 0 ? --o : s !== void 0 && o && s.forEach((d) => e.node(d).rank += o);
  });
}
function se(e, n, t, r) {
  let o = { width: 0, height: 0 };
  return arguments.length >= 4 && (o.rank = t, o.order = r), I(e, "border", o, n);
}
function dt(e, n = Xe) {
  let t = [];
  for (let r = 0; r < e.length; r += n) {
    let o = e.slice(r, r + n);
    t.push(o);
  }
  return t;
}
var Xe = 65535;
function R(e, n) {
  if (n.length > Xe) {
    let t = dt(n);
    return e(...t.map((r) => e(...r)));
  } else return e(...n);
}
function ae(e) {
  let t = e.nodes().map((r) => {
    let o = e.node(r).rank;
    return o === void 0 ? Number.MIN_VALUE : o;
  });
  return R(Math.max, t);
}
function ze(e, n) {
  let t = { lhs: [], rhs: [] };
  return e.forEach((r) => {
    n(r) ? t.lhs.push(r) : t.rhs.push(r);
  }), t;
}
function de(e, n) {
  let t = Date.now();
  try {
    return n();
  } finally {
    console.log(e + " time: " + (Date.now() - t) + "ms");
  }
}
function H(e, n) {
  return n();
}
var lt = 0;
function q(e) {
  let n = ++lt;
  return e + ("" + n);
}
function D(e, n, t = 1) {
  n == null && (n = e, e = 0);
  let r = (i) => i < n;
  t < 0 && (r = (i) => n < i);
  let o = [];
  for (let i = e; r(i); i += t) o.push(i);
  return o;
}
function W(e, n) {
  let t = {};
  for (let r of n) e[r] !== void 0 && (t[r] = e[r]);
  return t;
}
function B(e, n) {
  let t;
  return typeof n == "string" ? t = (r) => r[n] : t = n, Object.entries(e).reduce((r, [o, i]) => (r[o] = t(i, o), r), /* @__PURE__ */ Object.create(null));
}
var V = "\0";
function Z(e, n, t) {
  var l, u, c, f, h, p;
  if (!(e && n && t && n.dummy === "edge" && t.dummy === "edge" && n.edgeObj && t.edgeObj && Object.hasOwn(e, n.edgeObj.v) && e[n.edgeObj.v] && Object.hasOwn(e, t.edgeObj.v) && e[t.edgeObj.v] && Object.hasOwn(e, n.edgeObj.w) && e[n.edgeObj.w] && Object.hasOwn(e, t.edgeObj.w) && e[t.edgeObj.w])) return 0;
  let r = true;
  n.edgeObj.w === t.edgeObj.w && (r = false);
  let o = r ? ((u = (l = e[n.edgeObj.v]) == null ? void 0 : l.rank) != null ? u : NaN) + 1 : ((f = (c = e[n.edgeObj.w]) == null ? void 0 : c.rank) != null ? f : NaN) - 1, i = Object.entries(e).find((g) => {
    var y, L;
    return ((y = g[1].edgeObj) == null ? void 0 : y.v) === n.edgeObj.v && ((L = g[1].edgeObj) == null ? void 0 : L.w) === n.edgeObj.w && g[1].rank === o;
  }), s = Object.entries(e).find((g) => {
    var y, L;
    return ((y = g[1].edgeObj) == null ? void 0 : y.v) === t.edgeObj.v && ((L = g[1].edgeObj) == null ? void 0 : L.w) === t.edgeObj.w && g[1].rank === o;
  });
  if (!i || !s) return 0;
  let a = (h = i[1].order) != null ? h : NaN, d = (p = s[1].order) != null ? p : NaN;
  return isNaN(a - d) ? 0 : a - d;
}
var le = "3.1.5";
var ue = class {
  constructor() {
    Te(this, "_sentinel");
    let n = {};
    n._next = n._prev = n, this._sentinel = n;
  }
  dequeue() {
    let n = this._sentinel, t = n._prev;
    if (t !== n) return He(t), t;
  }
  enqueue(n) {
    let t = this._sentinel;
    n._prev && n._next && He(n), n._next = t._next, t._next._prev = n, t._next = n, n._prev = t;
  }
  toString() {
    let n = [], t = this._sentinel, r = t._prev;
    for (; r !== t; ) n.push(JSON.stringify(r, ut)), r = r._prev;
    return "[" + n.join(", ") + "]";
  }
};
function He(e) {
  e._prev._next = e._next, e._next._prev = e._prev, delete e._next, delete e._prev;
}
function ut(e, n) {
  if (e !== "_next" && e !== "_prev") return n;
}
var qe = ue;
var ct = () => 1;
function he(e, n) {
  if (e.nodeCount() <= 1) return [];
  let t = ht(e, n || ct);
  return ft(t.graph, t.buckets, t.zeroIdx).flatMap((o) => e.outEdges(o.v, o.w) || []);
}
function ft(e, n, t) {
  var a;
  let r = [], o = n[n.length - 1], i = n[0], s;
  for (; e.nodeCount(); ) {
    for (; s = i.dequeue(); ) ce(e, n, t, s);
    for (; s = o.dequeue(); ) ce(e, n, t, s);
    if (e.nodeCount()) {
      for (let d = n.length - 2; d > 0; --d) if (s = (a = n[d]) == null ? void 0 : a.dequeue(), s) {
        r = r.concat(ce(e, n, t, s, true) || []);
        break;
      }
    }
  }
  return r;
}
function ce(e, n, t, r, o) {
  let i = [], s = o ? i : void 0;
  return (e.inEdges(r.v) || []).forEach((a) => {
    let d = e.edge(a), l = e.node(a.v);
    o && i.push({ v: a.v, w: a.w }), l.out -= d, fe(n, t, l);
  }), (e.outEdges(r.v) || []).forEach((a) => {
    let d = e.edge(a), l = a.w, u = e.node(l);
    u.in -= d, fe(n, t, u);
  }), e.removeNode(r.v), s;
}
function ht(e, n) {
  let t = new C(), r = 0, o = 0;
  e.nodes().forEach((a) => {
    t.setNode(a, { v: a, in: 0, out: 0 });
  }), e.edges().forEach((a) => {
    let d = t.edge(a.v, a.w) || 0, l = n(a), u = d + l;
    t.setEdge(a.v, a.w, u);
    let c = t.node(a.v), f = t.node(a.w);
    o = Math.max(o, c.out += l), r = Math.max(r, f.in += l);
  });
  let i = bt(o + r + 3).map(() => new qe()), s = r + 1;
  return t.nodes().forEach((a) => {
    fe(i, s, t.node(a));
  }), { graph: t, buckets: i, zeroIdx: s };
}
function fe(e, n, t) {
  var r, o, i;
  t.out ? t.in ? (i = e[t.out - t.in + n]) == null || i.enqueue(t) : (o = e[e.length - 1]) == null || o.enqueue(t) : (r = e[0]) == null || r.enqueue(t);
}
function bt(e) {
  let n = [];
  for (let t = 0; t < e; t++) n.push(t);
  return n;
}
function $e(e, n) {
  (e.graph().acyclicer === "greedy" ? he(e, r(e)) : gt(e, n != null ? n : null)).forEach((o) => {
    let i = e.edge(o);
    e.removeEdge(o), i.forwardName = o.name, i.reversed = true, e.setEdge(o.w, o.v, i, q("rev"));
  });
  function r(o) {
    return (i) => o.edge(i).weight;
  }
}
function gt(e, n) {
  let t = [], r = /* @__PURE__ */ new Set(), o = /* @__PURE__ */ new Set();
  function i(d) {
    o.has(d) || (o.add(d), r.add(d), e.outEdges(d).forEach((l) => {
      r.has(l.w) ? t.push(l) : i(l.w);
    }), r.delete(d));
  }
  function s(d) {
    var l;
    o.has(d) || (o.add(d), r.add(d), (l = e.outEdges(d)) == null || l.forEach((u) => {
      var c, f;
      r.has(u.w) || ((c = n.node(d)) == null ? void 0 : c.rank) > ((f = n.node(u.w)) == null ? void 0 : f.rank) && pt(e, u.w, u) ? t.push(u) : s(u.w);
    }), r.delete(d));
  }
  let a = i;
  return n && typeof n.node == "function" && (a = s), e.sources().forEach(a), e.nodes().forEach(a), t;
}
function Ue(e) {
  e.edges().forEach((n) => {
    let t = e.edge(n);
    if (t.reversed) {
      e.removeEdge(n);
      let r = t.forwardName;
      delete t.reversed, delete t.forwardName, e.setEdge(n.w, n.v, t, r);
    }
  });
}
function pt(e, n, t) {
  let r = /* @__PURE__ */ new Set();
  function o(i) {
    var s;
    if (e.sources().includes(i)) return true;
    r.add(i);
    for (let a of (s = e.inEdges(i)) != null ? s : []) if (!(a.v === t.v && a.w === t.w) && !r.has(a.v) && o(a.v)) return true;
    return false;
  }
  return o(n);
}
function Je(e) {
  e.graph().dummyChains = [], e.edges().forEach((n) => Et(e, n));
}
function Et(e, n) {
  let t = n.v, r = e.node(t).rank, o = n.w, i = e.node(o).rank, s = n.name, a = e.edge(n), d = a.labelRank;
  if (i === r + 1) return;
  e.removeEdge(n);
  let l, u, c;
  for (c = 0, ++r; r < i; ++c, ++r) a.points = [], u = { width: 0, height: 0, edgeLabel: a, edgeObj: n, rank: r }, l = I(e, "edge", u, "_d"), r === d && (u.width = a.width, u.height = a.height, u.dummy = "edge-label", u.labelpos = a.labelpos), e.setEdge(t, l, { weight: a.weight }, s), c === 0 && e.graph().dummyChains.push(l), t = l;
  e.setEdge(t, o, { weight: a.weight }, s);
}
function Ke(e) {
  e.graph().dummyChains.forEach((n) => {
    let t = e.node(n), r = t.edgeLabel, o;
    for (e.setEdge(t.edgeObj, r); t.dummy; ) o = e.successors(n)[0], e.removeNode(n), r.points.push({ x: t.x, y: t.y }), t.dummy === "edge-label" && (r.x = t.x, r.y = t.y, r.width = t.width, r.height = t.height), n = o, t = e.node(n);
  });
}
function $(e) {
  let n = /* @__PURE__ */ new Set();
  function t(r) {
    let o = e.node(r);
    if (n.has(r)) return o.rank;
    n.add(r);
    let i = e.outEdges(r), s = i ? i.map((d) => d == null ? Number.POSITIVE_INFINITY : t(d.w) - e.edge(d).minlen) : [], a = R(Math.min, s);
    return a === Number.POSITIVE_INFINITY && (a = 0), o.rank = a;
  }
  e.sources().forEach(t);
}
function A(e, n) {
  return e.node(n.w).rank - e.node(n.v).rank - e.edge(n).minlen;
}
var ee = yt;
function yt(e) {
  let n = new C({ directed: false }), t = e.nodes();
  if (t.length === 0) throw new Error("Graph must have at least one node");
  let r = t[0], o = e.nodeCount();
  n.setNode(r, {});
  let i, s;
  for (; wt(n, e) < o && (i = Nt(n, e), !!i); ) s = n.hasNode(i.v) ? A(e, i) : -A(e, i), Gt(n, e, s);
  return n;
}
function wt(e, n) {
  function t(r) {
    let o = n.nodeEdges(r);
    o && o.forEach((i) => {
      let s = i.v, a = r === s ? i.w : s;
      !e.hasNode(a) && !A(n, i) && (e.setNode(a, {}), e.setEdge(r, a, {}), t(a));
    });
  }
  return e.nodes().forEach(t), e.nodeCount();
}
function Nt(e, n) {
  return n.edges().reduce((r, o) => {
    let i = Number.POSITIVE_INFINITY;
    return e.hasNode(o.v) !== e.hasNode(o.w) && (i = A(n, o)), i < r[0] ? [i, o] : r;
  }, [Number.POSITIVE_INFINITY, null])[1];
}
function Gt(e, n, t) {
  e.nodes().forEach((r) => n.node(r).rank += t);
}
var { preorder: vt, postorder: kt } = z;
var Ze = Y;
Y.initLowLimValues = ge;
Y.initCutValues = be;
Y.calcCutValue = en;
Y.leaveEdge = tn;
Y.enterEdge = rn;
Y.exchangeEdges = on;
function Y(e) {
  e = Ye(e), $(e);
  let n = ee(e);
  ge(n), be(n, e);
  let t, r;
  for (; t = tn(n); ) r = rn(n, e, t), on(n, e, t, r);
}
function be(e, n) {
  let t = kt(e, e.nodes());
  t = t.slice(0, t.length - 1), t.forEach((r) => xt(e, n, r));
}
function xt(e, n, t) {
  let o = e.node(t).parent, i = e.edge(t, o);
  i.cutvalue = en(e, n, t);
}
function en(e, n, t) {
  let o = e.node(t).parent, i = true, s = n.edge(t, o), a;
  s || (i = false, s = n.edge(o, t)), a = s.weight;
  let d = n.inEdges(t) || [], l = n.outEdges(t) || [], u = d.length, c = u + l.length;
  for (let f = 0; f < c; f++) {
    let h = f < u ? d[f] : l[f - u], p = h.v === t;
    if (f >= u && h.w === t) continue;
    let g = p ? h.w : h.v;
    if (g !== o) {
      let y = p === i, L = n.edge(h).weight;
      a += y ? L : -L;
      let b = e.edge(t, g);
      if (b) {
        let E = b.cutvalue;
        a += y ? -E : E;
      }
    }
  }
  return a;
}
function ge(e, n) {
  arguments.length < 2 && (n = e.nodes()[0]), nn(e, /* @__PURE__ */ new Set(), 1, n);
}
function nn(e, n, t, r, o) {
  let i = t, s = e.node(r);
  n.add(r);
  let a = e.neighbors(r);
  return a && a.forEach((d) => {
    n.has(d) || (t = nn(e, n, t, d, r));
  }), s.low = i, s.lim = t++, o ? s.parent = o : delete s.parent, t;
}
function tn(e) {
  return e.edges().find((n) => e.edge(n).cutvalue < 0);
}
function rn(e, n, t) {
  let r = t.v, o = t.w;
  n.hasEdge(r, o) || (r = t.w, o = t.v);
  let i = e.node(r), s = e.node(o), a = i, d = false;
  return i.lim > s.lim && (a = s, d = true), n.edges().filter((u) => d === Qe(e, e.node(u.v), a) && d !== Qe(e, e.node(u.w), a)).reduce((u, c) => A(n, c) < A(n, u) ? c : u);
}
function on(e, n, t, r) {
  let o = t.v, i = t.w;
  e.removeEdge(o, i), e.setEdge(r.v, r.w, {}), ge(e), be(e, n), Ot(e, n);
}
function Ot(e, n) {
  let t = e.nodes().find((o) => !e.node(o).parent);
  if (!t) return;
  let r = vt(e, [t]);
  r = r.slice(1), r.forEach((o) => {
    let s = e.node(o).parent, a = n.edge(o, s), d = false;
    a || (a = n.edge(s, o), d = true), n.node(o).rank = n.node(s).rank + (d ? a.minlen : -a.minlen);
  });
}
function Qe(e, n, t) {
  return t.low <= n.lim && n.lim <= t.lim;
}
var an = _t;
function _t(e) {
  let n = e.graph().ranker;
  if (typeof n == "function") return n(e);
  switch (n) {
    case "network-simplex":
      sn(e);
      break;
    case "tight-tree":
      Ct(e);
      break;
    case "longest-path":
      jt(e);
      break;
    case "none":
      break;
    default:
      sn(e);
  }
}
var jt = $;
function Ct(e) {
  $(e), ee(e);
}
function sn(e) {
  Ze(e);
}
var dn = Tt;
function Tt(e) {
  let n = Mt(e), t = e.graph();
  if (!Array.isArray(t.dummyChains)) return;
  t.dummyChains.forEach((o) => {
    let i = e.node(o), s = i.edgeObj, a = St(e, n, s.v, s.w), d = a.path, l = a.lca, u = 0, c = d[u], f = true;
    for (; o !== s.w; ) {
      if (i = e.node(o), f) {
        for (; (c = d[u]) !== l && e.node(c).maxRank < i.rank; ) u++;
        c === l && (f = false);
      }
      if (!f) {
        for (; u < d.length - 1 && e.node(d[u + 1]).minRank <= i.rank; ) u++;
        c = d[u];
      }
      c !== void 0 && e.setParent(o, c), o = e.successors(o)[0];
    }
  });
}
function St(e, n, t, r) {
  let o = [], i = [], s = Math.min(n.get(t).low, n.get(r).low), a = Math.max(n.get(t).lim, n.get(r).lim), d;
  d = t;
  do
    d = e.parent(d), o.push(d);
  while (d && (n.get(d).low > s || a > n.get(d).lim));
  let l = d, u = r;
  for (; (u = e.parent(u)) !== l; ) i.push(u);
  return { path: o.concat(i.reverse()), lca: l };
}
function Mt(e) {
  let n = /* @__PURE__ */ new Map(), t = 0;
  function r(o) {
    let i = t;
    e.children(o).forEach(r), n.set(o, { low: i, lim: t++ });
  }
  return e.children(V).forEach(r), n;
}
function ln(e) {
  let n = I(e, "root", {}, "_root"), t = Rt(e), r = Array.from(t.values()), o = R(Math.max, r) - 1, i = 2 * o + 1;
  e.graph().nestingRoot = n, e.edges().forEach((a) => e.edge(a).minlen *= i);
  let s = It(e) + 1;
  e.children(V).forEach((a) => {
    un(e, n, i, s, o, t, a);
  }), e.graph().nodeRankFactor = i;
}
function un(e, n, t, r, o, i, s) {
  var c;
  let a = e.children(s);
  if (!a.length) {
    s !== n && e.setEdge(n, s, { weight: 0, minlen: t });
    return;
  }
  let d = se(e, "_bt"), l = se(e, "_bb"), u = e.node(s);
  e.setParent(d, s), u.borderTop = d, e.setParent(l, s), u.borderBottom = l, a.forEach((f) => {
    var b;
    un(e, n, t, r, o, i, f);
    let h = e.node(f), p = h.borderTop ? h.borderTop : f, g = h.borderBottom ? h.borderBottom : f, y = h.borderTop ? r : 2 * r, L = p !== g ? 1 : o - ((b = i.get(s)) != null ? b : 0) + 1;
    e.setEdge(d, p, { weight: y, minlen: L, nestingEdge: true }), e.setEdge(g, l, { weight: y, minlen: L, nestingEdge: true });
  }), e.parent(s) || e.setEdge(n, d, { weight: 0, minlen: o + ((c = i.get(s)) != null ? c : 0) });
}
function Rt(e) {
  let n = /* @__PURE__ */ new Map();
  function t(r, o) {
    let i = e.children(r);
    i && i.length && i.forEach((s) => t(s, o + 1)), n.set(r, o);
  }
  return e.children(V).forEach((r) => t(r, 1)), n;
}
function It(e) {
  return e.edges().reduce((n, t) => n + e.edge(t).weight, 0);
}
function cn(e) {
  let n = e.graph();
  e.removeNode(n.nestingRoot), delete n.nestingRoot, e.edges().forEach((t) => {
    e.edge(t).nestingEdge && e.removeEdge(t);
  });
}
var hn = Ft;
function Ft(e) {
  function n(t) {
    let r = e.children(t), o = e.node(t);
    if (r.length && r.forEach(n), o && Object.hasOwn(o, "minRank")) {
      o.borderLeft = [], o.borderRight = [];
      for (let i = o.minRank, s = o.maxRank + 1; i < s; ++i) fn(e, "borderLeft", "_bl", t, o, i), fn(e, "borderRight", "_br", t, o, i);
    }
  }
  e.children(V).forEach(n);
}
function fn(e, n, t, r, o, i) {
  let s = { width: 0, height: 0, rank: i, borderType: n }, a = o[n][i - 1], d = I(e, "border", s, t);
  o[n][i] = d, e.setParent(d, r), a && e.setEdge(a, d, { weight: 1 });
}
function gn(e) {
  var t;
  let n = (t = e.graph().rankdir) == null ? void 0 : t.toLowerCase();
  (n === "lr" || n === "rl") && mn(e);
}
function pn(e) {
  var t;
  let n = (t = e.graph().rankdir) == null ? void 0 : t.toLowerCase();
  (n === "bt" || n === "rl") && Dt(e), (n === "lr" || n === "rl") && (At(e), mn(e));
}
function mn(e) {
  e.nodes().forEach((n) => bn(e.node(n))), e.edges().forEach((n) => bn(e.edge(n)));
}
function bn(e) {
  let n = e.width;
  e.width = e.height, e.height = n;
}
function Dt(e) {
  e.nodes().forEach((n) => pe(e.node(n))), e.edges().forEach((n) => {
    var r;
    let t = e.edge(n);
    (r = t.points) == null || r.forEach(pe), Object.hasOwn(t, "y") && pe(t);
  });
}
function pe(e) {
  e.y = -e.y;
}
function At(e) {
  e.nodes().forEach((n) => me(e.node(n))), e.edges().forEach((n) => {
    var r;
    let t = e.edge(n);
    (r = t.points) == null || r.forEach(me), Object.hasOwn(t, "x") && me(t);
  });
}
function me(e) {
  let n = e.x;
  e.x = e.y, e.y = n;
}
function Ee(e, n = null) {
  let t = /* @__PURE__ */ new Set(), r = e.nodes().filter((u) => !e.children(u).length), o = r.map((u) => e.node(u).rank), i = R(Math.max, o), s = D(i + 1).map(() => []);
  function a(u) {
    if (t.has(u)) return;
    t.add(u);
    let c = e.node(u);
    s[c.rank].push(u);
    let f = e.successors(u);
    f && [...f].sort((p, g) => l(p, g)).forEach(a);
  }
  r.sort((u, c) => e.node(u).rank - e.node(c).rank).forEach(a);
  function l(u, c) {
    let f = e.node(u), h = e.node(c);
    return Z(n, f, h);
  }
  return s;
}
function Le(e, n) {
  let t = 0;
  for (let r = 1; r < n.length; ++r) t += Yt(e, n[r - 1], n[r]);
  return t;
}
function Yt(e, n, t) {
  let r = /* @__PURE__ */ new Map();
  t.forEach((l, u) => r.set(l, u));
  let o = n.flatMap((l) => {
    let u = e.outEdges(l);
    return u ? u.map((c) => ({ pos: r.get(c.w), weight: e.edge(c).weight })).sort((c, f) => c.pos - f.pos) : [];
  }), i = 1;
  for (; i < t.length; ) i <<= 1;
  let s = 2 * i - 1;
  i -= 1;
  let a = new Array(s).fill(0), d = 0;
  return o.forEach((l) => {
    let u = l.pos + i;
    a[u] += l.weight;
    let c = 0;
    for (; u > 0; ) u % 2 && (c += a[u + 1]), u = u - 1 >> 1, a[u] += l.weight;
    d += l.weight * c;
  }), d;
}
function ye(e, n = []) {
  return n.map((t) => {
    let r = e.inEdges(t);
    if (!r || !r.length) return { v: t };
    {
      let o = r.reduce((i, s) => {
        let a = e.edge(s), d = e.node(s.v);
        return { sum: i.sum + a.weight * d.order, weight: i.weight + a.weight };
      }, { sum: 0, weight: 0 });
      return { v: t, barycenter: o.sum / o.weight, weight: o.weight };
    }
  });
}
function we(e, n) {
  let t = /* @__PURE__ */ new Map();
  e.forEach((o, i) => {
    let s = { indegree: 0, in: [], out: [], vs: [o.v], i };
    o.barycenter !== void 0 && (s.barycenter = o.barycenter, s.weight = o.weight), t.set(o.v, s);
  }), n.edges().forEach((o) => {
    let i = t.get(o.v), s = t.get(o.w);
    i !== void 0 && s !== void 0 && (s.indegree++, i.out.push(s));
  });
  let r = Array.from(t.values()).filter((o) => !o.indegree);
  return Wt(r);
}
function Wt(e) {
  let n = [];
  function t(o) {
    return (i) => {
      i.merged || (i.barycenter === void 0 || o.barycenter === void 0 || i.barycenter >= o.barycenter) && Bt(o, i);
    };
  }
  function r(o) {
    return (i) => {
      i.in.push(o), --i.indegree === 0 && e.push(i);
    };
  }
  for (; e.length; ) {
    let o = e.pop();
    n.push(o), o.in.reverse().forEach(t(o)), o.out.forEach(r(o));
  }
  return n.filter((o) => !o.merged).map((o) => W(o, ["vs", "i", "barycenter", "weight"]));
}
function Bt(e, n) {
  let t = 0, r = 0;
  e.weight && (t += e.barycenter * e.weight, r += e.weight), n.weight && (t += n.barycenter * n.weight, r += n.weight), e.vs = n.vs.concat(e.vs), e.barycenter = t / r, e.weight = r, e.i = Math.min(n.i, e.i), n.merged = true;
}
function Ne(e, n, t, r, o) {
  let i = /* @__PURE__ */ Object.create(null), s = null, a = null, d = o;
  typeof n == "boolean" ? (d = n, i = /* @__PURE__ */ Object.create(null)) : n && (i = n, s = t != null ? t : null, a = r != null ? r : null);
  let l = ze(e, (L) => Object.hasOwn(L, "barycenter")), u = l.lhs, c = l.rhs.sort((L, b) => b.i - L.i), f = [], h = 0, p = 0, g = 0;
  u.sort(Xt(a, s, !!d));
  for (let [L, b] of Object.entries(i)) {
    let E = u.findIndex((m) => m.vs[0] === L);
    u.splice(E + 1, 0, b);
  }
  g = En(f, c, g), u.forEach((L) => {
    g += L.vs.length, f.push(L.vs), h += L.barycenter * L.weight, p += L.weight, g = En(f, c, g);
  });
  let y = { vs: f.flat(1) };
  return p && (y.barycenter = h / p, y.weight = p), y;
}
function En(e, n, t) {
  let r;
  for (; n.length && (r = n[n.length - 1]).i <= t; ) n.pop(), e.push(r.vs), t++;
  return t;
}
function Xt(e, n, t) {
  return (r, o) => {
    if (r.barycenter < o.barycenter) return -1;
    if (r.barycenter > o.barycenter) return 1;
    if (e && (typeof r.vs[0] == "string" || typeof o.vs[0] == "string")) {
      let i = e.node(r.vs[0]), s = e.node(o.vs[0]), a = Z(n, i, s);
      if (a !== 0) return a;
    }
    return t ? o.i - r.i : r.i - o.i;
  };
}
function ne(e, n, t, r, o) {
  var y, L, b, E, m, N, _, j, k, T, M;
  let i = null, s = o;
  typeof r == "boolean" ? (s = r, i = null) : r !== void 0 && (i = r);
  let a = e.children(n), d = e.node(n), l = d ? d.borderLeft : void 0, u = d ? d.borderRight : void 0, c = /* @__PURE__ */ new Map();
  l && (a = a.filter((G) => G !== l && G !== u));
  let f = ye(e, a);
  f.forEach((G) => {
    if (e.children(G.v).length) {
      let x = ne(e, G.v, t, i, s);
      c.set(G.v, x), Object.hasOwn(x, "barycenter") && Ht(G, x);
    }
  });
  let h = we(f, t);
  zt(h, c);
  let p = /* @__PURE__ */ Object.create(null);
  for (let G = 0; G < h.length; G++) for (let x = G + 1; x < h.length; x++) if (!(!h[G] || !h[x] || !((y = h[G]) != null && y.barycenter) || !((L = h[x]) != null && L.barycenter)) && ((b = h[G]) == null ? void 0 : b.barycenter) === h[x].barycenter) {
    let S = (m = (E = h[G]) == null ? void 0 : E.vs[0]) != null ? m : "", v = (_ = (N = h[x]) == null ? void 0 : N.vs[0]) != null ? _ : "", w = e.node(S), O = e.node(v);
    if (w.dummy === "edge" && O.dummy === "edge" && ((j = w.edgeObj) == null ? void 0 : j.v) === ((k = O.edgeObj) == null ? void 0 : k.v) && ((T = w.edgeObj) == null ? void 0 : T.w) === ((M = O.edgeObj) == null ? void 0 : M.w)) if (w.edgeLabel.reversed) {
      p[v] = h[G], h.splice(G, 1), G--;
      break;
    } else p[S] || (p[S] = h[x], h.splice(x, 1), x--);
  }
  let g = Ne(h, p, i, e, s);
  if (l && u) {
    g.vs = [l, g.vs, u].flat(1);
    let G = e.predecessors(l);
    if (G && G.length) {
      let x = e.node(G[0]), S = e.predecessors(u), v = e.node(S[0]);
      Object.hasOwn(g, "barycenter") || (g.barycenter = 0, g.weight = 0), g.barycenter = (g.barycenter * g.weight + x.order + v.order) / (g.weight + 2), g.weight += 2;
    }
  }
  return g;
}
function zt(e, n) {
  e.forEach((t) => {
    t.vs = t.vs.flatMap((r) => {
      let o = n.get(r);
      return o ? o.vs : r;
    });
  });
}
function Ht(e, n) {
  e.barycenter !== void 0 ? (e.barycenter = (e.barycenter * e.weight + n.barycenter * n.weight) / (e.weight + n.weight), e.weight += n.weight) : (e.barycenter = n.barycenter, e.weight = n.weight);
}
function Ge(e, n, t, r) {
  r || (r = e.nodes());
  let o = qt(e), i = new C({ compound: true }).setGraph({ root: o }).setDefaultNodeLabel((s) => e.node(s));
  return r.forEach((s) => {
    let a = e.node(s), d = e.parent(s);
    if (a.rank === n || a.minRank <= n && n <= a.maxRank) {
      i.setNode(s), i.setParent(s, d || o);
      let l = e[t](s);
      l && l.forEach((u) => {
        let c = u.v === s ? u.w : u.v, f = i.edge(c, s), h = f !== void 0 ? f.weight : 0;
        i.setEdge(c, s, { weight: e.edge(u).weight + h });
      }), Object.hasOwn(a, "minRank") && i.setNode(s, { borderLeft: a.borderLeft[n], borderRight: a.borderRight[n] });
    }
  }), i;
}
function qt(e) {
  let n;
  for (; e.hasNode(n = q("_root")); ) ;
  return n;
}
function ve(e, n, t) {
  let r = /* @__PURE__ */ new Map(), o;
  t.forEach((i) => {
    let s = e.parent(i), a, d;
    for (; s; ) {
      if (a = e.parent(s), a ? (d = r.get(a), r.set(a, s)) : (d = o, o = s), d && d !== s) {
        n.setEdge(d, s);
        return;
      }
      s = a;
    }
  });
}
function te(e, n = {}, t = null) {
  if (typeof n.customOrder == "function") {
    n.customOrder(e, te);
    return;
  }
  let r = ae(e), o = Ln(e, D(1, r + 1), "inEdges"), i = Ln(e, D(r, -1, -1), "outEdges"), s = Ee(e, t);
  if (yn(e, s), n.disableOptimalOrderHeuristic) return;
  let a = Number.POSITIVE_INFINITY, d, l = n.constraints || [];
  for (let u = 0, c = 0; c < 4; ++u, ++c) {
    $t(u % 2 ? o : i, u % 4 >= 2, l, t), s = P(e);
    let f = Le(e, s);
    f < a ? (c = 0, d = Object.assign({}, s), a = f) : f === a && (d = structuredClone(s));
  }
  yn(e, d);
}
function Ln(e, n, t) {
  let r = /* @__PURE__ */ new Map(), o = (i, s) => {
    r.has(i) || r.set(i, []), r.get(i).push(s);
  };
  for (let i of e.nodes()) {
    let s = e.node(i);
    if (typeof s.rank == "number" && o(s.rank, i), typeof s.minRank == "number" && typeof s.maxRank == "number") for (let a = s.minRank; a <= s.maxRank; a++) a !== s.rank && o(a, i);
  }
  return n.map(function(i) {
    return Ge(e, i, t, r.get(i) || []);
  });
}
function $t(e, n, t, r) {
  let o = new C();
  e.forEach(function(i) {
    t.forEach((d) => o.setEdge(d.left, d.right));
    let s = i.graph().root, a = ne(i, s, o, r, n);
    a.vs.forEach((d, l) => i.node(d).order = l), ve(i, o, a.vs);
  });
}
function yn(e, n) {
  Object.values(n).forEach((t) => t.forEach((r, o) => e.node(r).order = o));
}
function Ut(e, n) {
  let t = /* @__PURE__ */ Object.create(null);
  function r(o, i) {
    let s = 0, a = 0, d = o.length, l = i[i.length - 1];
    return i.forEach((u, c) => {
      let f = Kt(e, u), h = f ? e.node(f).order : d;
      (f || u === l) && (i.slice(a, c + 1).forEach((p) => {
        let g = e.predecessors(p);
        g && g.forEach((y) => {
          let L = e.node(y), b = L.order;
          (b < s || h < b) && !(L.dummy && e.node(p).dummy) && Nn(t, y, p);
        });
      }), a = c + 1, s = h);
    }), i;
  }
  return n.length && n.reduce(r), t;
}
function Jt(e, n) {
  let t = /* @__PURE__ */ Object.create(null);
  function r(a) {
    var d;
    return ((d = e.node(a)) == null ? void 0 : d.dummy) === "border";
  }
  if (!e.nodes().some(r)) return t;
  function i(a, d, l, u, c) {
    D(d, l).forEach((f) => {
      let h = a[f];
      if (h !== void 0 && e.node(h).dummy) {
        let p = e.predecessors(h);
        p && p.forEach((g) => {
          if (g === void 0) return;
          let y = e.node(g);
          y.dummy && (y.order < u || y.order > c) && Nn(t, g, h);
        });
      }
    });
  }
  function s(a, d) {
    let l = -1, u = -1, c = 0;
    return d.forEach((f, h) => {
      if (r(f)) {
        let p = e.predecessors(f);
        if (p && p.length) {
          let g = p[0];
          if (g === void 0) return;
          u = e.node(g).order, i(d, c, h, l, u), c = h, l = u;
        }
      }
      i(d, c, d.length, u, a.length);
    }), d;
  }
  return n.length && n.reduce(s), t;
}
function Kt(e, n) {
  if (e.node(n).dummy) {
    let t = e.predecessors(n);
    if (t) return t.find((r) => e.node(r).dummy);
  }
}
function Nn(e, n, t) {
  if (n > t) {
    let o = n;
    n = t, t = o;
  }
  let r = Object.hasOwn(e, n) ? e[n] : void 0;
  r || (r = /* @__PURE__ */ Object.create(null), Object.defineProperty(e, n, { value: r, writable: true, enumerable: true, configurable: true })), r[t] = true;
}
function Qt(e, n, t) {
  if (n > t) {
    let o = n;
    n = t, t = o;
  }
  let r = Object.hasOwn(e, n) ? e[n] : void 0;
  return r !== void 0 && Object.hasOwn(r, t);
}
function Zt(e, n, t, r, o) {
  let i = /* @__PURE__ */ Object.create(null), s = /* @__PURE__ */ Object.create(null), a = /* @__PURE__ */ new Map();
  return n.forEach((d) => {
    d.forEach((l, u) => {
      i[l] = l, s[l] = l, a.set(l, u);
    });
  }), n.forEach((d) => {
    let l = -1, u = -1, c = false, f = d, h = d.findIndex((p) => (o == null ? void 0 : o.includes(p)) || wn(p, e, o));
    h > 0 && (f = [d[h], ...d.slice(0, h), ...d.slice(h + 1)], c = true), f.forEach((p) => {
      let g = r(p);
      if (g && g.length) {
        o != null && o.includes(p) && (g = g.filter((b) => wn(b, e, o)));
        let y = g.sort((b, E) => {
          let m = a.get(b), N = a.get(E);
          return (m !== void 0 ? m : 0) - (N !== void 0 ? N : 0);
        }), L = (y.length - 1) / 2;
        for (let b = Math.floor(L), E = Math.ceil(L); b <= E; ++b) {
          let m = y[b];
          if (m === void 0) continue;
          let N = a.get(m);
          if (N !== void 0 && s[p] === p && l < N && N !== u && !Qt(t, p, m)) {
            let _ = i[m];
            _ !== void 0 && (s[m] = p, s[p] = i[p] = _, l = N, c && (l = -1, u = N, c = false));
          }
        }
      }
    });
  }), { root: i, align: s };
}
function er(e, n, t, r, o = false) {
  let i = /* @__PURE__ */ Object.create(null), s = nr(e, n, t, o), a = o ? "borderLeft" : "borderRight";
  function d(h, p) {
    let g = s.nodes().slice(), y = /* @__PURE__ */ new Set(), L = g.pop();
    for (; L; ) {
      if (y.has(L)) h(L);
      else {
        y.add(L), g.push(L);
        for (let b of p(L)) g.push(b);
      }
      L = g.pop();
    }
  }
  function l(h) {
    let p = s.inEdges(h);
    p ? i[h] = p.reduce((g, y) => {
      var E;
      let L = (E = i[y.v]) != null ? E : 0, b = s.edge(y);
      return Math.max(g, L + (b !== void 0 ? b : 0));
    }, 0) : i[h] = 0;
  }
  function u(h) {
    let p = s.outEdges(h), g = Number.POSITIVE_INFINITY;
    p && (g = p.reduce((L, b) => {
      let E = i[b.w], m = s.edge(b);
      return Math.min(L, (E !== void 0 ? E : 0) - (m !== void 0 ? m : 0));
    }, Number.POSITIVE_INFINITY));
    let y = e.node(h);
    g !== Number.POSITIVE_INFINITY && y.borderType !== a && (i[h] = Math.max(i[h] !== void 0 ? i[h] : 0, g));
  }
  function c(h) {
    return s.predecessors(h) || [];
  }
  function f(h) {
    return s.successors(h) || [];
  }
  return d(l, c), d(u, f), Object.keys(r).forEach((h) => {
    var g;
    let p = Object.hasOwn(t, h) ? t[h] : void 0;
    p !== void 0 && (i[h] = (g = i[p]) != null ? g : 0);
  }), i;
}
function nr(e, n, t, r) {
  let o = new C(), i = e.graph(), s = ir(i.nodesep, i.edgesep, r);
  return n.forEach((a) => {
    let d;
    a.forEach((l) => {
      let u = Object.hasOwn(t, l) ? t[l] : void 0;
      if (u !== void 0) {
        if (o.setNode(u), d !== void 0) {
          let c = Object.hasOwn(t, d) ? t[d] : void 0;
          if (c !== void 0) {
            let f = o.edge(c, u);
            o.setEdge(c, u, Math.max(s(e, l, d), f || 0));
          }
        }
        d = l;
      }
    });
  }), o;
}
function tr(e, n) {
  return Object.values(n).reduce((t, r) => {
    let o = Number.NEGATIVE_INFINITY, i = Number.POSITIVE_INFINITY;
    Object.entries(r).forEach(([a, d]) => {
      let l = sr(e, a) / 2;
      o = Math.max(d + l, o), i = Math.min(d - l, i);
    });
    let s = o - i;
    return s < t[0] && (t = [s, r]), t;
  }, [Number.POSITIVE_INFINITY, null])[1];
}
function rr(e, n) {
  let t = Object.values(n), r = R(Math.min, t), o = R(Math.max, t);
  ["u", "d"].forEach((i) => {
    ["l", "r"].forEach((s) => {
      let a = i + s, d = e[a];
      if (!d || d === n) return;
      let l = Object.values(d), u = r - R(Math.min, l);
      s !== "l" && (u = o - R(Math.max, l)), u && (e[a] = B(d, (c) => c + u));
    });
  });
}
function or(e, n = void 0) {
  let t = e.ul;
  return t ? B(t, (r, o) => {
    var s, a;
    if (n) {
      let d = n.toLowerCase(), l = e[d];
      if (l && Object.hasOwn(l, o) && l[o] !== void 0) return l[o];
    }
    let i = Object.values(e).map((d) => {
      let l = Object.hasOwn(d, o) ? d[o] : void 0;
      return l !== void 0 ? l : 0;
    }).sort((d, l) => d - l);
    return (((s = i[1]) != null ? s : 0) + ((a = i[2]) != null ? a : 0)) / 2;
  }) : /* @__PURE__ */ Object.create(null);
}
function Gn(e, n) {
  let t = P(e), r = Object.assign(Ut(e, t), Jt(e, t)), o = {}, i;
  ["u", "d"].forEach((a) => {
    i = a === "u" ? t : Object.values(t).reverse(), ["l", "r"].forEach((d) => {
      d === "r" && (i = i.map((f) => Object.values(f).reverse()));
      let u = Zt(e, i, r, (f) => (a === "u" ? e.predecessors(f) : e.successors(f)) || [], n), c = er(e, i, u.root, u.align, d === "r");
      d === "r" && (c = B(c, (f) => -f)), o[a + d] = c;
    });
  });
  let s = tr(e, o);
  return rr(o, s), or(o, e.graph().align);
}
function ir(e, n, t) {
  return (r, o, i) => {
    let s = r.node(o), a = r.node(i), d = 0, l;
    if (d += s.width / 2, Object.hasOwn(s, "labelpos")) switch (s.labelpos.toLowerCase()) {
      case "l":
        l = -s.width / 2;
        break;
      case "r":
        l = s.width / 2;
        break;
    }
    if (l && (d += t ? l : -l), l = void 0, d += (s.dummy ? n : e) / 2, d += (a.dummy ? n : e) / 2, d += a.width / 2, Object.hasOwn(a, "labelpos")) switch (a.labelpos.toLowerCase()) {
      case "l":
        l = a.width / 2;
        break;
      case "r":
        l = -a.width / 2;
        break;
    }
    return l && (d += t ? l : -l), d;
  };
}
function sr(e, n) {
  return e.node(n).width;
}
function wn(e, n, t) {
  var s;
  if (!t) return false;
  let r = (s = n.node(e)) == null ? void 0 : s.edgeObj;
  if (!r || n.node(e).edgeLabel.reversed) return false;
  let o = t.indexOf(r == null ? void 0 : r.v), i = t.indexOf(r == null ? void 0 : r.w);
  return o !== -1 && i !== -1 && o === (i + 1) % t.length || o === (i - 1) % t.length;
}
function vn(e, n) {
  e = Q(e), ar(e), Object.entries(Gn(e, n)).forEach(([t, r]) => e.node(t).x = r);
}
function ar(e) {
  let n = P(e), t = e.graph(), r = t.ranksep, o = t.rankalign, i = 0;
  n.forEach((s) => {
    let a = s.reduce((d, l) => {
      var c;
      let u = (c = e.node(l).height) != null ? c : 0;
      return d > u ? d : u;
    }, 0);
    s.forEach((d) => {
      let l = e.node(d);
      o === "top" ? l.y = i + l.height / 2 : o === "bottom" ? l.y = i + a - l.height / 2 : l.y = i + a / 2;
    }), i += a + r;
  });
}
var kn = /* @__PURE__ */ new WeakMap();
function Oe(e, n = {}) {
  return Sn(e, H, n), e;
}
function xn(e, n, t) {
  let r = n;
  for (; r !== void 0; ) {
    let o = e.parent(r);
    if (o === t) return r;
    r = o;
  }
}
function Sn(e, n, t) {
  var L;
  let r = e.nodes().filter((b) => e.children(b).length), o = /* @__PURE__ */ new Map();
  r.forEach((b) => {
    let E = e.node(b);
    if (E && E.rankdir) {
      let m = new C({ multigraph: true, compound: true });
      m.setGraph({ rankdir: E.rankdir });
      let N = e.children(b);
      N.forEach((v) => {
        let w = { ...e.node(v) };
        m.setNode(v, w);
        let O = e.parent(v);
        O && O !== b && N.includes(O) && m.setParent(v, O);
      });
      let _ = /* @__PURE__ */ new Set();
      e.edges().forEach((v) => {
        let w = xn(e, v.v, b), O = xn(e, v.w, b);
        if (w === v.v && O === v.w) m.setEdge(v, { ...e.edge(v) });
        else if (w && O && w !== O) {
          let je = `${w}\0${O}`;
          _.has(je) || (_.add(je), m.setEdge(w, O, { ...e.edge(v) }));
        }
      }), Sn(m, n, t);
      let j = Tn(m);
      _n(j, n, t, null), jn(m, j);
      let k = 1 / 0, T = 1 / 0, M = -1 / 0, G = -1 / 0;
      m.nodes().forEach((v) => {
        if (v === b) return;
        let w = m.node(v);
        w && typeof w.x == "number" && typeof w.y == "number" && typeof w.width == "number" && typeof w.height == "number" && (k = Math.min(k, w.x - w.width / 2), M = Math.max(M, w.x + w.width / 2), T = Math.min(T, w.y - w.height / 2), G = Math.max(G, w.y + w.height / 2));
      }), (!isFinite(k) || !isFinite(T) || !isFinite(M) || !isFinite(G)) && (k = T = 0, M = G = 0);
      let x = M - k, S = G - T;
      o.set(b, { minX: k, minY: T, maxX: M, maxY: G, width: x, height: S, offsetX: k, offsetY: T }), E._dagreClusterSubgraph = m;
    }
  });
  let i = [], s = (b) => {
    let E = [], m = (e.children(b) || []).filter((N) => N !== b);
    for (; m.length > 0; ) {
      let N = m.shift();
      E.push(N), (e.children(N) || []).filter((_) => _ !== N).forEach((_) => m.push(_));
    }
    return E;
  }, a = /* @__PURE__ */ new Map();
  r.forEach((b) => {
    let E = e.node(b);
    E && E.rankdir && o.has(b) && a.set(b, (e.children(b) || []).filter((m) => m !== b));
  });
  let d = new Set([...a.values()].flat()), l = /* @__PURE__ */ new Map();
  a.forEach((b, E) => {
    d.has(E) || l.set(E, s(E));
  });
  let u = new Set([...l.values()].flat()), c = (b) => {
    for (let [E, m] of l) if (m.includes(b)) return E;
    return b;
  }, f = [];
  e.edges().forEach((b) => {
    (u.has(b.v) || u.has(b.w)) && f.push({ edge: b, label: e.edge(b) });
  });
  let h = /* @__PURE__ */ new Map();
  u.forEach((b) => {
    let E = e.parent(b);
    h.set(b, typeof E == "string" ? E : void 0);
  }), l.forEach((b, E) => {
    let m = e.node(E), N = [];
    b.forEach((k) => {
      let T = e.node(k);
      T && (N.push({ id: k, node: T, parent: h.get(k) }), e.removeNode(k));
    });
    let _ = f.filter(({ edge: k }) => b.includes(k.v) || b.includes(k.w)), j = o.get(E);
    m && (i.push({ clusterId: E, subgraph: m._dagreClusterSubgraph, bounds: j, children: b, removedNodes: N, removedEdges: _ }), m.width = j.width, m.height = j.height);
  });
  let p = /* @__PURE__ */ new Set();
  f.forEach(({ edge: b, label: E }) => {
    let m = c(b.v), N = c(b.w);
    if (m !== N && e.hasNode(m) && e.hasNode(N)) {
      let _ = `${m}\0${N}`;
      !p.has(_) && !e.hasEdge(m, N) && (p.add(_), e.setEdge(m, N, { ...E, width: 0, height: 0 }));
    }
  });
  let g = Tn(e), y = _n(g, n, t, (L = kn.get(e)) != null ? L : null);
  kn.set(e, y), jn(e, g), p.forEach((b) => {
    let E = b.indexOf("\0"), m = b.slice(0, E), N = b.slice(E + 1);
    e.hasEdge(m, N) && e.removeEdge(m, N);
  }), i.forEach(({ clusterId: b, subgraph: E, bounds: m, removedNodes: N, removedEdges: _ }) => {
    var x, S;
    let j = e.node(b), k = (x = j == null ? void 0 : j.x) != null ? x : 0, T = (S = j == null ? void 0 : j.y) != null ? S : 0, M = (m.minX + m.maxX) / 2, G = (m.minY + m.maxY) / 2;
    N.forEach(({ id: v, node: w, parent: O }) => {
      e.setNode(v, w), O !== void 0 && e.setParent(v, O);
    }), _.forEach(({ edge: v, label: w }) => {
      e.setEdge(v, w);
    }), E.nodes().forEach((v) => {
      if (v === b) return;
      let w = E.node(v), O = e.node(v);
      O && w && typeof w.x == "number" && typeof w.y == "number" && (O.x = k + (w.x - M), O.y = T + (w.y - G));
    }), On(e, E, k - M, T - G), delete j._dagreClusterSubgraph;
  }), r.forEach((b) => {
    var N, _;
    let E = e.node(b), m = o.get(b);
    if (E && E.rankdir && E._dagreClusterSubgraph && m) {
      let j = E._dagreClusterSubgraph, k = (N = E.x) != null ? N : 0, T = (_ = E.y) != null ? _ : 0, M = (m.minX + m.maxX) / 2, G = (m.minY + m.maxY) / 2;
      j.nodes().forEach((x) => {
        if (x === b) return;
        let S = j.node(x), v = e.node(x);
        if (v && S && typeof S.x == "number" && typeof S.y == "number") {
          let w = S.x - M, O = S.y - G;
          v.x = k + w, v.y = T + O;
        }
      }), On(e, j, k - M, T - G), delete E._dagreClusterSubgraph;
    }
  });
}
function On(e, n, t, r) {
  n.edges().forEach((o) => {
    if (!e.hasEdge(o)) return;
    let i = n.edge(o), s = e.edge(o);
    s.points = i.points.map((a) => ({ x: a.x + t, y: a.y + r })), Object.hasOwn(i, "x") && (s.x = i.x + t, s.y = i.y + r);
  });
}
function _n(e, n, t, r = null) {
  var d, l;
  let o = (t == null ? void 0 : t.useDynamic) !== false, i = o && (d = r == null ? void 0 : r.graph) != null ? d : null, s = o && (l = r == null ? void 0 : r.rawNodes) != null ? l : null;
  n("    makeSpaceForEdgeLabels", () => gr(e)), n("    removeSelfEdges", () => vr(e)), n("    acyclic", () => $e(e, i)), n("    nestingGraph.run", () => ln(e)), n("    rank", () => an(Q(e))), n("    injectEdgeLabelProxies", () => pr(e)), n("    removeEmptyRanks", () => Be(e)), n("    nestingGraph.cleanup", () => cn(e)), n("    normalizeRanks", () => We(e)), n("    assignRankMinMax", () => mr(e)), n("    removeEdgeLabelProxies", () => Er(e)), n("    normalize.run", () => Je(e)), n("    parentDummyChains", () => dn(e)), n("    addBorderSegments", () => hn(e)), n("    order", () => te(e, t, s)), n("    insertSelfEdges", () => kr(e)), n("    adjustCoordinateSystem", () => gn(e)), n("    position", () => vn(e, t.corePath)), n("    positionSelfEdges", () => xr(e));
  let a = Object.assign(/* @__PURE__ */ Object.create(null), JSON.parse(JSON.stringify(e._nodes)));
  return n("    removeBorderNodes", () => Gr(e)), n("    normalize.undo", () => Ke(e)), n("    fixupEdgeLabelCoords", () => wr(e)), n("    undoCoordinateSystem", () => pn(e)), n("    translateGraph", () => Lr(e)), n("    assignNodeIntersects", () => yr(e)), n("    reversePoints", () => Nr(e)), n("    acyclic.undo", () => Ue(e)), { graph: e, rawNodes: a };
}
function jn(e, n) {
  e.nodes().forEach((t) => {
    let r = e.node(t), o = n.node(t);
    r && (r.x = o.x, r.y = o.y, r.order = o.order, r.rank = o.rank, n.children(t).length && (r.width = o.width, r.height = o.height));
  }), e.edges().forEach((t) => {
    let r = e.edge(t), o = n.edge(t);
    r.points = o.points, Object.hasOwn(o, "x") && (r.x = o.x, r.y = o.y);
  }), e.graph().width = n.graph().width, e.graph().height = n.graph().height;
}
var dr = ["nodesep", "edgesep", "ranksep", "marginx", "marginy"];
var lr = { ranksep: 50, edgesep: 20, nodesep: 50, rankdir: "TB", rankalign: "center" };
var ur = ["acyclicer", "ranker", "rankdir", "align", "rankalign"];
var cr = ["width", "height", "rank"];
var Cn = { width: 0, height: 0 };
var fr = ["minlen", "weight", "width", "height", "labeloffset"];
var hr = { minlen: 1, weight: 1, width: 0, height: 0, labeloffset: 10, labelpos: "r" };
var br = ["labelpos"];
function Tn(e) {
  let n = new C({ multigraph: true, compound: true }), t = xe(e.graph());
  return n.setGraph(Object.assign({}, lr, ke(t, dr), W(t, ur))), e.nodes().forEach((r) => {
    let o = xe(e.node(r)), i = ke(o, cr);
    Object.keys(Cn).forEach((a) => {
      i[a] === void 0 && (i[a] = Cn[a]);
    }), n.setNode(r, i);
    let s = e.parent(r);
    s !== void 0 && n.setParent(r, s);
  }), e.edges().forEach((r) => {
    let o = xe(e.edge(r));
    n.setEdge(r, Object.assign({}, hr, ke(o, fr), W(o, br)));
  }), n;
}
function gr(e) {
  let n = e.graph();
  n.ranksep /= 2, e.edges().forEach((t) => {
    var o;
    let r = e.edge(t);
    r.minlen *= 2, ((o = r.labelpos) != null ? o : "r").toLowerCase() !== "c" && (n.rankdir === "TB" || n.rankdir === "BT" ? r.width += r.labeloffset : r.height += r.labeloffset);
  });
}
function pr(e) {
  e.edges().forEach((n) => {
    let t = e.edge(n);
    if (t.width && t.height) {
      let r = e.node(n.v), i = { rank: (e.node(n.w).rank - r.rank) / 2 + r.rank, e: n };
      I(e, "edge-proxy", i, "_ep");
    }
  });
}
function mr(e) {
  let n = 0;
  e.nodes().forEach((t) => {
    let r = e.node(t);
    r.borderTop && (r.minRank = e.node(r.borderTop).rank, r.maxRank = e.node(r.borderBottom).rank, n = Math.max(n, r.maxRank));
  }), e.graph().maxRank = n;
}
function Er(e) {
  e.nodes().forEach((n) => {
    let t = e.node(n);
    if (t.dummy === "edge-proxy") {
      let r = t;
      e.edge(r.e).labelRank = t.rank, e.removeNode(n);
    }
  });
}
function Lr(e) {
  let n = Number.POSITIVE_INFINITY, t = 0, r = Number.POSITIVE_INFINITY, o = 0, i = e.graph(), s = i.marginx || 0, a = i.marginy || 0;
  function d(l) {
    let u = l.x, c = l.y, f = l.width, h = l.height;
    n = Math.min(n, u - f / 2), t = Math.max(t, u + f / 2), r = Math.min(r, c - h / 2), o = Math.max(o, c + h / 2);
  }
  e.nodes().forEach((l) => d(e.node(l))), e.edges().forEach((l) => {
    let u = e.edge(l);
    Object.hasOwn(u, "x") && d(u);
  }), n -= s, r -= a, e.nodes().forEach((l) => {
    let u = e.node(l);
    u.x -= n, u.y -= r;
  }), e.edges().forEach((l) => {
    let u = e.edge(l);
    u.points.forEach((c) => {
      c.x -= n, c.y -= r;
    }), Object.hasOwn(u, "x") && (u.x -= n), Object.hasOwn(u, "y") && (u.y -= r);
  }), i.width = t - n + s, i.height = o - r + a;
}
function yr(e) {
  e.edges().forEach((n) => {
    if (n.v === n.w) return;
    let t = e.edge(n), r = e.node(n.v), o = e.node(n.w), i, s;
    t.points ? (i = t.points[0], s = t.points[t.points.length - 1]) : (t.points = [], i = o, s = r), t.points.unshift(ie(r, i)), t.points.push(ie(o, s));
  });
}
function wr(e) {
  e.edges().forEach((n) => {
    let t = e.edge(n);
    if (Object.hasOwn(t, "x")) switch ((t.labelpos === "l" || t.labelpos === "r") && (t.width -= t.labeloffset), t.labelpos) {
      case "l":
        t.x -= t.width / 2 + t.labeloffset;
        break;
      case "r":
        t.x += t.width / 2 + t.labeloffset;
        break;
    }
  });
}
function Nr(e) {
  e.edges().forEach((n) => {
    let t = e.edge(n);
    t.reversed && t.points.reverse();
  });
}
function Gr(e) {
  e.nodes().forEach((n) => {
    if (e.children(n).length) {
      let t = e.node(n), r = e.node(t.borderTop), o = e.node(t.borderBottom), i = e.node(t.borderLeft[t.borderLeft.length - 1]), s = e.node(t.borderRight[t.borderRight.length - 1]);
      t.width = Math.abs(s.x - i.x), t.height = Math.abs(o.y - r.y), t.x = i.x + t.width / 2, t.y = r.y + t.height / 2;
    }
  }), e.nodes().forEach((n) => {
    e.node(n).dummy === "border" && e.removeNode(n);
  });
}
function vr(e) {
  e.edges().forEach((n) => {
    if (n.v === n.w) {
      let t = e.node(n.v);
      t.selfEdges || (t.selfEdges = []), t.selfEdges.push({ e: n, label: e.edge(n) }), e.removeEdge(n);
    }
  });
}
function kr(e) {
  P(e).forEach((t) => {
    let r = 0;
    t.forEach((o, i) => {
      let s = e.node(o);
      typeof s.rank != "number" && (s.rank = 0), s.order = i + r, (s.selfEdges || []).forEach((a) => {
        I(e, "selfedge", { width: a.label.width, height: a.label.height, rank: s.rank, order: i + ++r, e: a.e, edgeLabel: a.label }, "_se"), (!Array.isArray(a.label.points) || a.label.points.length !== 7) && (a.label.points = [{ x: 0, y: -10 }, { x: 0, y: -10 }, { x: 0, y: 0 }, { x: 0, y: 10 }, { x: 0, y: 10 }, { x: 0, y: 0 }, { x: 0, y: 0 }]);
      }), delete s.selfEdges;
    });
  });
}
function xr(e) {
  e.nodes().forEach((n) => {
    let t = e.node(n), r = (o) => typeof o == "number" && isFinite(o);
    if (t.dummy === "selfedge") {
      let o = t, i = e.node(o.e.v), s = r(i == null ? void 0 : i.x) ? i.x : 0, a = r(i == null ? void 0 : i.y) ? i.y : 0, d = r(i == null ? void 0 : i.width) ? i.width : 0, l = r(i == null ? void 0 : i.height) ? i.height : 0, u = r(t.x) ? t.x : s, c = r(t.y) ? t.y : a, f = d / 2, h = l / 2;
      o.edgeLabel.points = [{ x: u + f, y: c - h }, { x: u + f, y: c - h }, { x: u, y: c }, { x: u - f, y: c + h }, { x: u - f, y: c + h }, { x: u, y: c }, { x: u, y: c }], o.edgeLabel.x = u, o.edgeLabel.y = c, e.setEdge(o.e, o.edgeLabel), e.removeNode(n);
    } else t && Array.isArray(t.selfEdges) && t.selfEdges.forEach((o) => {
      if (!Array.isArray(o.label.points) || o.label.points.length !== 7) {
        let i = r(t.x) ? t.x : 0, s = r(t.y) ? t.y : 0, a = r(t.width) ? t.width : 0, d = r(t.height) ? t.height : 0, l = a / 2, u = d / 2;
        o.label.points = [{ x: i + l, y: s - u }, { x: i + l, y: s - u }, { x: i, y: s }, { x: i - l, y: s + u }, { x: i - l, y: s + u }, { x: i, y: s }, { x: i, y: s }];
      }
    });
  });
}
function ke(e, n) {
  return B(W(e, n), Number);
}
function xe(e) {
  let n = /* @__PURE__ */ Object.create(null);
  return e && Object.entries(e).forEach(([t, r]) => {
    typeof t == "string" && (t = t.toLowerCase()), n[t] = r;
  }), n;
}
function _e(e) {
  let n = P(e), t = new C({ compound: true, multigraph: true }).setGraph({});
  return e.nodes().forEach((r) => {
    t.setNode(r, { label: r }), t.setParent(r, "layer" + e.node(r).rank);
  }), e.edges().forEach((r) => t.setEdge(r.v, r.w, {}, r.name)), n.forEach((r, o) => {
    let i = "layer" + o;
    t.setNode(i, { rank: "same" }), r.reduce((s, a) => (t.setEdge(s, a, { style: "invis" }), a));
  }), t;
}
var Or = { graphlib: oe, version: le, layout: Oe, debug: _e, util: { time: de, notime: H } };
var Uo = Or;

// src/graph/boxes.ts
var THINNEST = 3;
var LARGEST_CELL = 12;
var SHEET = 3;
function scaleFor(tensors, room) {
  const longest = Math.max(1, ...tensors.flatMap(({ shape }) => shape.slice(-2)));
  return Math.min(room / longest, LARGEST_CELL);
}
function boxSize({ shape }, scale) {
  const side = (length = 1) => Math.max(length * scale, THINNEST);
  const depth = SHEET * sheetsOf(shape);
  return [side(shape.at(-1)) + depth, side(shape.at(-2)) + depth];
}
function addBox(parent, tensor, scale, [left, top], clashes = []) {
  const { shape, role } = tensor;
  const depth = SHEET * sheetsOf(shape);
  const [width, height] = boxSize(tensor, scale).map((side) => side - depth);
  for (let back = depth; back >= 0; back -= SHEET) {
    addShape(parent, "rect", {
      class: "actiscope-box",
      "data-role": role,
      x: `${left + back}`,
      y: `${top + depth - back}`,
      width: `${width}`,
      height: `${height}`
    });
  }
  for (const axis of clashes) {
    const along = [`h${width}`, `v${height}`][shape.length - 1 - axis] ?? `l${depth} ${-depth}`;
    addShape(parent, "path", { class: "actiscope-clash", d: `M${left} ${top + depth}${along}` });
  }
}
function sheetsOf(shape) {
  const planes = shape.slice(0, -2).reduce((all, length) => all * length, 1);
  return Math.min(Math.max(planes - 1, 0), 3);
}

// src/graph/drawing.ts
var LETTER = 6.6;
var SMALL_LETTER = 5.3;
var LONGEST_TEXT = 30;
var MARGIN = 14;
var BOXED_NODES = 40;
var BOX_ROOM = 72;
var CAPTION_ROOM = 18;
function draw(svg, folding) {
  const { nodes, groups, links } = folding.sight();
  const { caption = "", tensors: carried } = folding.graph;
  const hasShapes = carried.every(({ text }) => text === void 0);
  const isPlain = hasShapes && !folding.items.some(({ kind }) => kind === "module") && nodes.length <= BOXED_NODES;
  const tensors = nodes.flatMap((at2) => folding.item(at2).tensor ?? []);
  const scale = isPlain ? scaleFor(tensors, BOX_ROOM) : 0;
  const graph = new Uo.graphlib.Graph({ compound: true });
  graph.setGraph({
    nodesep: 14,
    ranksep: 26,
    edgesep: 14,
    marginx: MARGIN,
    marginy: MARGIN + (caption ? CAPTION_ROOM : 0)
  });
  for (const at2 of groups) graph.setNode(`${at2}`, {});
  for (const at2 of nodes) graph.setNode(`${at2}`, sizeFor(folding.item(at2), scale));
  for (const at2 of [...groups, ...nodes]) {
    const { parent } = folding.item(at2);
    if (parent >= 0) graph.setParent(`${at2}`, `${parent}`);
  }
  for (const link of links) {
    const lines = labelOf(link, folding);
    const width2 = Math.max(0, ...lines.map((line) => line.length * SMALL_LETTER));
    const label = { width: width2, height: 6 * lines.length, labelpos: "r", labeloffset: 7 };
    graph.setEdge(`${link.from}`, `${link.to}`, label);
  }
  Uo.layout(graph);
  svg.replaceChildren();
  const drawn = { width: 1, height: 1, items: /* @__PURE__ */ new Map(), links: [] };
  const place = (at2, add2) => {
    const { x = 0, y = 0, width: width2, height: height2 } = graph.node(`${at2}`);
    const placed = { x: x - width2 / 2, y: y - height2 / 2, width: width2, height: height2 };
    const element = addShape(svg, "g", {
      "data-item": `${at2}`,
      transform: `translate(${placed.x} ${placed.y})`
    });
    const { name, title, detail } = folding.item(at2);
    addShape(element, "title", {}).textContent = `${name || title} ${detail}`.trim();
    add2(element, placed);
    drawn.items.set(at2, [element, placed]);
  };
  for (const at2 of groups) place(at2, (g, placed) => addGroup(g, folding.item(at2), placed));
  const largest = hasShapes ? Math.max(2, ...links.map(({ tensor }) => sizeOf(tensor))) : 100;
  for (const link of links) {
    const route = graph.edge(`${link.from}`, `${link.to}`);
    drawn.links.push([addLink(svg, link, route, largest, labelOf(link, folding)), link]);
  }
  for (const at2 of nodes) place(at2, (g, placed) => addNode(g, at2, folding, placed, scale));
  const { width = 1, height = 1 } = graph.graph();
  if (caption) addText(svg, "wire-names", caption, MARGIN, MARGIN);
  const across = Math.max(width, caption.length * SMALL_LETTER);
  return nodes.length ? { ...drawn, width: across, height } : drawn;
}
function cut(text, most = LONGEST_TEXT) {
  return text.length > most ? `${text.slice(0, Math.max(most - 1, 0))}…` : text;
}
function isTensor({ kind, tensor }) {
  return Boolean(tensor) && kind !== "operation";
}
function textOf(tensor) {
  return tensor.text ?? shapeText(tensor);
}
function linesOf(item, scale) {
  const isShape = item.tensor && (isTensor(item) || scale && !item.detail);
  return [cut(item.title), cut(item.tensor && isShape ? textOf(item.tensor) : item.detail)];
}
function sizeFor(item, scale) {
  const [title, detail] = linesOf(item, scale);
  const room = item.tensor === void 0 ? 52 : 20;
  const width = Math.max(title.length * LETTER, detail.length * SMALL_LETTER) + room;
  const [across, down] = scale && item.tensor ? boxSize(item.tensor, scale) : [0, -6];
  return { width: Math.max(width, across + 16), height: (detail ? 32 : 22) + down + 6 };
}
function labelOf({ from, tensor, others }, folding) {
  if (isTensor(folding.item(from)) && tensor.role !== "input") return [];
  if (tensor.text === "") return [];
  const names = tensor.dims.some(Boolean) ? [tensor.dims.map((name) => name || "·").join(" ")] : [];
  return [textOf(tensor) + (others && !tensor.guess ? `, +${others}` : ""), ...names];
}
function addRectangle(parent, name, { width, height }, shift = 0) {
  addShape(parent, "rect", {
    class: `actiscope-${name}`,
    x: `${shift}`,
    y: `${shift}`,
    width: `${width}`,
    height: `${height}`,
    rx: "5"
  });
}
function addFold(parent, sign, x, y) {
  const fold = addShape(parent, "g", { class: "actiscope-folder" });
  addShape(fold, "circle", { cx: `${x}`, cy: `${y}`, r: "6.5" });
  addText(fold, "centred", sign, x, y + 4);
}
function addGroup(element, item, placed) {
  element.classList.add("actiscope-group");
  addRectangle(element, "outline", placed);
  addFold(element, "−", 0, 0);
  const text = item.kind === "module" ? `${item.title} · ${item.detail}` : item.title;
  addText(element, "group-title", cut(text, Math.floor((placed.width - 12) / SMALL_LETTER)), 10, 3);
}
function addNode(element, at2, folding, placed, scale) {
  const item = folding.item(at2);
  const { width, height } = placed;
  element.classList.add("actiscope-node");
  element.dataset.role = item.tensor?.role ?? "activation";
  if (item.category) element.dataset.category = item.category;
  if (item.kind === "repeat")
    for (const shift of [6, 3]) addRectangle(element, "body", placed, shift);
  addRectangle(element, "body", placed);
  const [title, detail] = linesOf(item, scale);
  addText(element, "centred", title, width / 2, 15);
  addText(element, "node-detail", detail, width / 2, 27);
  if (scale && item.tensor) {
    const [across, down] = boxSize(item.tensor, scale);
    addBox(element, item.tensor, scale, [(width - across) / 2, height - down - 6]);
  }
  if (item.tensor !== void 0) return;
  addFold(element, "+", 12, height / 2);
  const own = new Set(folding.partsOf(at2).map((part) => folding.item(part).kind));
  const roles = ["parameter", "buffer"].filter((role) => own.has(role));
  for (const [number, role] of roles.entries()) {
    const cy = height / 2 + 9 * (number - (roles.length - 1) / 2);
    addShape(element, "circle", {
      class: "actiscope-dot",
      "data-role": role,
      cx: `${width - 10}`,
      cy: `${cy}`,
      r: "3.5"
    });
  }
}
function addLink(svg, link, route, largest, lines) {
  const element = addShape(svg, "g", { class: "actiscope-link", "data-role": link.tensor.role });
  if (link.tensor.guess) element.dataset.guess = link.tensor.guess;
  const thickness = 1 + 5 * Math.sqrt(sizeOf(link.tensor) / largest);
  const [first, ...rest] = route.points;
  const end = rest.pop() ?? first;
  const before = rest.at(-1) ?? first;
  const angle = Math.atan2(end.y - before.y, end.x - before.x);
  const head = 4 + thickness / 2;
  const stop = { x: end.x - head * Math.cos(angle), y: end.y - head * Math.sin(angle) };
  const curves = rest.map(({ x, y }, n) => {
    const next = rest[n + 1];
    return `Q${x} ${y} ${next ? `${(x + next.x) / 2} ${(y + next.y) / 2}` : `${stop.x} ${stop.y}`}`;
  });
  addShape(element, "path", {
    class: "actiscope-wire",
    d: `M${first.x} ${first.y}${curves.join("")}L${stop.x} ${stop.y}`,
    "stroke-width": thickness.toFixed(2)
  });
  addShape(element, "path", {
    class: "actiscope-arrowhead",
    d: `M0 0L${-head - 1} ${-head + 1}V${head - 1}Z`,
    transform: `translate(${end.x} ${end.y}) rotate(${angle * 180 / Math.PI})`
  });
  for (const [n, line] of lines.entries()) {
    const y = route.y + 3 + 11 * (n - (lines.length - 1) / 2);
    addText(element, n ? "wire-names" : "wire-shape", line, route.x - route.width / 2 + 3, y);
  }
  return element;
}

// src/graph/export.ts
var STYLES = [
  ...["fill", "fill-opacity", "stroke", "stroke-width", "stroke-dasharray", "stroke-linejoin"],
  ...["opacity", "paint-order", "font-family", "font-size", "font-weight", "text-anchor"]
];
var NOT_IN_XML = /[^\t\n\r\u0020-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;
function saveSvg(svg, name) {
  const copy = svg.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  for (const [position, original] of [...svg.querySelectorAll("*")].entries()) {
    const style = getComputedStyle(original);
    for (const each of STYLES)
      copies[position]?.setAttribute(each, plain(style.getPropertyValue(each)));
  }
  const [, , width = "", height = ""] = svg.getAttribute("viewBox")?.split(" ") ?? [];
  copy.setAttribute("width", width);
  copy.setAttribute("height", height);
  copy.style.background = getComputedStyle(svg).backgroundColor;
  const text = new XMLSerializer().serializeToString(copy).replace(NOT_IN_XML, "�");
  download(new Blob([text], { type: "image/svg+xml" }), name);
}
function plain(value) {
  const parts = value.match(/^color\(srgb (\S+) (\S+) ([^\s)]+)/)?.slice(1);
  return parts ? `rgb(${parts.map((part) => Math.round(255 * Number(part))).join(", ")})` : value;
}

// src/graph/folding.ts
var FIRST_NODES = 26;
var MOST_NODES = 160;
var Folding = class {
  constructor(graph) {
    this.graph = graph;
    this.items = graph.items;
    this.operations = graph.items.map(({ kind }) => Number(kind === "operation"));
    for (const [at2, { parent }] of graph.items.entries()) {
      if (!this.parts.has(parent)) this.parts.set(parent, []);
      this.parts.get(parent)?.push(at2);
    }
    for (let at2 = graph.items.length - 1; at2 >= 0; at2--) {
      const { parent } = this.item(at2);
      if (parent >= 0) this.operations[parent] = this.count(parent) + this.count(at2);
    }
    this.reset();
  }
  graph;
  items;
  parts = /* @__PURE__ */ new Map();
  operations;
  chosen = /* @__PURE__ */ new Set();
  /** The groups that `reveal` opened. They close again at its next call. */
  passing = /* @__PURE__ */ new Set();
  item(at2) {
    return this.items[at2];
  }
  partsOf(at2) {
    return this.parts.get(at2) ?? [];
  }
  isOpen(at2) {
    return this.chosen.has(at2) || this.passing.has(at2);
  }
  /** Returns the groups that contain an item, outermost first. */
  around(at2) {
    const groups = [];
    for (let up = this.item(at2).parent; up >= 0; up = this.item(up).parent) groups.unshift(up);
    return groups;
  }
  /**
   * Returns the item itself if it is visible, or else the outermost folded group that contains it.
   */
  shownAs(at2) {
    return this.around(at2).find((group) => !this.isOpen(group)) ?? at2;
  }
  lastIn(at2) {
    const last = this.partsOf(at2).at(-1);
    return last === void 0 ? at2 : this.lastIn(last);
  }
  /** Restores the initial state: modules open level by level, while the graph stays small. */
  reset() {
    this.chosen = /* @__PURE__ */ new Set();
    this.passing = /* @__PURE__ */ new Set();
    for (; ; ) {
      const { nodes } = this.walk();
      const level = nodes.filter((at2) => this.item(at2).kind === "module" && this.count(at2) > 1);
      const after = level.reduce((sum, at2) => sum + this.partsOf(at2).length - 1, nodes.length);
      const busy = nodes.filter((at2) => this.count(at2) > 0).length;
      if (!level.length || after > FIRST_NODES && (busy > 3 || after > MOST_NODES)) return;
      for (const at2 of level) this.chosen.add(at2);
    }
  }
  toggle(at2) {
    if (this.isOpen(at2)) {
      this.chosen.delete(at2);
      this.passing.delete(at2);
    } else this.keepOpen([...this.around(at2), at2]);
  }
  /**
   * Opens the groups around an item until the next call, and returns whether anything changed. A
   * layer with a single operation stays folded, since opening it would show nothing more.
   */
  reveal(at2) {
    const before = String(this.walk().groups);
    const isOperation = this.item(at2).kind === "operation";
    this.passing = new Set(this.around(at2).filter((up) => !isOperation || this.count(up) > 1));
    this.makeRoom();
    return String(this.walk().groups) !== before;
  }
  /** Returns the nodes, open groups and merged edges to draw. */
  sight() {
    const shown = [];
    for (const [at2, { parent }] of this.items.entries()) {
      const isInSight = parent < 0 || shown[parent] === parent && this.isOpen(parent);
      shown.push(isInSight ? at2 : shown[parent]);
    }
    const carried = /* @__PURE__ */ new Map();
    for (const [from, to, tensor] of this.graph.edges) {
      if (shown[from] === shown[to]) continue;
      const key = `${shown[from]} ${shown[to]}`;
      carried.set(key, (carried.get(key) ?? /* @__PURE__ */ new Set()).add(tensor));
    }
    const links = [...carried].map(([key, numbers]) => {
      const [from, to] = key.split(" ").map(Number);
      const tensors = [...numbers].map((number) => this.graph.tensors[number]);
      const tensor = tensors.reduce((most, each) => sizeOf(each) > sizeOf(most) ? each : most);
      return { from, to, tensor, others: tensors.length - 1 };
    });
    return { ...this.walk(), links };
  }
  /** Returns the number of operations in an item. */
  count(at2) {
    return this.operations[at2] ?? 0;
  }
  keepOpen(path) {
    for (const at2 of path) this.chosen.add(at2);
    if (this.walk().nodes.length > MOST_NODES) {
      this.chosen = new Set(path);
      this.passing = /* @__PURE__ */ new Set();
    }
  }
  makeRoom() {
    if (this.walk().nodes.length > MOST_NODES) this.chosen = /* @__PURE__ */ new Set();
  }
  walk() {
    const found = { nodes: [], groups: [] };
    const visit = (at2) => {
      found[this.isOpen(at2) ? "groups" : "nodes"].push(at2);
      if (this.isOpen(at2)) this.partsOf(at2).forEach(visit);
    };
    this.partsOf(-1).forEach(visit);
    return found;
  }
};

// src/graph/diagram.ts
var ROLES = ["input", "parameter", "buffer", "activation"];
var ZOOM = 1.4;
var Diagram = class {
  root;
  key;
  folding = null;
  svg;
  port;
  camera;
  found;
  marks = /* @__PURE__ */ new Map();
  drawn = null;
  matches = [];
  match = -1;
  fittedTo = 0;
  constructor(parent, choose, roles = ROLES) {
    this.root = add(parent, "diagram");
    const bar = add(this.root, "toolbar");
    const search = addSearch(bar, "Find in the graph");
    search.addEventListener("input", () => this.search(search.value));
    search.addEventListener("keydown", ({ key, shiftKey }) => {
      const item = key === "Enter" ? this.nextMatch(shiftKey ? -1 : 1) : void 0;
      if (item !== void 0) choose(item);
    });
    this.found = add(bar, "found");
    addButton(bar, "zoom-out", "−", () => this.camera.zoomBy(1 / ZOOM)).ariaLabel = "Zoom out";
    addButton(bar, "zoom-in", "+", () => this.camera.zoomBy(ZOOM)).ariaLabel = "Zoom in";
    addButton(bar, "fit", "Fit", () => this.camera.fit(true));
    addButton(bar, "refold", "Fold", () => {
      this.folding?.reset();
      this.redraw();
      this.camera.fit(false);
    }).title = "Reset which modules are expanded";
    addButton(bar, "export", "Save SVG", () => saveSvg(this.svg, "graph.svg"));
    this.port = add(this.root, "port");
    Object.assign(this.port, { tabIndex: 0, role: "group", ariaLabel: "Graph" });
    this.svg = addShape(this.port, "svg", { class: "actiscope-drawing" });
    this.camera = new Camera(this.port, this.svg);
    this.key = add(this.root, "swatches");
    for (const role of roles) addElement(this.key, "span", "swatch", role).dataset.role = role;
    this.svg.addEventListener("click", ({ target, detail }) => {
      const item = target.closest("[data-item]")?.dataset.item;
      if (item === void 0 || this.camera.hasDragged) return;
      const isFold = Boolean(target.closest(".actiscope-folder"));
      if (isFold ? detail < 2 : detail === 2) this.toggle(Number(item));
      else if (!isFold) choose(Number(item));
    });
    new ResizeObserver(() => this.fitToWidth()).observe(this.port);
  }
  show(graph) {
    this.folding = new Folding(graph);
    this.fittedTo = 0;
    this.marks.clear();
    this.mark(
      "failed",
      graph.items.flatMap(({ failed }, at2) => failed ? [[at2, ""]] : [])
    );
    this.redraw();
    this.fitToWidth();
  }
  mark(name, marks) {
    this.marks.set(name, marks);
    this.paint(name, marks);
  }
  /** Scrolls to an item. With `unfold`, the groups around it open until another is revealed. */
  goTo(item, unfold) {
    if (unfold && this.folding?.reveal(item)) this.redraw();
    const placed = this.folding && this.drawn?.items.get(this.folding.shownAs(item))?.[1];
    if (placed) this.camera.bringIntoSight(placed);
  }
  fitToWidth() {
    const width = this.port.offsetWidth;
    if (width === this.fittedTo || !this.folding || !width) return;
    this.fittedTo = width;
    this.camera.fit(false);
    this.goTo(this.marks.get("current")?.[0]?.[0] ?? 0, false);
  }
  toggle(item) {
    if (!this.folding?.partsOf(item).length) return;
    const before = this.drawn?.items.get(item)?.[1];
    const at2 = before && this.camera.locate({ x: before.x + before.width / 2, y: before.y });
    this.folding.toggle(item);
    this.redraw();
    const after = this.drawn?.items.get(item)?.[1];
    if (at2 && after) this.camera.put({ x: after.x + after.width / 2, y: after.y }, at2);
  }
  redraw() {
    if (!this.folding?.items.length) return;
    this.drawn = draw(this.svg, this.folding);
    this.camera.resize(this.drawn);
    for (const [name, marks] of this.marks) this.paint(name, marks);
  }
  paint(name, marks) {
    const { folding, drawn } = this;
    if (!folding || !drawn) return;
    const shown = /* @__PURE__ */ new Map();
    for (const [item, value] of marks) {
      const at2 = item < 0 ? item : folding.shownAs(item);
      if (!shown.has(at2)) shown.set(at2, value);
    }
    const set = ({ dataset }, value) => {
      if (value === void 0) delete dataset[name];
      else dataset[name] = value;
    };
    for (const [at2, [element]] of drawn.items) set(element, shown.get(at2));
    for (const [element, { from, to }] of name === "influence" ? drawn.links : []) {
      const ways = [shown.get(from), shown.get(to)];
      const isOnPath = ways[0] && ways[1] && !(ways[0] === "up" && ways[1] === "down");
      set(element, isOnPath ? ways.includes("up") ? "up" : "down" : void 0);
    }
    this.svg.classList.toggle(`actiscope-has-${name}`, marks.length > 0);
  }
  search(typed) {
    const text = typed.trim().toLowerCase();
    this.matches = (text ? this.folding?.items ?? [] : []).flatMap(
      ({ name, kind, detail }, at2) => `${name} ${kind === "module" ? detail : ""}`.toLowerCase().includes(text) ? at2 : []
    );
    this.match = -1;
    this.mark(
      "match",
      this.matches.map((at2) => [at2, ""])
    );
    write(this.found, text ? `${count(this.matches.length)} found` : "");
  }
  nextMatch(by) {
    const { length } = this.matches;
    if (!length) return void 0;
    this.match = (Math.max(this.match, Math.min(-by, 0)) + by + length) % length;
    write(this.found, `${count(this.match + 1)} of ${count(length)}`);
    const item = this.matches[this.match];
    this.goTo(item, true);
    return item;
  }
};

// src/report/graph.ts
function addGraph(sheet, graph, open) {
  const { items } = graph;
  if (!items.length) {
    add(sheet, "caption", "This model has no layers to draw.");
    return { mark() {
    } };
  }
  const roles = new Set(items.flatMap(({ tensor }) => tensor?.role ?? []));
  const choose = (item) => {
    const { weightIndex } = items[item] ?? {};
    if (weightIndex != null) open(weightIndex);
  };
  const diagram = new Diagram(sheet, choose, [...roles]);
  for (const category of new Set(items.flatMap(({ category: category2 }) => category2 ?? []))) {
    const title = { joint: "inferred operation", other: "linear or other" }[category] ?? category;
    addElement(diagram.key, "span", "swatch", title).dataset.category = category;
  }
  diagram.show(graph);
  return {
    mark(number) {
      const marks = items.flatMap(
        ({ weightIndex }, at2) => weightIndex === number ? [[at2, ""]] : []
      );
      diagram.mark("current", marks);
    }
  };
}

// src/report/layers.ts
var COLUMNS = ["mean", "std", "min", "max", "zeros"];
var LayerTree = class extends Tree {
  rows = [];
  tensors;
  constructor(sheet, { layers, tensors }, open) {
    const search = addSearch(add(sheet, "filters"), "Find a layer or tensor");
    const titles = ["layer", "shape", "dtype", "elements", "bytes", "values", ...COLUMNS];
    super(sheet, titles, (_, at2) => {
      const tensor = this.rows[at2]?.tensor;
      if (tensor !== void 0) open(tensor);
    });
    this.tensors = tensors;
    search.addEventListener("input", () => this.filter(search.value, false));
    const owned = layers.map(() => []);
    for (const [number, { layer }] of tensors.entries()) owned[layer]?.push(number);
    const branches = [];
    const places = [];
    for (const [layer, [path, parent, kind]] of layers.entries()) {
      const here = layer ? branches.push([path, places[parent] ?? -1, kind, true]) - 1 : -1;
      places.push(here);
      if (layer) this.rows.push({ elements: 0, bytes: 0 });
      for (const tensor of owned[layer] ?? []) {
        const { name, shape, bytes: bytes2, tiedTo, isBuffer, use } = tensors[tensor];
        branches.push([name, here, tiedTo ? `tied to ${tiedTo}` : isBuffer ? use : "", true]);
        const elements = sizeOf({ shape });
        this.rows.push({ elements, bytes: bytes2, tensor });
        for (let up = tiedTo ? -1 : here; up >= 0; up = branches[up]?.[1] ?? -1) {
          const sum = this.rows[up];
          [sum.elements, sum.bytes] = [sum.elements + elements, sum.bytes + bytes2];
        }
      }
    }
    this.grow(branches);
    this.showLevels(new Map(tensors.filter(isFlagged).map(({ name }) => [name, "warning"])));
  }
  mark(number) {
    this.showSelected(this.tensors[number]?.name ?? null);
  }
  stateOf() {
    return "fixed";
  }
  fill(row, _name, at2) {
    const { elements, bytes: size, tensor: number = -1 } = this.rows[at2];
    const tensor = this.tensors[number];
    const shape = tensor ? briefShape(tensor) : "";
    add(row, "cell", shape).title = shape;
    for (const text of [tensor?.dtype, count(elements), bytes(size)]) add(row, "cell", text);
    if (!tensor) return;
    if (isBroken(tensor))
      add(row, "cell", tensor.nan ? "NaN" : "Inf").classList.add("actiscope-alarm");
    else if (tensor.histogram.length === 1) add(row, "cell", "constant");
    else addSmall(row, bars(tensor.histogram), "bars");
    for (const name of COLUMNS) {
      const value = statisticOf(tensor, name);
      add(row, "cell", value === null ? "" : (name === "zeros" ? share : brief)(value));
    }
  }
};

// node_modules/d3-hierarchy/dist/d3-hierarchy.mjs
function count2(node) {
  var sum = 0, children = node.children, i = children && children.length;
  if (!i) sum = 1;
  else while (--i >= 0) sum += children[i].value;
  node.value = sum;
}
function node_count() {
  return this.eachAfter(count2);
}
function node_each(callback, that) {
  let index2 = -1;
  for (const node of this) {
    callback.call(that, node, ++index2, this);
  }
  return this;
}
function node_eachBefore(callback, that) {
  var node = this, nodes = [node], children, i, index2 = -1;
  while (node = nodes.pop()) {
    callback.call(that, node, ++index2, this);
    if (children = node.children) {
      for (i = children.length - 1; i >= 0; --i) {
        nodes.push(children[i]);
      }
    }
  }
  return this;
}
function node_eachAfter(callback, that) {
  var node = this, nodes = [node], next = [], children, i, n, index2 = -1;
  while (node = nodes.pop()) {
    next.push(node);
    if (children = node.children) {
      for (i = 0, n = children.length; i < n; ++i) {
        nodes.push(children[i]);
      }
    }
  }
  while (node = next.pop()) {
    callback.call(that, node, ++index2, this);
  }
  return this;
}
function node_find(callback, that) {
  let index2 = -1;
  for (const node of this) {
    if (callback.call(that, node, ++index2, this)) {
      return node;
    }
  }
}
function node_sum(value) {
  return this.eachAfter(function(node) {
    var sum = +value(node.data) || 0, children = node.children, i = children && children.length;
    while (--i >= 0) sum += children[i].value;
    node.value = sum;
  });
}
function node_sort(compare) {
  return this.eachBefore(function(node) {
    if (node.children) {
      node.children.sort(compare);
    }
  });
}
function node_path(end) {
  var start = this, ancestor = leastCommonAncestor(start, end), nodes = [start];
  while (start !== ancestor) {
    start = start.parent;
    nodes.push(start);
  }
  var k = nodes.length;
  while (end !== ancestor) {
    nodes.splice(k, 0, end);
    end = end.parent;
  }
  return nodes;
}
function leastCommonAncestor(a, b) {
  if (a === b) return a;
  var aNodes = a.ancestors(), bNodes = b.ancestors(), c = null;
  a = aNodes.pop();
  b = bNodes.pop();
  while (a === b) {
    c = a;
    a = aNodes.pop();
    b = bNodes.pop();
  }
  return c;
}
function node_ancestors() {
  var node = this, nodes = [node];
  while (node = node.parent) {
    nodes.push(node);
  }
  return nodes;
}
function node_descendants() {
  return Array.from(this);
}
function node_leaves() {
  var leaves = [];
  this.eachBefore(function(node) {
    if (!node.children) {
      leaves.push(node);
    }
  });
  return leaves;
}
function node_links() {
  var root = this, links = [];
  root.each(function(node) {
    if (node !== root) {
      links.push({ source: node.parent, target: node });
    }
  });
  return links;
}
function* node_iterator() {
  var node = this, current, next = [node], children, i, n;
  do {
    current = next.reverse(), next = [];
    while (node = current.pop()) {
      yield node;
      if (children = node.children) {
        for (i = 0, n = children.length; i < n; ++i) {
          next.push(children[i]);
        }
      }
    }
  } while (next.length);
}
function hierarchy(data, children) {
  if (data instanceof Map) {
    data = [void 0, data];
    if (children === void 0) children = mapChildren;
  } else if (children === void 0) {
    children = objectChildren;
  }
  var root = new Node$1(data), node, nodes = [root], child, childs, i, n;
  while (node = nodes.pop()) {
    if ((childs = children(node.data)) && (n = (childs = Array.from(childs)).length)) {
      node.children = childs;
      for (i = n - 1; i >= 0; --i) {
        nodes.push(child = childs[i] = new Node$1(childs[i]));
        child.parent = node;
        child.depth = node.depth + 1;
      }
    }
  }
  return root.eachBefore(computeHeight);
}
function node_copy() {
  return hierarchy(this).eachBefore(copyData);
}
function objectChildren(d) {
  return d.children;
}
function mapChildren(d) {
  return Array.isArray(d) ? d[1] : null;
}
function copyData(node) {
  if (node.data.value !== void 0) node.value = node.data.value;
  node.data = node.data.data;
}
function computeHeight(node) {
  var height = 0;
  do
    node.height = height;
  while ((node = node.parent) && node.height < ++height);
}
function Node$1(data) {
  this.data = data;
  this.depth = this.height = 0;
  this.parent = null;
}
Node$1.prototype = hierarchy.prototype = {
  constructor: Node$1,
  count: node_count,
  each: node_each,
  eachAfter: node_eachAfter,
  eachBefore: node_eachBefore,
  find: node_find,
  sum: node_sum,
  sort: node_sort,
  path: node_path,
  ancestors: node_ancestors,
  descendants: node_descendants,
  leaves: node_leaves,
  links: node_links,
  copy: node_copy,
  [Symbol.iterator]: node_iterator
};
function required(f) {
  if (typeof f !== "function") throw new Error();
  return f;
}
function constantZero() {
  return 0;
}
function constant(x) {
  return function() {
    return x;
  };
}
function roundNode(node) {
  node.x0 = Math.round(node.x0);
  node.y0 = Math.round(node.y0);
  node.x1 = Math.round(node.x1);
  node.y1 = Math.round(node.y1);
}
function treemapDice(parent, x0, y0, x1, y1) {
  var nodes = parent.children, node, i = -1, n = nodes.length, k = parent.value && (x1 - x0) / parent.value;
  while (++i < n) {
    node = nodes[i], node.y0 = y0, node.y1 = y1;
    node.x0 = x0, node.x1 = x0 += node.value * k;
  }
}
function TreeNode(node, i) {
  this._ = node;
  this.parent = null;
  this.children = null;
  this.A = null;
  this.a = this;
  this.z = 0;
  this.m = 0;
  this.c = 0;
  this.s = 0;
  this.t = null;
  this.i = i;
}
TreeNode.prototype = Object.create(Node$1.prototype);
function treemapSlice(parent, x0, y0, x1, y1) {
  var nodes = parent.children, node, i = -1, n = nodes.length, k = parent.value && (y1 - y0) / parent.value;
  while (++i < n) {
    node = nodes[i], node.x0 = x0, node.x1 = x1;
    node.y0 = y0, node.y1 = y0 += node.value * k;
  }
}
var phi = (1 + Math.sqrt(5)) / 2;
function squarifyRatio(ratio, parent, x0, y0, x1, y1) {
  var rows = [], nodes = parent.children, row, nodeValue, i0 = 0, i1 = 0, n = nodes.length, dx, dy, value = parent.value, sumValue, minValue, maxValue, newRatio, minRatio, alpha, beta;
  while (i0 < n) {
    dx = x1 - x0, dy = y1 - y0;
    do
      sumValue = nodes[i1++].value;
    while (!sumValue && i1 < n);
    minValue = maxValue = sumValue;
    alpha = Math.max(dy / dx, dx / dy) / (value * ratio);
    beta = sumValue * sumValue * alpha;
    minRatio = Math.max(maxValue / beta, beta / minValue);
    for (; i1 < n; ++i1) {
      sumValue += nodeValue = nodes[i1].value;
      if (nodeValue < minValue) minValue = nodeValue;
      if (nodeValue > maxValue) maxValue = nodeValue;
      beta = sumValue * sumValue * alpha;
      newRatio = Math.max(maxValue / beta, beta / minValue);
      if (newRatio > minRatio) {
        sumValue -= nodeValue;
        break;
      }
      minRatio = newRatio;
    }
    rows.push(row = { value: sumValue, dice: dx < dy, children: nodes.slice(i0, i1) });
    if (row.dice) treemapDice(row, x0, y0, x1, value ? y0 += dy * sumValue / value : y1);
    else treemapSlice(row, x0, y0, value ? x0 += dx * sumValue / value : x1, y1);
    value -= sumValue, i0 = i1;
  }
  return rows;
}
var squarify = (function custom(ratio) {
  function squarify2(parent, x0, y0, x1, y1) {
    squarifyRatio(ratio, parent, x0, y0, x1, y1);
  }
  squarify2.ratio = function(x) {
    return custom((x = +x) > 1 ? x : 1);
  };
  return squarify2;
})(phi);
function index() {
  var tile = squarify, round = false, dx = 1, dy = 1, paddingStack = [0], paddingInner = constantZero, paddingTop = constantZero, paddingRight = constantZero, paddingBottom = constantZero, paddingLeft = constantZero;
  function treemap(root) {
    root.x0 = root.y0 = 0;
    root.x1 = dx;
    root.y1 = dy;
    root.eachBefore(positionNode);
    paddingStack = [0];
    if (round) root.eachBefore(roundNode);
    return root;
  }
  function positionNode(node) {
    var p = paddingStack[node.depth], x0 = node.x0 + p, y0 = node.y0 + p, x1 = node.x1 - p, y1 = node.y1 - p;
    if (x1 < x0) x0 = x1 = (x0 + x1) / 2;
    if (y1 < y0) y0 = y1 = (y0 + y1) / 2;
    node.x0 = x0;
    node.y0 = y0;
    node.x1 = x1;
    node.y1 = y1;
    if (node.children) {
      p = paddingStack[node.depth + 1] = paddingInner(node) / 2;
      x0 += paddingLeft(node) - p;
      y0 += paddingTop(node) - p;
      x1 -= paddingRight(node) - p;
      y1 -= paddingBottom(node) - p;
      if (x1 < x0) x0 = x1 = (x0 + x1) / 2;
      if (y1 < y0) y0 = y1 = (y0 + y1) / 2;
      tile(node, x0, y0, x1, y1);
    }
  }
  treemap.round = function(x) {
    return arguments.length ? (round = !!x, treemap) : round;
  };
  treemap.size = function(x) {
    return arguments.length ? (dx = +x[0], dy = +x[1], treemap) : [dx, dy];
  };
  treemap.tile = function(x) {
    return arguments.length ? (tile = required(x), treemap) : tile;
  };
  treemap.padding = function(x) {
    return arguments.length ? treemap.paddingInner(x).paddingOuter(x) : treemap.paddingInner();
  };
  treemap.paddingInner = function(x) {
    return arguments.length ? (paddingInner = typeof x === "function" ? x : constant(+x), treemap) : paddingInner;
  };
  treemap.paddingOuter = function(x) {
    return arguments.length ? treemap.paddingTop(x).paddingRight(x).paddingBottom(x).paddingLeft(x) : treemap.paddingTop();
  };
  treemap.paddingTop = function(x) {
    return arguments.length ? (paddingTop = typeof x === "function" ? x : constant(+x), treemap) : paddingTop;
  };
  treemap.paddingRight = function(x) {
    return arguments.length ? (paddingRight = typeof x === "function" ? x : constant(+x), treemap) : paddingRight;
  };
  treemap.paddingBottom = function(x) {
    return arguments.length ? (paddingBottom = typeof x === "function" ? x : constant(+x), treemap) : paddingBottom;
  };
  treemap.paddingLeft = function(x) {
    return arguments.length ? (paddingLeft = typeof x === "function" ? x : constant(+x), treemap) : paddingLeft;
  };
  return treemap;
}
var resquarify = (function custom2(ratio) {
  function resquarify2(parent, x0, y0, x1, y1) {
    if ((rows = parent._squarify) && rows.ratio === ratio) {
      var rows, row, nodes, i, j = -1, n, m = rows.length, value = parent.value;
      while (++j < m) {
        row = rows[j], nodes = row.children;
        for (i = row.value = 0, n = nodes.length; i < n; ++i) row.value += nodes[i].value;
        if (row.dice) treemapDice(row, x0, y0, x1, value ? y0 += (y1 - y0) * row.value / value : y1);
        else treemapSlice(row, x0, y0, value ? x0 += (x1 - x0) * row.value / value : x1, y1);
        value -= row.value;
      }
    } else {
      parent._squarify = rows = squarifyRatio(ratio, parent, x0, y0, x1, y1);
      rows.ratio = ratio;
    }
  }
  resquarify2.ratio = function(x) {
    return custom2((x = +x) > 1 ? x : 1);
  };
  return resquarify2;
})(phi);

// src/graph/treemap.ts
var [HEADING, LETTER2, LEVELS2] = [15, 5.6, 2];
var WRAPPER_SHARE = 0.85;
var Treemap = class {
  /** `open` is called for a click on a leaf. If it returns false, the map zooms into the leaf. */
  constructor(parent, titles, open = () => false) {
    this.titles = titles;
    this.open = open;
    this.path = add(parent, "toolbar");
    this.map = add(parent, "treemap");
    this.key = add(parent, "swatches");
    new ResizeObserver(() => this.draw()).observe(this.map);
  }
  titles;
  open;
  key;
  path;
  map;
  at = null;
  show(sizes) {
    this.go(treeOf(sizes));
  }
  go(branch) {
    this.at = branch;
    this.path.replaceChildren();
    const up = branch.parent;
    if (up) addButton(this.path, "up", "Up", () => this.go(up));
    addElement(this.path, "b", "what", branch.path || "All");
    addElement(this.path, "span", "caption", bytes(total(branch.bytes)));
    this.key.replaceChildren();
    for (const [category, title] of Object.entries(this.titles)) {
      const text = `${title} ${bytes(branch.bytes[category] ?? 0)}`;
      addElement(this.key, "span", "swatch", text).dataset.part = category;
    }
    this.draw();
  }
  draw() {
    if (!this.at || !this.map.clientWidth) return;
    const { clientWidth: width, clientHeight: height } = this.map;
    const laid = layOutTiles(this.at, width, height);
    this.map.replaceChildren();
    const svg = addShape(this.map, "svg", { width: `${width}`, height: `${height}` });
    const outward = [
      ...laid.leaves(),
      ...laid.descendants().filter((n) => n.children).reverse()
    ];
    for (const tile of outward.filter(({ depth }) => depth > 0)) {
      const { x0, y0, x1, y1, data, depth } = tile;
      const area = { x: `${x0}`, y: `${y0}`, width: `${x1 - x0}`, height: `${y1 - y0}` };
      if (data.category) {
        const cell = addShape(svg, "rect", {
          ...area,
          class: "actiscope-bytes-cell",
          "data-part": data.category
        });
        const owner = tile.parent?.data.branch?.path || "the root";
        addShape(cell, "title", {}).textContent = `${owner}: ${this.titles[data.category]}, ${bytes(data.size ?? 0)}`;
        const into = tile.ancestors().at(-2)?.data.branch;
        if (into)
          cell.addEventListener("click", () => {
            if (into.parts.size || !this.open(into.path)) this.go(into);
          });
        continue;
      }
      addShape(svg, "rect", {
        ...area,
        class: "actiscope-border",
        "stroke-width": depth > 1 ? "1" : "3"
      });
      const text = `${data.branch?.name} · ${bytes(tile.value ?? 0)}`;
      const y = depth > 1 ? y1 - 5 : y0 + 13;
      const fitting = [text, data.branch?.name ?? ""].find(
        (each) => each.length * LETTER2 < x1 - x0 - 8
      );
      if (fitting && y1 - y0 > HEADING * depth) addText(svg, `tile-${depth}`, fitting, x0 + 5, y);
    }
  }
};
function total(sizes) {
  return Object.values(sizes).reduce((sum, size) => sum + size, 0);
}
function treeOf(modules) {
  const grow = (name, parent) => {
    const path = parent?.path ? `${parent.path}.${name}` : name;
    return { name, path, parent, parts: /* @__PURE__ */ new Map(), bytes: {}, own: {} };
  };
  const root = grow("", null);
  for (const [path, sizes] of modules) {
    let branch = root;
    for (const name of path ? path.split(".") : []) {
      if (!branch.parts.has(name)) branch.parts.set(name, grow(name, branch));
      branch = branch.parts.get(name);
    }
    branch.own = sizes;
    for (let up = branch; up; up = up.parent) {
      for (const [category, size] of Object.entries(sizes))
        up.bytes[category] = (up.bytes[category] ?? 0) + size;
    }
  }
  return root;
}
function layOutTiles(branch, width, height) {
  const tiles = hierarchy(tileOf(branch, LEVELS2)).sum(({ size }) => size ?? 0).sort((a, b) => (b.value ?? 0) - (a.value ?? 0));
  return index().size([width, height])(tiles);
}
function tileOf(branch, levels) {
  const sizes = Object.entries(levels ? branch.own : branch.bytes).filter(([, size]) => size > 0);
  const cells = sizes.map(([category, size]) => ({ category, size }));
  const parts = levels ? partsOf(branch).map((each) => tileOf(each, levels - 1)) : [];
  return { branch, children: [...parts, ...cells] };
}
function partsOf(branch) {
  return [...branch.parts.values()].flatMap((part) => {
    if (!part.parts.size || total(part.bytes) < WRAPPER_SHARE * total(branch.bytes)) return [part];
    const own = total(part.own) ? [{ ...part, parts: /* @__PURE__ */ new Map(), bytes: part.own }] : [];
    return [
      ...own,
      ...partsOf(part).map((each) => ({ ...each, name: `${part.name}.${each.name}` }))
    ];
  });
}

// src/report/profile.ts
var [LEFT, RIGHT, PLOT, GAP, ROW2, NARROWEST] = [62, 104, 110, 10, 15, 3];
var HINT = "Tensors are in the model's order. Every row except zeros has a log scale, and NaN and Inf are magenta. Click a row's name to plot it.";
var sizeOf2 = (value) => value === null ? null : Math.abs(value);
var ROWS = {
  std: (tensor) => statisticOf(tensor, "std"),
  "|mean|": (tensor) => sizeOf2(statisticOf(tensor, "mean")),
  "abs-mean": (tensor) => statisticOf(tensor, "abs-mean"),
  "abs-max": (tensor) => {
    const [low, high] = [statisticOf(tensor, "min"), statisticOf(tensor, "max")];
    return low === null || high === null ? null : Math.max(-low, high);
  },
  "L2 norm": (tensor) => statisticOf(tensor, "L2 norm"),
  zeros: (tensor) => statisticOf(tensor, "zeros")
};
var DepthProfile = class {
  constructor(parent, open) {
    this.open = open;
    this.chart = add(parent, "profile");
    this.readout = add(parent, "readout", HINT);
    this.chart.addEventListener("pointerleave", () => write(this.readout, HINT));
    new ResizeObserver(() => this.draw()).observe(this.readout);
  }
  open;
  chart;
  readout;
  tensors = [];
  plotted = "std";
  show(tensors) {
    this.tensors = tensors;
    this.draw();
  }
  draw() {
    const width = this.readout.clientWidth - LEFT - RIGHT;
    if (width < NARROWEST) return;
    const columns = Math.min(this.tensors.length, Math.floor(width / NARROWEST));
    const height = PLOT + GAP + ROW2 * Object.keys(ROWS).length;
    this.chart.replaceChildren();
    const svg = addShape(this.chart, "svg", {
      width: `${LEFT + width + RIGHT}`,
      height: `${height}`
    });
    for (const [line, [name, read]] of Object.entries(ROWS).entries()) {
      const cells = cellsOf(this.tensors, columns, read);
      const scale = scaleOf(name, cells);
      const top = PLOT + GAP + ROW2 * line;
      const label = addText(svg, "row-name", name, LEFT - 6, top + 11);
      label.ariaCurrent = String(name === this.plotted);
      label.addEventListener("click", () => {
        this.plotted = name;
        this.draw();
      });
      addText(svg, "wire-names", scale.ends.join(" to "), LEFT + width + 6, top + 11);
      if (name === this.plotted) addFrame(svg, name, scale, width);
      for (const [column, cell] of cells.entries()) {
        const [x, across] = [LEFT + width * column / columns, width / columns];
        const group = this.addCell(svg, name, cell);
        const heat = addShape(group, "rect", box("heat", x, top, across, ROW2 - 1));
        heat.style.setProperty("--heat", `${100 * scale.place(cell.value ?? 0)}%`);
        if (name === this.plotted) addPoint(group, cell, scale, x, across);
      }
    }
  }
  addCell(svg, name, { first, value, many }) {
    const [number, tensor] = first;
    const state = isBroken(tensor) ? "broken" : value ? "" : "zero";
    const group = addShape(svg, "g", { "data-state": state, "data-statistic": name });
    const reading = value !== null && name === "zeros" ? percent(value) : numberText(value);
    const among = many > 1 ? `, the highest of ${many} neighbours` : "";
    const text = `${tensor.name}: ${isBroken(tensor) ? "NaN or Inf" : `${name} ${reading}${among}`}`;
    group.addEventListener("pointerenter", () => write(this.readout, text));
    group.addEventListener("click", () => this.open(number));
    return group;
  }
};
function cellsOf(tensors, columns, read) {
  const rank = ([, tensor]) => isBroken(tensor) ? Infinity : read(tensor) ?? -1;
  const edge = (column) => Math.floor(column * tensors.length / columns);
  return Array.from({ length: columns }, (_, column) => {
    const sharing = tensors.slice(edge(column), edge(column + 1));
    const first = sharing.reduce((most, each) => rank(each) > rank(most) ? each : most);
    const low = sharing.reduce((low2, [, each]) => Math.min(low2, read(each) || low2), Infinity);
    return { first, value: read(first[1]), low, many: sharing.length };
  });
}
function scaleOf(name, cells) {
  if (name === "zeros") return { ends: [share(0), share(1)], place: (value) => value };
  const highest = Math.max(...cells.map(({ value }) => value ?? 0)) || 1;
  const lowest = Math.min(highest, ...cells.map(({ low: low2 }) => low2));
  const spare = Math.sqrt(Math.max(10 * lowest / highest, 1));
  const [low, high] = [lowest / spare, highest * spare];
  const place = (value) => Math.max((Math.log(value) - Math.log(low)) / (Math.log(high) - Math.log(low)), 0);
  return { ends: [brief(low), brief(high)], place };
}
function box(name, x, y, width, height) {
  return {
    class: `actiscope-${name}`,
    x: `${x}`,
    y: `${y}`,
    width: `${width}`,
    height: `${height}`
  };
}
function addFrame(svg, name, { ends }, width) {
  addShape(svg, "rect", box("plot-frame", LEFT, 0, width, PLOT));
  addText(svg, "axis-name", name, LEFT - 6, PLOT / 2 + 4);
  addText(svg, "wire-names", ends[1], LEFT + width + 6, 9);
  addText(svg, "wire-names", ends[0], LEFT + width + 6, PLOT - 2);
}
function addPoint(group, cell, { place }, x, across) {
  const y = (value) => 5 + (PLOT - 10) * (1 - place(value));
  addShape(group, "rect", box("lane", x, 0, across, PLOT));
  if (cell.value === null) return;
  addShape(group, "path", {
    class: "actiscope-point",
    d: `M${x + across / 2} ${y(cell.value)}V${y(Math.min(cell.low, cell.value))}`,
    "stroke-width": `${Math.min(across + 1, 6)}`
  });
}

// src/report/summary.ts
var AT_A_TIME = 100;
function addSummary(sheet, { findings, metadata, models }, model, open) {
  const halves = add(sheet, "columns");
  addFacts(addSection(halves, "Contents"), model.facts);
  const architecture = addSection(halves, "Architecture");
  addFacts(architecture, model.architecture);
  for (const line of model.evidence) add(architecture, "advice", line);
  const found = addSection(sheet, "Findings");
  if (!findings.length) add(found, "caption", "No findings.");
  addSome(add(found, "listing"), findings, (list, { level, model: owner, tensor, text }) => {
    const row = add(list, "finding");
    row.dataset.level = level;
    const account = add(row, "remark");
    if (owner !== null && models.length > 1) addElement(account, "span", "caption", `${owner}: `);
    if (tensor !== null) addElement(account, "b", "what", `${tensor} `);
    account.append(text);
    if (tensor !== null) addButton(row, "show", "Show", () => open(owner, tensor));
  });
  if (Object.keys(metadata).length)
    addEntries(add(addSection(sheet, "Metadata"), "listing"), metadata);
}
function addSection(parent, title) {
  const section = addElement(parent, "section", "section");
  add(section, "section-title", title);
  return section;
}
function addFacts(parent, facts) {
  const table = add(parent, "facts");
  for (const [label, text] of facts) {
    add(table, "caption", label);
    add(table, "fact", text).dataset.label = label;
  }
}
function addSome(list, all, addOne) {
  for (const each of all.slice(0, AT_A_TIME)) addOne(list, each);
  const rest = all.slice(AT_A_TIME);
  if (!rest.length) return;
  const more = addButton(list, "more", `${count(rest.length)} more`, () => {
    more.remove();
    addSome(list, rest, addOne);
  });
}
function addEntries(parent, entries) {
  addSome(parent, Object.entries(entries), (list, [key, value]) => {
    const parts = value && typeof value === "object" ? Object.values(value) : [];
    const isShort = Array.isArray(value) && parts.length < 9 && !parts.some((v) => Object(v) === v);
    if (!parts.length || isShort) {
      const row = add(list, "entry");
      addElement(row, "span", "caption", `${key}: `);
      row.append(typeof value === "string" ? value : JSON.stringify(value));
      return;
    }
    const group = addElement(list, "details", "entries");
    const title = addElement(group, "summary", "entry", key);
    addElement(title, "span", "caption", ` (${count(parts.length)})`);
    group.addEventListener("toggle", () => addEntries(add(group, "inner"), value), { once: true });
  });
}

// src/report/plots.ts
var [AT_A_TIME2, LARGEST] = [18, 10];
var ALL = "all";
function addPlots(sheet, model, open) {
  const tensors = model.tensors.map((each) => {
    const path = model.layers[each.layer]?.[0] ?? "";
    return each.name.startsWith(path) ? each : { ...each, name: `${path}.${each.name}` };
  });
  const distinct = [...tensors.entries()].filter(([, { tiedTo }]) => !tiedTo);
  const measured = distinct.filter(([, each]) => each.histogram.length || each.nan || each.inf);
  if (measured.length) addValues(sheet, measured, open);
  else add(sheet, "caption", "No values were read, so only sizes are shown.");
  const sizes = add(sheet, "columns");
  const numbers = new Map(distinct.map(([number, { name }]) => [name, number]));
  const titles = { parameters: "parameters", buffers: "buffers" };
  const map = new Treemap(addSection(sizes, "Size by layer"), titles, (name) => {
    const number = numbers.get(name);
    if (number !== void 0) open(number);
    return number !== void 0;
  });
  map.show(distinct.map(([, t]) => [t.name, { [t.isBuffer ? "buffers" : "parameters"]: t.bytes }]));
  const lists = add(sizes, "section");
  const byDtype = /* @__PURE__ */ new Map();
  for (const [, { dtype, bytes: bytes2 }] of distinct)
    byDtype.set(dtype, (byDtype.get(dtype) ?? 0) + bytes2);
  addBars(addSection(lists, "Memory by dtype"), [...byDtype]);
  addBars(
    addSection(lists, "Largest tensors"),
    distinct.map(([number, { name, bytes: bytes2 }]) => [name, bytes2, () => open(number)]),
    LARGEST
  );
}
function addValues(sheet, measured, open) {
  const sorts = /* @__PURE__ */ new Map();
  for (const [, { use }] of measured) sorts.set(use, (sorts.get(use) ?? 0) + 1);
  const label = addElement(add(sheet, "filters"), "label", "choice", "Tensors");
  const chooser = addElement(label, "select", "choose");
  for (const [use, many] of [[ALL, measured.length], ...sorts])
    chooser.add(new Option(`${use} (${count(many)})`, use));
  const hidesTrouble = measured.some(([, each]) => each.use !== "weight" && isFlagged(each));
  chooser.value = sorts.has("weight") && !hidesTrouble ? "weight" : ALL;
  const profile = new DepthProfile(addSection(sheet, "Depth profile and statistics"), open);
  const distributions = addSection(sheet, "Distributions");
  const [pager, grid] = [add(distributions, "toolbar"), add(distributions, "multiples")];
  let [chosen, first] = [measured, 0];
  const turn = (by) => {
    if (first + by >= 0 && first + by < chosen.length) first += by;
    const shown = chosen.slice(first, first + AT_A_TIME2);
    write(place, `${count(first + 1)}–${count(first + shown.length)} of ${count(chosen.length)}`);
    grid.replaceChildren();
    for (const [number, tensor] of shown) {
      const tile = add(grid, "distribution");
      tile.title = tensor.name;
      tile.dataset.level = isFlagged(tensor) ? "warning" : "";
      tile.addEventListener("click", () => open(number));
      addTail(tile, tensor.name);
      addHistogram(tile, tensor);
    }
  };
  addButton(pager, "earlier", "‹", () => turn(-AT_A_TIME2)).ariaLabel = "Earlier tensors";
  addButton(pager, "later", "›", () => turn(AT_A_TIME2)).ariaLabel = "Later tensors";
  const place = add(pager, "caption");
  const choose = () => {
    [chosen, first] = [measured.filter(([, { use }]) => [ALL, use].includes(chooser.value)), 0];
    profile.show(chosen);
    turn(0);
  };
  chooser.addEventListener("change", choose);
  choose();
}
function addTail(parent, name) {
  addElement(add(parent, "tail"), "bdi", "own-name", name);
}
function addBars(parent, all, most = all.length) {
  const shown = all.sort((a, b) => b[1] - a[1]).slice(0, most);
  for (const [name, size, open] of shown) {
    const row = add(parent, "size-bar");
    row.title = name;
    if (open) row.addEventListener("click", open);
    addTail(row, name);
    add(add(row, "gauge"), "extent").style.width = `${100 * size / (shown[0]?.[1] || 1)}%`;
    add(row, "cell", bytes(size));
  }
}

// src/report/page.ts
var ReportPage = class {
  constructor(parent, content, ask) {
    this.content = content;
    this.ask = ask;
    this.root = addElement(parent, parent === document.body ? "main" : "div", "view");
    this.root.classList.add("actiscope-report");
    const header = add(this.root, "header");
    const title = add(header, "name", content.title);
    if (parent === document.body) Object.assign(title, { role: "heading", ariaLevel: "1" });
    this.subtitle = add(header, "subject");
    this.chooser = addElement(header, "select", "choose");
    this.chooser.ariaLabel = "Model";
    this.chooser.addEventListener("change", () => this.showModel(this.chooser.selectedIndex));
    this.tabs = add(this.root, "tabs");
    this.sheets = add(this.root, "sheets");
    this.detail = add(this.root, "detail");
    this.notice = add(this.root, "report-notice");
    this.notice.ariaLive = "polite";
    for (const { name, size } of "models" in content ? content.models : [])
      this.chooser.add(new Option(`${name} (${size})`));
    this.chooser.hidden = this.chooser.length < 2;
    if ("models" in content) this.showModel(0);
    else {
      write(this.subtitle, content.tally);
      this.markers = [new ChangeList(add(this.sheets, "sheet"), content.changes, this.open)];
    }
  }
  content;
  ask;
  root;
  tabs;
  sheets;
  detail;
  notice;
  chooser;
  subtitle;
  markers = [];
  model = 0;
  opened = -1;
  tab = "Summary";
  tell(notice) {
    write(this.notice, notice);
  }
  showOpened(model, number) {
    if (model !== this.model) this.showModel(model);
    this.opened = number;
    const tensor = "models" in this.content && this.content.models[model]?.tensors[number];
    if (tensor) showDetail(this.detail, tensor);
    for (const each of this.markers) each.mark(number);
  }
  open = (number) => {
    this.showOpened(this.model, number);
    this.ask(this.model, number);
  };
  showModel(number) {
    const report = this.content;
    const model = report.models[number];
    [this.model, this.chooser.selectedIndex, this.opened, this.markers] = [number, number, -1, []];
    for (const each of [this.tabs, this.sheets, this.detail]) each.replaceChildren();
    const family = model.architecture[0]?.[1];
    write(this.subtitle, family === "Unknown" ? model.size : `${family} · ${model.size}`);
    const openNamed = (owner, name) => {
      const home = report.models.findIndex((each) => each.name === owner);
      if (home !== this.model) this.showModel(home);
      this.open(report.models[home]?.tensors.findIndex((each) => each.name === name) ?? -1);
    };
    const builders = {
      Summary: (sheet) => addSummary(sheet, report, model, openNamed),
      Layers: (sheet) => this.markers.push(new LayerTree(sheet, model, this.open)),
      Graph: (sheet) => this.markers.push(addGraph(sheet, model.diagram, this.open)),
      Plots: (sheet) => addPlots(sheet, model, this.open)
    };
    const turns = Object.entries(builders).map(([title, build]) => {
      const sheet = add(this.sheets, "sheet");
      sheet.dataset.sheet = title;
      const tab = addButton(this.tabs, "tab", title, () => turnTo(title));
      return () => {
        sheet.hidden = title !== this.tab;
        press(tab, !sheet.hidden);
        if (sheet.hidden) return;
        if (!sheet.hasChildNodes()) build(sheet);
        for (const each of this.opened < 0 ? [] : this.markers) each.mark(this.opened);
      };
    });
    const turnTo = (title) => {
      this.tab = title;
      for (const turn of turns) turn();
    };
    const warnings = report.findings.filter(({ level }) => level === "warning").length;
    add(this.tabs, "spacer");
    if (warnings) {
      const text = `${count(warnings)} warning${warnings > 1 ? "s" : ""}`;
      addButton(this.tabs, "badge", text, () => turnTo("Summary")).dataset.level = "warning";
    }
    turnTo(this.tab);
  }
};

// src/report.ts
if (document.documentElement.classList.contains("actiscope-page")) {
  const content = document.getElementById("actiscope-content")?.textContent ?? "";
  new ReportPage(document.body, JSON.parse(content), () => {
  });
}
var report_default = {
  render({ model, el }) {
    const isDisconnected = watchKernel(model);
    const page = new ReportPage(
      el,
      JSON.parse(model.get("content")),
      (number, tensor) => {
        if (isDisconnected()) return page.tell(DISCONNECTED);
        page.tell(model.get("closed") || "Opening the tensor…");
        model.send({ model: number, tensor });
      }
    );
    new StaticPreview(el, model.get("preview"));
    const listeners = {
      "msg:custom": ({ notice }) => page.tell(notice || model.get("closed")),
      comm_live_update: () => isDisconnected() && page.tell(DISCONNECTED),
      "change:opened": () => {
        const [number, tensor] = model.get("opened");
        if (number !== void 0 && tensor !== void 0) page.showOpened(number, tensor);
      }
    };
    for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
    listeners["change:opened"]();
    return () => {
      for (const [event, listener] of Object.entries(listeners)) model.off(event, listener);
    };
  }
};
export {
  report_default as default
};
/*! Bundled license information:

@dagrejs/dagre/dist/dagre.esm.js:
  (*! For license information please see dagre.esm.js.LEGAL.txt *)
*/
