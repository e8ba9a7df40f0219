// src/jupyterlab.ts
var WIDGET = "application/vnd.jupyter.widget-view+json";
var DISCONNECTED = "The kernel has been restarted or shut down. Run the cell again.";
function watchKernel(model) {
  const layout = model.get("layout");
  const kernel = () => layout?.widget_manager?.context && layout.widget_manager.kernel?.id;
  const first = kernel();
  return () => layout?.comm_live === false || Boolean(first) && kernel() !== first;
}
function restoreOutputs(model) {
  const id = model.get("cell");
  const manager = model.get("layout")?.widget_manager;
  if (!(id && manager?.context)) return;
  let isFirst = true;
  model.on("msg:custom", (message) => {
    if (message.type !== "outputs") return;
    const cell = [...manager.context?.model?.cells ?? []].find((each) => each.id === id);
    const isLive = (widget) => manager.has_model?.(widget) ?? false;
    if (cell?.outputs) putBack(cell, message, isFirst ? isLive : null);
    isFirst = false;
  });
  model.send({ type: "reloaded", viewport: "" });
}
function putBack(cell, { widget, preview }, isLive) {
  const { outputs } = cell;
  const saved = Array.from({ length: outputs.length }, (_, at2) => outputs.get(at2).data);
  const isPreview = (at2) => String(saved[at2]?.["text/html"]).includes("actiscope-preview-");
  const output = (data) => ({ output_type: "display_data", data, metadata: {} });
  const own = saved.findIndex((each) => idOf(each) === idOf(widget));
  if (own >= 0 && isPreview(own + 1)) outputs.set(own + 1, output(preview));
  if (own >= 0 || !isLive) return;
  if (saved.some((each, at2) => isLive(idOf(each)) && !isPreview(at2 + 1))) return;
  const kept = cell.trusted ? outputs.toJSON() : [];
  const stale = saved.findIndex((one, at2) => idOf(one) && !isLive(idOf(one)) && isPreview(at2 + 1));
  kept.splice(stale < 0 ? kept.length : stale, 2, output(widget), output(preview));
  if (!cell.trusted) outputs.fromJSON([]);
  cell.trusted = true;
  outputs.fromJSON(kept);
}
function idOf(bundle) {
  return bundle[WIDGET]?.model_id ?? "";
}

// src/popup.ts
var FEATURES = "popup,width=1180,height=700";
var THEME = [
  ...["jp-layout-color1", "jp-ui-font-color1", "jp-ui-font-family", "jp-code-font-family"],
  ...["jp-brand-color1", "jp-error-color1", "jp-success-color1", "jp-warn-color1"],
  "colab-primary-surface-color"
];
function popups() {
  const page = window;
  page.actiscopePopups ??= /* @__PURE__ */ new Map();
  return page.actiscopePopups;
}
function popupOf(model) {
  const known = popups().get(model.get("pop_out_key"));
  return known && !known.closed ? known : null;
}
function openPopup(model, from) {
  const known = popupOf(model);
  const popup = known ?? window.open("", "", FEATURES);
  if (!popup) return false;
  popup.focus();
  if (known) return true;
  popups().set(model.get("pop_out_key"), popup);
  window.addEventListener("pagehide", () => popup.close());
  const page = popup.document;
  page.title = "actiscope";
  page.documentElement.lang = "en";
  page.body.className = "actiscope-alone";
  matchTheme(model, from);
  page.head.appendChild(page.createElement("style")).textContent = model.get("_css");
  showIn(popup, model);
  return true;
}
function takeOverPopup(model) {
  for (const [key, each] of [...popups()]) {
    const old = each.closed ? void 0 : each.actiscope;
    if (!(old?.isDisconnected() && model.get("cell") && old.model.get("cell") === model.get("cell")))
      continue;
    if (popupOf(model)) break;
    popups().delete(key);
    popups().set(model.get("pop_out_key"), each);
  }
  const popup = popupOf(model);
  if (popup && popup.actiscope?.model !== model) showIn(popup, model);
}
function matchTheme(model, from) {
  const body = popupOf(model)?.document.body;
  for (const name of body && from.isConnected ? THEME : [])
    body?.style.setProperty(`--${name}`, getComputedStyle(from).getPropertyValue(`--${name}`));
}
function showIn(popup, model) {
  popup.actiscope?.close?.();
  popup.document.body.replaceChildren();
  const code = model.get("_esm");
  const bundle = code ? new Blob([code], { type: "text/javascript" }) : import.meta.url;
  popup.actiscope = { model, bundle, isDisconnected: watchKernel(model) };
  const script = popup.document.createElement("script");
  script.type = "module";
  script.textContent = `
    const own = window.actiscope;
    const address = typeof own.bundle === "string" ? own.bundle : URL.createObjectURL(own.bundle);
    const widget = (await import(address)).default();
    if (own === window.actiscope && !own.close)
      own.close = widget.render({ model: own.model, el: document.body, alone: true });`;
  popup.document.head.append(script);
}

// src/dom.ts
var SVG = "http://www.w3.org/2000/svg";
var COPIED_MS = 1500;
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
function show(element, isShown) {
  if (element.hidden !== !isShown) element.hidden = !isShown;
}
function press(button, isOn) {
  if (button.ariaPressed !== String(isOn)) button.ariaPressed = String(isOn);
}
function whenChanged(rebuild) {
  let last;
  return (value) => {
    const now = JSON.stringify(value);
    if (now !== last) rebuild(value);
    last = now;
  };
}
function throttled(milliseconds) {
  let waiting = null;
  let isResting = false;
  const run = (job, isUrgent = false) => {
    waiting = isResting && !isUrgent ? job : null;
    if (!waiting) job();
    if (isResting) return;
    isResting = true;
    setTimeout(() => {
      isResting = false;
      if (waiting) run(waiting);
    }, milliseconds);
  };
  return run;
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
async function copyText(button, text, tell) {
  if (!text) return;
  try {
    await navigator.clipboard.writeText(text);
    write(button, "Copied");
    setTimeout(() => write(button, "Copy code"), COPIED_MS);
  } catch {
    tell(text);
  }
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
function addIconButton(parent, name, label, onClick) {
  const button = addButton(parent, name, "", onClick);
  button.classList.add("actiscope-icon");
  return Object.assign(button, { ariaLabel: label, title: label });
}
function addCheckbox(parent, text) {
  const label = addElement(parent, "label", "choice");
  const box = addElement(label, "input", "check");
  box.type = "checkbox";
  label.append(text);
  return box;
}

// src/cells.ts
var [BLANK, BROKEN, ZERO] = [0, 1, 2];
var FIRST_LEVEL = 3;
var LEVELS = 256 - FIRST_LEVEL;
var [MAGENTA, BLACK] = [
  [255, 0, 255, 255],
  [0, 0, 0, 255]
];
var LABEL_HEIGHT = 12;
var LabelledPlot = class {
  root;
  plot;
  canvas;
  labels;
  gaps;
  constructor(parent, name) {
    this.root = add(parent, name);
    this.labels = add(this.root, "side");
    this.plot = add(this.root, "plot");
    this.canvas = addElement(this.plot, "canvas", "cells");
    this.gaps = add(this.plot, "gaps");
  }
  /** Hatches the gaps in rows of equal height. Adjacent rows with equal gaps share elements. */
  hatch(rows, columns) {
    this.gaps.replaceChildren();
    let top = 0;
    for (const [row, gaps] of rows.entries()) {
      if (row + 1 < rows.length && String(gaps) === String(rows[row + 1])) continue;
      const [above, below] = [top / rows.length, 1 - (row + 1) / rows.length];
      for (const [start, stop] of gaps) {
        const sides = [above, 1 - stop / columns, below, start / columns];
        add(this.gaps, "hatch").style.inset = sides.map((share2) => `${100 * share2}%`).join(" ");
      }
      top = row + 1;
    }
  }
  cellAt(event, rows = 1, columns = 1) {
    const box = this.plot.getBoundingClientRect();
    return [
      indexAt((event.clientY - box.top) / box.height, rows),
      indexAt((event.clientX - box.left) / box.width, columns)
    ];
  }
  /** Labels evenly spaced rows, as many as there is room for. Returns the labels, by row. */
  labelRows(names) {
    const every = Math.ceil(names.length * LABEL_HEIGHT / (this.plot.clientHeight || 1));
    const rows = [...names.keys()].filter((at2) => at2 % every === Math.floor(every / 2));
    const labels = this.label(rows.map((at2) => [(at2 + 0.5) / names.length, names[at2] ?? ""]));
    return new Map(labels.map((label, at2) => [rows[at2], label]));
  }
  label(labels) {
    this.labels.replaceChildren();
    return labels.map(([share2, text]) => {
      const label = add(this.labels, "side-label");
      addElement(label, "bdi", "words", text);
      label.style.top = `${100 * share2}%`;
      label.title = text;
      return label;
    });
  }
};
function indexAt(share2, count3) {
  return Math.min(Math.max(Math.floor(share2 * count3), 0), count3 - 1);
}
function paint(canvas, cells, columns, colours) {
  const colourOf = (level) => typeof colours === "function" ? colours(level) : colours.subarray(4 * level, 4 * level + 4);
  const image = new ImageData(columns, cells.length / columns);
  for (const [at2, cell] of cells.entries()) {
    if (cell === BLANK) continue;
    image.data.set(
      cell === BROKEN ? MAGENTA : cell === ZERO ? BLACK : colourOf(cell - FIRST_LEVEL),
      4 * at2
    );
  }
  [canvas.width, canvas.height] = [image.width, image.height];
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}
function bytesOf(buffers) {
  return buffers.map((each) => new Uint8Array(each.buffer, each.byteOffset, each.byteLength));
}
var HeatMapKey = class {
  caption;
  ramp;
  ends;
  constructor(head) {
    this.caption = add(head, "readout");
    const low = add(head, "caption");
    this.ramp = addElement(head, "canvas", "ramp");
    this.ends = [low, add(head, "caption")];
  }
  show(colours, ends) {
    const levels = Uint8Array.from({ length: LEVELS }, (_, at2) => at2 + FIRST_LEVEL);
    paint(this.ramp, levels, LEVELS, colours);
    for (const [side, end] of this.ends.entries()) write(end, ends[side] ?? "");
  }
};
function marksText(cells, hatched) {
  const marks = [
    cells.includes(BROKEN) && "magenta: NaN or Inf",
    cells.includes(ZERO) && "black: exactly 0",
    hatched && `hatched: ${hatched}`
  ];
  return marks.map((each) => each ? ` · ${each}` : "").join("");
}
function cellText(cell, value) {
  const special = ["not known", "NaN or Inf", "exactly 0"][cell];
  return special ?? `≈ ${value((cell - FIRST_LEVEL) / (LEVELS - 1))}`;
}
function followPointer(area, cellAt, point, click) {
  area.addEventListener("pointermove", (event) => point(cellAt(event)));
  area.addEventListener("pointerleave", () => point(null));
  area.addEventListener("pointerdown", (event) => event.button === 0 && click(cellAt(event)));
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
function rangeEnds(low, high) {
  for (let digits = 2; digits <= 7; digits++) {
    const text = (value) => digits === 2 ? brief(value) : numberText(Number(value.toPrecision(digits)), digits);
    const error = Math.max(Math.abs(Number(text(low)) - low), Math.abs(Number(text(high)) - high));
    if (error <= (high - low) / 8) return [text(low), text(high)];
  }
  return [numberText(low), numberText(high)];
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
function age(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)} s ago`;
  if (seconds < 120) return `${Math.round(seconds)} s ago`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min ago`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h ago`;
  return `${Math.round(seconds / 86400)} days ago`;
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

// src/menus.ts
var SETTLING_MS = 600;
var Dropdowns = class {
  constructor(send) {
    this.send = send;
  }
  send;
  shows = [];
  menus = {};
  add(parent, name, title, hint = "") {
    const root = addElement(parent, "div", "menu");
    Object.assign(root, { hidden: true, title: hint }).dataset.menu = name;
    const caption = addElement(root, "span", "caption", title);
    caption.ariaHidden = "true";
    const select = addElement(root, "select", "select");
    select.ariaLabel = title;
    let settling;
    select.addEventListener("change", () => {
      this.send({ type: "choose", menu: name, key: select.value });
      clearTimeout(settling);
      settling = setTimeout(() => {
        settling = void 0;
        this.show(this.menus);
      }, SETTLING_MS);
    });
    const offer = whenChanged(([options, numbers]) => {
      select.replaceChildren(...options.map(([key, label]) => new Option(label, key)));
      for (let number = 0; number < numbers; number++) select.add(new Option(String(number)));
    });
    this.shows.push((menus) => {
      const menu = menus[name];
      show(root, menu);
      if (!menu || settling) return;
      select.ariaLabel = menu.title ?? title;
      write(caption, select.ariaLabel);
      offer([menu.options, menu.numbers ?? 0]);
      select.value = menu.chosen;
      select.disabled = select.length < 2;
    });
  }
  show(menus) {
    this.menus = menus;
    for (const each of this.shows) each(menus);
  }
};
var Popover = class {
  button;
  panel;
  constructor(parent, name, text) {
    this.button = addButton(parent, name, text, () => this.open(!this.isOpen));
    this.panel = addElement(parent, "div", `${name}-panel`);
    this.panel.classList.add("actiscope-popover");
    this.open(false);
    const viewport = parent.closest(".actiscope-view");
    viewport.addEventListener("pointerdown", ({ target }) => {
      const isOwn = [this.button, this.panel].some((each) => each.contains(target));
      if (!isOwn) this.dismiss();
    });
    for (const each of [this.button, this.panel]) {
      each.addEventListener("keydown", (event) => {
        if (event.key !== "Escape" || !this.isOpen) return;
        this.open(false);
        this.button.focus();
      });
    }
  }
  get isOpen() {
    return !this.panel.hidden;
  }
  /** Closes the panel, unless it is laid out in the page and so covers nothing. */
  dismiss() {
    if (this.isOpen && getComputedStyle(this.panel).position === "absolute") this.open(false);
  }
  open(isOpen) {
    show(this.panel, isOpen);
    this.button.ariaExpanded = String(isOpen);
  }
};

// src/findings.ts
var FindingList = class {
  constructor(toolbar, banners, send, openCharts) {
    this.send = send;
    this.openCharts = openCharts;
    this.popover = new Popover(toolbar, "badge", "No findings");
    this.popover.button.ariaLive = "polite";
    this.popover.panel.classList.add("actiscope-findings");
    this.line = add(banners, "main-finding");
    const words = add(this.line, "account");
    words.addEventListener("click", () => this.popover.open(true));
    this.headline = addElement(words, "b", "headline");
    const caption = addElement(words, "span", "caption", " ");
    this.since = addElement(caption, "span", "since");
    this.follows = addElement(caption, "span", "follows");
    const times2 = add(this.line, "before-after");
    this.before = addButton(times2, "before", "Before the problem", () => this.goTo(true));
    this.before.title = "Show the layer's last picture from before the problem began";
    this.after = addButton(times2, "after", "With the problem", () => this.goTo(false));
    this.after.title = "Show the picture in which the problem is visible";
    this.show = whenChanged((findings) => this.rebuild(findings));
    this.rebuild({ list: [], muted: 0 });
  }
  send;
  openCharts;
  show;
  popover;
  line;
  headline;
  since;
  follows;
  before;
  after;
  findings = [];
  named;
  selected = null;
  coverage = "";
  /** Says under the list what was measured. */
  showCoverage(text) {
    this.coverage = text ? `Measured: ${text}.` : "";
    const caption = this.popover.panel.querySelector(".actiscope-measured");
    if (caption) write(caption, this.coverage);
  }
  showSelected(tap) {
    if (tap === this.selected) return;
    this.selected = tap;
    this.nameOne();
  }
  goTo(isBefore) {
    if (!this.named) return;
    const { kind, tap, pass, firstPass } = this.named;
    this.send({ type: "finding", kind, tap, pass });
    if (isBefore) this.send({ type: "rewind", to: firstPass, picture: "before" });
  }
  /** Names the selected layer's finding, or else the cause of the most important one. */
  nameOne() {
    const list = this.findings;
    const first = mostImportant(list);
    const cause = first && list.filter((e, at2) => !e.isEffect && at2 <= list.indexOf(first)).pop();
    const own = mostImportant(list.filter(({ tap }) => tap === this.selected));
    const isOwn = own && own.tap !== cause?.tap && first && levelOf(own) === levelOf(first);
    const named = isOwn ? own : cause;
    this.named = named;
    show(this.line, named);
    this.line.dataset.level = first ? levelOf(first) : "";
    show(this.before, named?.hasBefore);
    write(this.after, named?.hasBefore ? "With the problem" : "Show layer");
    write(this.headline, named?.title ?? "");
    write(this.since, named ? sinceText(named) : "");
    write(this.follows, named?.isEffect ? `. Likely cause: ${cause?.title}` : "");
  }
  rebuild({ list, muted }) {
    this.findings = list;
    const { button, panel } = this.popover;
    const first = mostImportant(list);
    write(button, tally(list, muted));
    button.dataset.level = first ? levelOf(first) : "";
    panel.replaceChildren();
    for (const finding of list) this.addFinding(finding);
    if (!list.length)
      add(panel, "caption", muted ? "Every finding is muted." : "No findings so far.");
    add(panel, "measured", this.coverage);
    if (muted) addButton(panel, "unmute", `Unmute ${muted}`, () => this.send({ type: "mute" }));
    this.nameOne();
  }
  addFinding(finding) {
    const { kind, tap, pass } = finding;
    const row = add(this.popover.panel, "finding");
    row.dataset.level = levelOf(finding);
    if (finding.isEffect) row.dataset.effect = "";
    const go = () => {
      this.popover.dismiss();
      this.send({ type: "finding", kind, tap, pass });
      if (finding.chart != null) this.openCharts(finding.chart);
    };
    const body = add(row, "account");
    body.addEventListener("click", () => {
      if (!getSelection()?.toString()) go();
    });
    addElement(body, "b", "what", finding.title);
    addElement(body, "span", "caption", ` · ${finding.level}, ${sinceText(finding)}`);
    add(body, "evidence", finding.message);
    add(body, "advice", finding.advice);
    addButton(row, "show", "Show", go);
    addButton(row, "mute", "Mute", () => this.send({ type: "mute", kind, tap })).title = "Hide this kind of finding for this layer";
  }
};
function levelOf(finding) {
  return finding.ongoing ? finding.level : "over";
}
function mostImportant(list) {
  const notable = list.filter((each) => !each.isRoutine);
  return notable.find((each) => levelOf(each) === "warning") ?? notable[0];
}
function tally(list, muted) {
  const warnings = list.filter(({ level }) => level === "warning").length;
  const [number, word] = warnings ? [warnings, "warning"] : [list.length, "note"];
  if (number) return `${count(number)} ${word}${number > 1 ? "s" : ""}`;
  return muted ? `${count(muted)} muted` : "No findings";
}
function sinceText({ since, ongoing }) {
  return ongoing ? `since ${since}` : `began at ${since}, now over`;
}

// src/toolbar.ts
var PAUSE = { running: "Pause", pausing: "Pausing…", paused: "Resume", recorded: "", ended: "" };
function isOver(run) {
  return run?.[0] === "recorded" || run?.[0] === "ended";
}
var Toolbar = class {
  root;
  run;
  pause;
  why;
  reason;
  stepLayer;
  copy;
  frame = null;
  isRunning = true;
  constructor(parent, banners, actions) {
    const { send, popOut } = actions;
    this.root = add(parent, "buttons");
    this.run = add(this.root, "run");
    if (!actions.canPause) this.run.remove();
    this.pause = addButton(
      this.run,
      "pause",
      PAUSE.running,
      () => send({ type: "run", command: this.isRunning ? "pause" : "resume" })
    );
    this.pause.title = "Pause training before the next optimizer step, or resume it";
    addButton(this.run, "step", "Step", () => send({ type: "run", command: "step" })).title = "Train until just before the next optimizer step, and pause there";
    if (popOut) {
      addButton(this.root, "pop-out", "Pop out", (event) => popOut(event.shiftKey)).title = "Open this widget in a separate window. Hold Shift to get a browser window";
    }
    const more = new Popover(this.root, "more", "");
    more.button.classList.add("actiscope-icon");
    Object.assign(more.button, {
      ariaLabel: "More",
      title: "Save the picture, copy code for this tensor, or list the keyboard shortcuts"
    });
    addButton(more.panel, "save", "Save PNG", () => {
      more.open(false);
      send({ type: "save" });
    });
    this.copy = addButton(
      more.panel,
      "copy",
      "Copy code",
      () => copyText(this.copy, this.frame?.pane?.python ?? "", actions.tell)
    );
    addButton(more.panel, "list-keys", "Keys", () => {
      more.open(false);
      actions.press("?");
    });
    this.why = add(banners, "stopped");
    this.reason = add(this.why, "halt");
    this.reason.role = "status";
    this.stepLayer = addButton(
      this.why,
      "module",
      "Step a layer",
      () => send({ type: "run", command: "module" })
    );
    this.stepLayer.title = "Run until the next layer's forward returns, and pause there";
    this.showRun(null);
  }
  show(frame) {
    this.frame = frame;
    const code = frame.pane?.python ?? "";
    if (this.copy.title !== code) this.copy.title = code;
  }
  showRun(run) {
    const [state, why] = run ?? ["ended", ""];
    show(this.run, run && !isOver(run));
    this.isRunning = state === "running";
    write(this.pause, PAUSE[state]);
    press(this.pause, state === "paused");
    write(this.reason, why);
    show(this.why, why);
    show(this.stepLayer, state === "paused");
  }
  download(png) {
    const heading = this.frame?.heading;
    const when = heading?.when ? `pass ${heading.when.pass}` : "";
    const bytes2 = new Uint8Array(png.buffer, png.byteOffset, png.byteLength).slice();
    const name = [heading?.tap, heading?.kind, when].filter(Boolean).join(" ");
    download(new Blob([bytes2], { type: "image/png" }), `${name}.png`);
  }
};

// src/footer.ts
var RATE_WINDOW = 2e3;
var RECOMPUTED = /(?<=^|; )recomputed(?=$|[,;])/;
var ASKED_FOR = "it was asked for";
var NO_GPU_ROUTE = "no gpu route: ";
var ROUTES = {
  cpu: ["drawn on the CPU", "The CPU draws the pictures, in a separate process."],
  gpu: ["drawn on the GPU", "Tensors are copied to the CPU, and a GPU draws the pictures."],
  interop: ["drawn from GPU memory", "Tensors stay on the GPU, which draws the pictures."]
};
var Footer = class {
  constructor({ main, bottom }, hint = ", double-click to fit") {
    this.hint = hint;
    const remarks = add(main, "remarks");
    const marks = add(remarks, "marks");
    this.notes = add(remarks, "notes");
    const root = add(bottom, "footer");
    this.coverage = add(root, "coverage");
    const meters = add(root, "meters");
    this.rate = add(meters, "rate");
    this.rate.title = "How many new forward passes are shown each second";
    this.cost = add(meters, "cost");
    this.cost.title = "An estimate of how much actiscope slowed the last few seconds of training. It counts the hooks, the analysis and the pictures, but not time spent on a GPU. To lower it, pass every= or budget= to watch().";
    this.memory = add(meters, "memory");
    this.route = add(meters, "route");
    this.problem = add(bottom, "problem");
    this.showMarks = whenChanged((list) => {
      marks.replaceChildren();
      for (const [colour, text] of list)
        add(marks, "mark", text).style.setProperty("--mark", colour);
    });
  }
  hint;
  notes;
  coverage;
  rate;
  cost;
  memory;
  route;
  problem;
  showMarks;
  notice = "";
  lastPass;
  arrivals = [];
  countPass({ heading }) {
    const pass = heading?.when?.pass;
    if (pass !== this.lastPass) this.arrivals.push(performance.now());
    this.lastPass = pass;
  }
  show(frame) {
    const { update } = frame;
    show(this.rate, update.run && !isOver(update.run));
    this.showNotes(frame, update.squeezed && "image quality is lowered to suit the connection");
    write(this.cost, update.cost === null ? "" : `adds ${costText(update.cost)} to step time`);
    this.showMemory(update.bytes);
    this.showRoute(update.route);
    this.warn(update.problem ?? this.notice);
  }
  /** Says briefly what was measured, and what was left out. The findings' list has it in full. */
  showCoverage(text) {
    const [first = "", ...others] = (text ?? "").split("; ");
    const leftOut = others.filter(
      (each) => !/^(detailed|no residual|[\d,]+ (attention|router))/.test(each)
    );
    write(this.coverage, text ? `Measured: ${[first, ...leftOut].join("; ")}` : "");
  }
  showNotes({ heading, pane }, coarseness) {
    this.showMarks(pane?.legend.marks ?? []);
    const notes = [
      pane && pane.zoom > 1 && `zoom ${numberText(Number(pane.zoom.toFixed(1)))}×${this.hint}`,
      ...(pane?.notes ?? []).map((each) => each.replace(RECOMPUTED, "$& from queries and keys")),
      heading?.waveform === "too large" && "too little of the tensor was kept for a spectrogram",
      pane && coarseness
    ];
    write(this.notes, notes.filter(Boolean).join(" · "));
  }
  showRoute([name, reason]) {
    const [label = name, meaning = ""] = ROUTES[name] ?? [];
    write(this.route, label);
    const why = reason.includes(NO_GPU_ROUTE) ? "No GPU can be used for drawing. " : "";
    const details = reason === ASKED_FOR ? "" : `
Details: ${reason.replace(NO_GPU_ROUTE, "")}.`;
    this.route.title = `${why}${meaning} This does not change where the model runs.${details}`;
  }
  showMemory({ host, ring, process }) {
    const gpu = ring + (process ?? 0);
    write(this.memory, `RAM ${steady(host)}${gpu ? `, GPU ${steady(gpu)}` : ""}`);
    const parts = [
      `actiscope uses ${steady(host)} of RAM for its copies of tensors.`,
      ring && `It uses ${steady(ring)} of GPU memory for copies of the tensors on screen.`,
      process && `The process that draws the pictures uses about ${steady(process)} of GPU memory.`
    ];
    this.memory.title = parts.filter(Boolean).join("\n");
  }
  /** Shows a notice about something that the user just asked for, until it is replaced. */
  tell(notice) {
    this.notice = notice;
    this.warn(notice);
  }
  warn(problem) {
    write(this.problem, problem);
  }
  tick() {
    const now = performance.now();
    this.arrivals = this.arrivals.filter((time) => time > now - RATE_WINDOW);
    const rate = 1e3 * this.arrivals.length / RATE_WINDOW;
    write(this.rate, `${rate < 5 ? rate : Math.round(rate)} fps`);
  }
};
function costText(cost) {
  return cost < 1 ? percent(cost) : `${count(Math.round(100 * cost))}%`;
}
function steady(size) {
  return bytes(1e6 * Math.ceil(size / 1e6));
}

// src/framebuffer.ts
var PUT_OFF_MS = 300;
var FrameBuffer = class {
  /** `onShown` is called as each image appears, so that the text always matches the image. */
  constructor(parent, model, onEvent, onShown) {
    this.onShown = onShown;
    const theirs = createFrameBuffer();
    this.close = theirs.initialize({
      model: {
        get: (name) => model.get(name),
        on: (event, listener) => {
          if (event === "msg:custom") this.feed = listener;
        },
        set: () => {
        },
        save_changes: () => {
        },
        send: onEvent
      }
    });
    theirs.render({ el: parent });
    this.wrapper = parent.querySelector(".renderview-wrapper");
    this.image = parent.querySelector("img");
    this.keyCatcher = document.getElementById("rendercanvas-focus-element-container");
    this.keyCatcher?.lastElementChild?.setAttribute("aria-label", "Keys for the picture");
    this.image.alt = "The selected tensor";
    this.image.addEventListener("load", () => this.loaded());
    this.image.addEventListener("error", () => this.loaded());
  }
  onShown;
  wrapper;
  image;
  /**
   * A hidden element at the end of the page. jupyter_rfb focuses it when the picture is pressed.
   */
  keyCatcher;
  close;
  feed = () => {
  };
  loading = null;
  next = null;
  tensor = "";
  /** The tensor whose frames are being put off. */
  left = null;
  /** Puts off frames of the tensor on screen, which would hold up that of the user's new choice. */
  expectAnother() {
    this.left = this.tensor;
    setTimeout(() => {
      this.left = null;
      this.loadNext();
    }, PUT_OFF_MS);
  }
  show(frame, image) {
    this.tensor = JSON.stringify([frame.heading?.tap, frame.heading?.kind]);
    if (!image) {
      const latest = this.next ?? this.loading;
      if (latest) latest.frame = frame;
      else this.onShown(frame);
    } else {
      this.next = { frame, image, mimetype: frame.update.mimetype };
    }
    this.loadNext();
  }
  loadNext() {
    const picture = this.next;
    if (!picture || this.loading || this.tensor === this.left) return;
    this.next = null;
    this.loading = picture;
    const { buffer, byteOffset, byteLength } = picture.image;
    const own = new DataView(buffer.slice(byteOffset, byteOffset + byteLength));
    this.feed({ type: "framebufferdata", mimetype: picture.mimetype }, [own]);
  }
  loaded() {
    if (!this.loading || !this.image.src.startsWith("blob:")) return;
    const { frame } = this.loading;
    this.loading = null;
    this.onShown(frame);
    this.loadNext();
  }
};

// src/graph/builder.ts
var TYPING_MS = 120;
var MOST_SUGGESTIONS = 3e3;
var BlockBuilder = class {
  constructor(parent, main, ask, tell) {
    this.ask = ask;
    this.root = add(parent, "builder");
    this.names = addList(this.root, []);
    const first = add(this.root, "block");
    this.start = addElement(addElement(first, "label", "field", "Start from"), "input", "typed");
    this.start.setAttribute("list", this.names.id);
    this.start.addEventListener("input", () => this.sendSoon());
    this.startShape = add(first, "outcome");
    this.list = add(this.root, "blocks");
    this.palette = add(this.root, "palette");
    this.listing = add(main, "listing");
    this.listing.hidden = true;
    this.code = addElement(this.listing, "pre", "program");
    const copy = addButton(
      this.listing,
      "copy-program",
      "Copy code",
      () => copyText(copy, this.code.textContent ?? "", tell)
    );
  }
  ask;
  root;
  listing;
  start;
  startShape;
  list;
  palette;
  code;
  names;
  blocks = [];
  fieldsOf = {};
  shown = 0;
  /** Whether the user has worked here, or the kernel's chain has been taken over. */
  hasChain = false;
  timer;
  offer(palette) {
    this.fieldsOf = palette;
    this.palette.replaceChildren();
    for (const [kind, fields] of Object.entries(palette)) {
      addButton(this.palette, "add-block", `+ ${kind}`, () => {
        this.append({ kind, fields: {} }, fields);
        this.choose(this.blocks.length);
      });
    }
  }
  suggest(names) {
    this.names.replaceChildren(...names.slice(0, MOST_SUGGESTIONS).map((name) => new Option(name)));
  }
  /** Sends the chain to the kernel. An empty chain starts from `name`, the tensor on screen. */
  open(name) {
    if (!this.blocks.length && name) this.start.value = name;
    this.send();
  }
  show({ shapes, error, code, ...request }) {
    if (!this.hasChain) {
      this.hasChain = true;
      this.start.value = request.start;
      for (const block of request.blocks) this.append(block, this.fieldsOf[block.kind] ?? []);
      this.mark(request.shown);
    }
    const outcomes = [this.startShape, ...this.blocks.map(({ outcome }) => outcome)];
    for (const [position, outcome] of outcomes.entries()) {
      const shape = shapes[position];
      const isFailed = position === shapes.length;
      write(outcome, shape ? shapeText({ shape }) : isFailed ? error ?? "" : "");
      outcome.classList.toggle("actiscope-input-error", isFailed);
    }
    write(this.code, code);
  }
  append(block, fields) {
    const row = add(this.list, "block");
    const { kind } = block;
    addElement(row, "b", "what", kind);
    for (const field of fields) this.addField(row, field, block);
    addButton(row, "remove", "✕", (event) => {
      event.stopPropagation();
      row.remove();
      this.blocks = this.blocks.filter((each) => each.row !== row);
      this.choose(this.blocks.length);
    }).ariaLabel = `Remove ${kind}`;
    this.blocks.push({ block, row, outcome: add(row, "outcome") });
    for (const event of ["click", "focusin"]) {
      row.addEventListener(
        event,
        () => this.choose(this.blocks.findIndex((b) => b.row === row) + 1)
      );
    }
  }
  addField(row, field, block) {
    const { choices = [], isTensor: isTensor2 } = field;
    const label = addElement(row, "label", "field", field.name);
    const isChoice = choices.length > 0 && !isTensor2;
    const input = isChoice ? addElement(label, "select", "choose") : addElement(label, "input", "typed");
    const options = choices.map((choice) => new Option(choice));
    if (isChoice) input.append(...options);
    if (isTensor2) {
      const others = [...this.names.options].map(({ value }) => value);
      input.setAttribute("list", addList(row, [...choices, ...others]).id);
    }
    input.value = block.fields[field.name] ?? field.default;
    input.ariaLabel = field.name;
    input.addEventListener("input", () => {
      block.fields[field.name] = input.value;
      this.sendSoon();
    });
  }
  choose(shown) {
    this.mark(shown);
    this.sendSoon();
  }
  mark(shown) {
    this.shown = shown;
    for (const [n, { row }] of this.blocks.entries()) row.ariaCurrent = String(n + 1 === shown);
  }
  sendSoon() {
    clearTimeout(this.timer);
    this.timer = window.setTimeout(() => this.send(), TYPING_MS);
  }
  send() {
    this.hasChain = true;
    const blocks = this.blocks.map(({ block }) => block);
    this.ask({ do: "build", start: this.start.value, blocks, shown: this.shown });
  }
};
function addList(parent, names) {
  const list = addElement(parent, "datalist", "names");
  list.id = `actiscope-${Math.random().toString(36).slice(2)}`;
  list.append(...names.map((name) => new Option(name)));
  return list;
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

// src/graph/following.ts
var MEANINGS = {
  structure: "The coloured elements are connected to this one for any input and weights, given this pass's masks and indices. The grey ones are not.",
  gradient: "The colours are derivatives at this input. Grey means that the derivative is zero."
};
var FollowingPanel = class {
  constructor(parent, ask) {
    this.ask = ask;
    this.root = add(parent, "following");
    this.rebuild();
  }
  ask;
  root;
  following = null;
  mode = "step";
  show(following) {
    this.following = following;
    this.rebuild();
  }
  showMode(mode) {
    if (mode === this.mode) return;
    this.mode = mode;
    this.rebuild();
  }
  rebuild() {
    const { root, following, ask } = this;
    root.replaceChildren();
    root.hidden = this.mode === "blocks";
    root.classList.toggle("actiscope-idle", !following);
    if (!following) {
      add(root, "caption", "Click an element to see what it depends on, and what it affects.");
      return;
    }
    const head = add(root, "toolbar");
    addElement(head, "b", "element", following.element);
    addButton(head, "let-go", "Let go", () => ask({ do: "let go" })).title = "Stop following this element";
    const bar = add(root, "toolbar");
    const modes = [
      ["step", "This step"],
      ["reach", "Input to output"],
      ...following.sum ? [["sum", "The sum"]] : []
    ];
    for (const [what, text] of modes) {
      press(
        addButton(bar, `show-${what}`, text, () => ask({ do: "show", what })),
        what === this.mode
      );
    }
    add(bar, "spacer");
    for (const by of ["structure", "gradient"]) {
      press(
        addButton(bar, `by-${by}`, `By ${by}`, () => ask({ do: "follow", by })),
        by === following.by
      );
    }
    if (this.mode === "sum") {
      add(root, "sum", following.sum ?? "");
      return;
    }
    add(root, "meaning", MEANINGS[following.by]);
    const ends = [
      ["depends", "Depends on", following.inputs],
      ["affects", "Affects", following.outputs]
    ];
    for (const [name, lead, parts] of ends) {
      if (parts.length) addElement(add(root, name, `${lead} `), "code", "code", parts.join("; "));
    }
    for (const note of following.notes) add(root, "shortfall", note);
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

// src/graph/memory.ts
var PARTS = {
  parameters: "parameters",
  gradients: "gradients",
  optimizer: "optimizer state",
  saved: "saved for backward"
};
var CHART_HEIGHT = 110;
var MemoryMap = class {
  constructor(parent, ask) {
    this.ask = ask;
    this.root = add(parent, "memory-map");
    this.map = new Treemap(this.root, PARTS);
    this.peak = add(this.root, "peak");
    this.chart = add(this.root, "alive");
    new ResizeObserver(() => this.draw()).observe(this.chart);
  }
  ask;
  root;
  map;
  peak;
  chart;
  memory = null;
  show(memory) {
    this.memory = memory;
    this.map.show(memory.modules);
    this.draw();
  }
  draw() {
    if (this.memory && this.chart.clientWidth) this.drawChart(this.memory);
  }
  drawChart({ timeline, forward }) {
    this.chart.replaceChildren();
    const width = this.chart.clientWidth;
    const peak = timeline.reduce(
      (best, each, n) => each[1] > (timeline[best]?.[1] ?? 0) ? n : best,
      0
    );
    const [where = "", most = 0] = timeline[peak] ?? [];
    const summary = timeline.length ? `Memory in use peaks at ${bytes(most)}, at ${where}` : "";
    write(this.peak, summary);
    const x = (n) => width * n / Math.max(timeline.length, 1);
    const y = (size) => CHART_HEIGHT - (CHART_HEIGHT - 8) * size / (most || 1);
    const svg = addShape(this.chart, "svg", { width: `${width}`, height: `${CHART_HEIGHT + 14}` });
    const spans = [
      ["forward", 0, forward],
      ["backward", forward, timeline.length]
    ];
    for (const [name, from, to] of spans.filter(([, from2, to2]) => to2 > from2)) {
      const steps = timeline.slice(from, to).map(([, size], n) => `V${y(size)}H${x(from + n + 1)}`);
      const d = `M${x(from)} ${CHART_HEIGHT}${steps.join("")}V${CHART_HEIGHT}Z`;
      addShape(svg, "path", {
        class: "actiscope-area",
        "data-part": from ? "gradients" : "saved",
        d
      });
      addText(svg, "wire-names", name, x(from) + 2, CHART_HEIGHT + 11);
    }
    addShape(svg, "circle", {
      class: "actiscope-summit",
      cx: `${x(peak + 0.5)}`,
      cy: `${y(most)}`,
      r: "4"
    });
    const under = ({ offsetX }) => timeline[Math.floor(offsetX / width * timeline.length)];
    svg.addEventListener("pointermove", (event) => {
      const reading2 = under(event);
      if (reading2) write(this.peak, `${bytes(reading2[1])} at ${reading2[0]}`);
    });
    svg.addEventListener("pointerleave", () => write(this.peak, summary));
    svg.addEventListener(
      "click",
      (event) => this.ask({ do: "select", item: under(event)?.[2] ?? -1 })
    );
  }
};

// src/slider.ts
var SETTLING_MS2 = 600;
var Slider = class {
  input;
  movedAt = Number.NEGATIVE_INFINITY;
  constructor(parent, label, move) {
    this.input = addElement(parent, "input", "slider");
    this.input.type = "range";
    this.input.ariaLabel = label;
    this.input.addEventListener("input", () => {
      this.movedAt = performance.now();
      move(this.input.valueAsNumber);
    });
  }
  letGo() {
    this.movedAt = Number.NEGATIVE_INFINITY;
  }
  show(at2, last) {
    if (this.input.max !== String(last)) this.input.max = String(last);
    const isSettled = performance.now() > this.movedAt + SETTLING_MS2;
    if (isSettled && this.input.valueAsNumber !== at2) this.input.valueAsNumber = at2;
  }
};

// src/graph/stepper.ts
var STEP_MS = 800;
var BOX_ROOM2 = 44;
var Stepper = class {
  constructor(parent, ask) {
    this.ask = ask;
    this.root = add(parent, "stepper");
    const bar = add(this.root, "toolbar");
    addButton(bar, "previous", "‹", () => this.move(-1)).ariaLabel = "Previous operation";
    addButton(bar, "next", "›", () => this.move(1)).ariaLabel = "Next operation";
    this.play = addButton(bar, "animate", "Play", () => this.setPlaying(!this.isPlaying));
    this.slider = new Slider(bar, "Operation", (at2) => ask({ do: "go to", at: at2 }));
    this.where = add(bar, "position");
    const head = add(this.root, "toolbar");
    this.name = add(head, "node-name");
    this.places = addButton(
      head,
      "places",
      "Where elements go",
      () => ask({ do: "show", what: this.step?.mode === "places" ? "step" : "places" })
    );
    this.places.title = "Number the elements, to show where this operation moves each of them";
    this.places.hidden = true;
    this.source = add(this.root, "source");
    this.equation = add(this.root, "equation");
    Object.assign(this.equation, { tabIndex: 0, role: "group", ariaLabel: "Operands and results" });
    this.error = add(this.root, "raised");
    this.error.role = "alert";
  }
  ask;
  root;
  slider;
  play;
  where;
  places;
  name;
  source;
  equation;
  error;
  summary = null;
  step = null;
  timer;
  isPlaying = false;
  move(by) {
    this.setPlaying(false);
    this.slider.letGo();
    this.ask({ do: "step", by });
  }
  setPlaying(isPlaying) {
    clearTimeout(this.timer);
    this.isPlaying = isPlaying;
    write(this.play, isPlaying ? "Pause" : "Play");
    const isAtEnd = this.step && this.step.at + 1 >= this.step.total;
    if (isPlaying) this.ask(isAtEnd ? { do: "go to", at: 0 } : { do: "step", by: 1 });
  }
  showSummary(summary) {
    this.summary = summary;
  }
  show(step) {
    this.step = step;
    const { at: at2, forward, total: total2, node } = step;
    const isBackward = at2 >= forward;
    this.slider.show(at2, total2 - 1);
    const [number, of] = isBackward ? [at2 - forward, total2 - forward] : [at2, forward];
    write(
      this.where,
      `${isBackward ? "backward" : "forward"} ${count(number + 1)} of ${count(of)}`
    );
    this.name.replaceChildren();
    addElement(this.name, "b", "what", node?.name ?? "No tensor operation ran.");
    const remark = isBackward ? `gradients of ${this.summary?.loss}` : node?.detail;
    addElement(this.name, "span", "caption", ` ${remark ?? ""}`);
    this.places.hidden = !step.canPlace;
    press(this.places, step.mode === "places");
    this.source.replaceChildren();
    if (node?.line) addLine(this.source, node.line);
    this.showEquation(step);
    this.showError(step);
    clearTimeout(this.timer);
    if (at2 + 1 >= total2 || step.mode === "blocks") this.setPlaying(false);
    if (this.isPlaying) this.timer = window.setTimeout(() => this.setPlaying(true), STEP_MS);
  }
  showError({ node, refusal }) {
    const { error, errorLine } = this.summary ?? {};
    write(this.error, refusal ?? node?.error ?? (error ? `The pass ended with ${error}` : ""));
    if (node?.advice && !refusal) add(this.error, "usual-fix", node.advice);
    if (errorLine && !refusal && !node?.error) addLine(add(this.error, "source"), errorLine);
  }
  showEquation({ node }) {
    this.equation.replaceChildren();
    if (!node) return;
    const scale = scaleFor([...node.operands, ...node.results], BOX_ROOM2);
    for (const each of node.operands) addOperand(this.equation, each, scale);
    if (node.title) add(this.equation, "arrow", `${node.title} ${node.error ? "✕" : "→"}`);
    for (const each of node.results) addOperand(this.equation, each, scale);
    if (node.omitted) add(this.equation, "caption", `and ${count(node.omitted)} more`);
  }
};
function addLine(parent, { file, number, text }) {
  addElement(parent, "span", "caption", `${file}:${number} `);
  addElement(parent, "code", "code", text).title = text;
}
function addOperand(parent, operand, scale) {
  const root = add(parent, "operand");
  root.title = `${operand.name}, ${operand.dtype} ${operand.role}`;
  const [width, height] = boxSize(operand, scale);
  const svg = addShape(root, "svg", { width: `${width + 4}`, height: `${height + 4}` });
  addBox(svg, operand, scale, [2, 2], operand.clashes);
  const text = add(root, "operand-text");
  add(text, "operand-name", operand.name.split(".").slice(-2).join("."));
  const lengths = add(text, "lengths", operand.shape.length ? "" : "scalar");
  for (const [axis, length] of operand.shape.entries()) {
    if (axis) lengths.append(" × ");
    const name = operand.clashes.includes(axis) ? "clashing" : "length";
    addElement(lengths, "span", name, String(length)).title = operand.dims[axis] ?? "";
  }
  const rank = operand.shape.length;
  if (operand.hasWrongRank && !operand.clashes.length)
    addElement(lengths, "span", "clashing", ` (${rank} ${rank === 1 ? "axis" : "axes"})`);
}

// src/graph/explorer.ts
var KEYS2 = { ArrowLeft: -1, ArrowRight: 1 };
var TraceExplorer = class {
  constructor({ root, side: panel, main: parent }, ask, tell) {
    this.ask = ask;
    root.classList.add("actiscope-traced");
    panel.dataset.tab = "Graph";
    const side = add(panel, "aside");
    const tabs = add(side, "tabs");
    this.diagram = new Diagram(side, (item) => {
      this.clicked = this.diagram.folding?.lastIn(item) ?? item;
      ask({ do: "select", item: this.clicked });
    });
    this.memory = new MemoryMap(side, ask);
    this.builder = new BlockBuilder(side, parent, ask, tell);
    const pages = { Graph: this.diagram.root, Memory: this.memory.root, Build: this.builder.root };
    for (const [title, page] of Object.entries(pages)) {
      this.tabs.set(
        page,
        addButton(tabs, "tab", title, () => this.open(page))
      );
    }
    this.stepper = new Stepper(parent, ask);
    this.following = new FollowingPanel(parent, ask);
    for (const each of [this.diagram.root, this.stepper.root]) {
      each.addEventListener("keydown", (event) => this.onKey(event));
    }
    this.turnTo(this.diagram.root);
  }
  ask;
  isOpen = true;
  diagram;
  memory;
  builder;
  stepper;
  following;
  tabs = /* @__PURE__ */ new Map();
  step = null;
  /** The item last selected by a click. A clicked group shows its result but stays folded. */
  clicked = null;
  show({ graph, summary, step, following, memory, chain }) {
    if (graph) {
      this.diagram.show(graph);
      this.builder.suggest(graph.items.filter(({ tensor }) => tensor).map(({ name }) => name));
    }
    if (summary) {
      this.stepper.showSummary(summary);
      this.builder.offer(summary.palette);
    }
    if (following !== void 0) {
      this.following.show(following);
      const marks = following ? [[following.item, "here"], ...following.reached] : [];
      this.diagram.mark("influence", marks);
    }
    if (step) this.showStep(step);
    if (memory) this.memory.show(memory);
    if (chain) this.builder.show(chain);
  }
  close() {
    this.stepper.setPlaying(false);
  }
  showStep(step) {
    const { item } = step;
    const isNew = !this.step;
    const isFirst = isNew && step.at === 0 && !step.node?.error;
    const hasMoved = item !== this.step?.item;
    this.step = step;
    this.stepper.show(step);
    this.stepper.root.hidden = step.mode === "blocks";
    this.following.showMode(step.mode);
    this.builder.listing.hidden = step.mode !== "blocks";
    if (step.mode !== "blocks" && !this.builder.root.hidden) this.turnTo(this.diagram.root);
    if (step.mode === "blocks" && isNew) this.turnTo(this.builder.root);
    if (item === null || !hasMoved) return;
    this.diagram.mark("current", [[item, ""]]);
    if (!isFirst && item !== this.clicked) this.diagram.goTo(item, true);
    this.clicked = null;
  }
  open(page) {
    this.turnTo(page);
    if (page === this.memory.root) this.ask({ do: "memory" });
    if (page === this.builder.root) this.builder.open(this.step?.node?.results[0]?.name ?? "");
    else if (this.step?.mode === "blocks") this.ask({ do: "show", what: "step" });
  }
  turnTo(page) {
    for (const [each, tab] of this.tabs) {
      each.hidden = each !== page;
      press(tab, each === page);
    }
  }
  onKey(event) {
    const by = KEYS2[event.key];
    if (event.target instanceof HTMLInputElement) return;
    if (event.key === "Escape") this.ask({ do: "let go" });
    if (by === void 0) return;
    event.preventDefault();
    this.stepper.move(by);
  }
};

// src/graph/live.ts
var LEVELS3 = ["warning", "note", "over"];
var LiveGraph = class {
  side;
  status;
  diagram;
  modules = /* @__PURE__ */ new Map();
  findings = { list: [], muted: 0 };
  tap = null;
  constructor(tabs, parent, ask, select) {
    tabs.add("Graph", "The model's operations", (isChosen) => show(this.side, isChosen));
    this.side = add(parent, "aside");
    this.side.hidden = true;
    const head = add(this.side, "tabs");
    this.status = add(head, "graph-status");
    addButton(head, "record", "Record again", () => ask({ do: "record" }));
    this.diagram = new Diagram(this.side, (item) => {
      const tap = this.tapOf(item);
      if (tap) select(tap);
    });
    for (const level of LEVELS3.slice(0, 2)) {
      addElement(this.diagram.key, "span", "swatch", level).dataset.health = level;
    }
  }
  get isOpen() {
    return !this.side.hidden;
  }
  show({ graph, status }) {
    if (status) write(this.status, status);
    if (!graph) return;
    this.diagram.show(graph);
    const named = graph.items.map(
      ({ kind, name }, at2) => [kind === "module" ? name : "", at2]
    );
    this.modules = new Map(named.filter(([name]) => name));
    this.showFindings(this.findings);
    this.markSelected();
  }
  showFindings(findings) {
    this.findings = findings;
    const marks = findings.list.map((each) => [this.itemOf(each.tap), levelOf(each)]);
    this.diagram.mark(
      "health",
      marks.sort((a, b) => LEVELS3.indexOf(a[1]) - LEVELS3.indexOf(b[1]))
    );
  }
  showSelected(tap) {
    if (tap === this.tap) return;
    this.tap = tap;
    this.markSelected();
  }
  close() {
  }
  markSelected() {
    const item = this.itemOf(this.tap ?? "");
    this.diagram.mark("current", [[item, ""]]);
    if (item >= 0 && !this.diagram.folding?.isOpen(item)) this.diagram.goTo(item, false);
  }
  /** Returns a tap's item, or -1. An extra output, such as `attn[1]`, maps to its module. */
  itemOf(tap) {
    return this.modules.get(tap) ?? this.modules.get(tap.replace(/(\[\d+\]|\.\w+)$/, "")) ?? -1;
  }
  /** Returns an item's tap. A repeat maps to its last block, and an operation to its module. */
  tapOf(item) {
    const { folding } = this.diagram;
    if (!folding) return void 0;
    const last = folding.lastIn(item);
    const path = [...folding.around(last), last];
    const order = [...path.slice(path.indexOf(item)), ...folding.around(item).reverse()];
    return order.map((at2) => folding.item(at2)).find(({ kind }) => kind === "module")?.name;
  }
};

// src/header.ts
var LIVE_SECONDS = 2;
var MEANINGS2 = {
  live: "The picture follows training",
  idle: "No new picture has arrived in the last two seconds",
  paused: "Training is paused. Press Resume or Step to go on",
  frozen: "The picture is held while training goes on. Press Freeze again to release it",
  rewound: "This is an earlier step. The button beside the loss returns to the latest one",
  ended: "The run has ended",
  recorded: "This is a recording",
  "last picture": "The run has later steps, but pictures are not taken at every step"
};
var Header = class {
  root;
  /** Where the menus for the phase and the turn go. */
  menus;
  tap;
  subject;
  passLabel;
  age;
  lamp;
  constructor(parent, isHeading) {
    this.root = add(parent, "header");
    const what = add(this.root, "what-is-shown");
    this.tap = addElement(what, "span", "name");
    if (isHeading) Object.assign(this.tap, { role: "heading", ariaLevel: "1" });
    this.subject = addElement(what, "span", "subject");
    const when = add(this.root, "when-it-was");
    this.menus = add(when, "menus");
    this.passLabel = add(when, "pass-label");
    this.passLabel.title = "A step is one update of the weights, and a pass is one call of the model";
    this.age = add(when, "age");
    this.lamp = add(when, "lamp");
  }
  /**
   * `stopped` is a word for why no more frames can come, if that is so. `isBehind` says that the run
   * has later passes than the picture's.
   */
  show(frame, stopped, isBehind = false) {
    const heading = frame?.heading;
    const when = heading?.when;
    write(this.tap, heading?.tap ?? "");
    const kind = heading?.tap ? heading.title : "";
    write(this.subject, `${kind} ${frame?.pane?.slice ?? ""}`.trim());
    const hasMenu = !stopped && this.menus.querySelector("[data-menu=phase]:not([hidden])");
    const parts = when && [
      !hasMenu && when.phase,
      when.step !== null && `step ${count(when.step)}`,
      `pass ${count(when.pass)}`
    ];
    write(this.passLabel, parts?.filter(Boolean).join(" · ") ?? frame?.update.rewound?.[1] ?? "");
    const seconds = frame && when ? (performance.now() - frame.takenAt) / 1e3 : null;
    const state = stopped || stateOf(frame, seconds !== null && seconds < LIVE_SECONDS, isBehind);
    write(this.age, seconds === null || state === "live" ? "" : age(seconds));
    show(this.lamp, stopped || !frame?.pane || when);
    write(this.lamp, state);
    if (this.lamp.dataset.state !== state)
      Object.assign(this.lamp, { title: MEANINGS2[state] ?? "" }).dataset.state = state;
  }
};
function stateOf(frame, isRecent, isBehind) {
  const run = frame?.update.run?.[0];
  const states = {
    paused: run === "paused",
    frozen: frame?.update.frozen,
    rewound: frame?.update.rewound,
    ended: run === "ended",
    live: isRecent,
    recorded: run === "recorded",
    "last picture": isBehind
  };
  return Object.entries(states).find(([, holds]) => holds)?.[0] ?? "idle";
}

// src/keys.ts
function addKeyList(parent) {
  const list = add(parent, "keys");
  for (const [key, effect] of KEYS) {
    add(list, "key", key);
    add(list, "effect", effect);
  }
  Object.assign(list, { hidden: true, tabIndex: 0, role: "group", ariaLabel: "Keys" });
  return list;
}

// src/layout.ts
var Layout = class {
  constructor(root, isRun) {
    this.root = root;
    root.classList.add("actiscope-layout");
    root.classList.toggle("actiscope-of-run", isRun);
    if (window.top !== window) root.style.setProperty("--window", `${screen.availHeight - 150}px`);
    this.toolbar = add(root, "top");
    this.toolbar.hidden = !isRun;
    this.banners = add(root, "banners");
    const body = add(root, "body");
    this.side = add(body, "side-panel");
    this.main = add(body, "main");
    this.drawer = add(root, "drawer");
    this.bottom = add(root, "bottom");
  }
  root;
  toolbar;
  banners;
  side;
  main;
  drawer;
  bottom;
};

// src/legend.ts
var KEY_STEP = 0.05;
var KEYS3 = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };
var NARROWEST = 0.01;
var ColourBar = class {
  constructor(parent, send) {
    this.send = send;
    this.root = add(parent, "legend");
    const axis = add(this.root, "axis-box");
    axis.title = "A histogram of the values, above their colours. Bar heights are the square roots of the counts. Values beyond the colour limits are counted in the first or the last bar.";
    this.chart = addShape(axis, "svg", { preserveAspectRatio: "none" });
    this.bars = addShape(this.chart, "path", {});
    const bar = add(axis, "bar");
    this.handles = [0, 1].map((end) => this.addHandle(axis, end));
    const limits = add(axis, "limits");
    this.low = add(limits, "low");
    this.basis = add(limits, "basis");
    this.high = add(limits, "high");
    this.lock = addButton(this.root, "lock", "Lock", () => send({ type: "key", key: "l" }));
    this.lock.title = "Keep these colour limits, so that a change in scale is visible";
    this.showGradient = whenChanged((stops) => {
      bar.style.background = `linear-gradient(to right, ${stops.join()})`;
    });
    this.show(void 0, false);
  }
  send;
  root;
  chart;
  bars;
  handles;
  low;
  basis;
  high;
  lock;
  showGradient;
  legend;
  /** The legend as it was when a drag began. The axis stays fixed while the picture updates. */
  dragged;
  show(legend, locked) {
    this.root.style.visibility = legend ? "" : "hidden";
    this.legend = legend;
    if (!legend) return;
    for (const [end, label] of [this.low, this.high].entries()) {
      const limit = end ? legend.high : legend.low;
      write(label, `${numberText(limit)} ${legend.unit}`.trim());
      this.handles[end]?.setAttribute("aria-valuenow", String(limit));
    }
    this.lock.ariaPressed = String(locked);
    this.lock.style.visibility = legend.unit ? "hidden" : "";
    if (!this.dragged) this.draw(legend);
  }
  draw(legend) {
    const most = Math.max(...legend.counts, 1);
    const heights = legend.counts.map((n) => n ? Math.max(Math.sqrt(n / most), 0.04) : 0);
    const outline = heights.map((height) => `V${(1 - height).toFixed(3)}h1`).join("");
    this.chart.setAttribute("viewBox", `0 0 ${heights.length} 1`);
    this.bars.setAttribute("d", `M0 1${outline}V1z`);
    const width = 100 / legend.gradient.length;
    const steps = legend.gradient.map((colour, n) => `${colour} ${n * width}% ${(n + 1) * width}%`);
    this.showGradient(legend.stepped ? steps : legend.gradient);
    const from = legend.estimatedFrom;
    write(this.basis, from ? "limits estimated" : "");
    this.basis.title = from ? `The tensor is large, so the histogram and the colour limits are estimated from ${count(from)} evenly spaced values.` : "";
  }
  addHandle(axis, end) {
    const handle = add(axis, "handle");
    Object.assign(handle, { role: "slider", tabIndex: 0, title: "Drag to set this limit" });
    handle.ariaLabel = end ? "Upper colour limit" : "Lower colour limit";
    handle.style.left = `${100 * end}%`;
    handle.addEventListener("keydown", (event) => {
      const direction = KEYS3[event.key];
      if (!direction || !this.legend) return;
      event.preventDefault();
      this.move(this.legend, end, end + direction * KEY_STEP);
    });
    handle.addEventListener("pointerdown", (event) => {
      this.dragged = this.legend;
      handle.setPointerCapture(event.pointerId);
    });
    handle.addEventListener("pointermove", (event) => {
      if (!this.dragged) return;
      const { left, width } = axis.getBoundingClientRect();
      const share2 = this.move(this.dragged, end, (event.clientX - left) / width);
      handle.style.left = `${100 * Math.min(Math.max(share2, 0), 1)}%`;
    });
    handle.addEventListener("lostpointercapture", () => {
      this.dragged = void 0;
      handle.style.left = `${100 * end}%`;
      if (this.legend) this.draw(this.legend);
    });
    return handle;
  }
  /**
   * Sends the limits for a handle moved to `wanted`, a fraction of the bar, and returns the
   * fraction that was used. A handle moved past its end of the bar widens the range.
   */
  move(legend, end, wanted) {
    const other = legend.diverging ? 0.5 : 1 - end;
    const share2 = end ? Math.max(wanted, other + NARROWEST) : Math.min(wanted, other - NARROWEST);
    const limit = Number(valueAt(legend, share2).toPrecision(6));
    const opposite = legend.diverging ? -limit : end ? legend.low : legend.high;
    this.send({ type: "limits", low: end ? opposite : limit, high: end ? limit : opposite });
    return share2;
  }
};
function valueAt({ low, high, diverging, logRange }, share2) {
  let position = diverging ? 2 * share2 - 1 : share2;
  if (logRange) {
    position = Math.sign(position) * Math.expm1(Math.abs(position) * Math.log1p(logRange)) / logRange;
  }
  return diverging ? position * high : low + position * (high - low);
}

// src/link.ts
var DRIFT = 1e-3;
var CONFIRM_MS = 90;
var GESTURE_MS = 25;
var [FIRST_POLL_MS, POLL_GROWTH, LAST_POLL_MS] = [120, 1.3, 1e4];
var USELESS_LATER = ["seen", "overview", "pointer"];
var KernelLink = class {
  constructor(model, listener) {
    this.model = model;
    this.listener = listener;
    model.on("msg:custom", this.receive);
  }
  model;
  listener;
  name = Math.random().toString(36).slice(2);
  /** The smallest difference so far between arrival and sending time: clock offset plus latency. */
  quickest = Number.POSITIVE_INFINITY;
  heardAt = 0;
  unconfirmed = null;
  resting = false;
  isClosed = false;
  held = null;
  isHolding = false;
  pollTimer;
  /** Whether the kernel is sending to every viewport alike, as it does while it can hear none. */
  isUnheard = false;
  /**
   * Sends a request. Zooms and drags that follow each other closely are merged, because a gesture
   * makes more events than there are frames, and a message costs the kernel as much as a frame.
   */
  send(request) {
    if (this.isClosed) return;
    const { held } = this;
    if (held?.type === "zoom" && request.type === "zoom") {
      this.held = { ...request, factor: held.factor * request.factor };
    } else if (held?.type === "drag" && request.type === "drag") {
      this.held = { ...request, dx: held.dx + request.dx, dy: held.dy + request.dy };
    } else if (request.type === "zoom" || request.type === "drag") {
      if (held) this.post(held);
      this.held = request;
      if (!this.isHolding) this.release();
    } else {
      if (held && request.type !== "seen") {
        this.post(held);
        this.held = null;
      }
      this.post(request);
    }
  }
  release() {
    this.isHolding = this.held !== null;
    if (!this.held) return;
    this.post(this.held);
    this.held = null;
    setTimeout(() => this.release(), GESTURE_MS);
  }
  /** Asks for the messages that ColabOutbox (ui/notebook/colab.py) holds between cells. */
  expectReply(wait = FIRST_POLL_MS) {
    clearTimeout(this.pollTimer);
    if (this.model.get("front_end") !== "colab" || wait > LAST_POLL_MS) return;
    this.pollTimer = setTimeout(() => {
      this.post({ type: "poll" });
      this.expectReply(wait * POLL_GROWTH);
    }, wait);
  }
  post(request) {
    if (this.model.get("closed") || this.isUnheard && USELESS_LATER.includes(request.type))
      return;
    if (request.type !== "poll" && request.type !== "overview") this.expectReply();
    try {
      this.model.send({ ...request, viewport: this.name });
    } catch {
    }
  }
  /** Tells the kernel that a frame was shown, which lets it send more. */
  confirm(frame) {
    this.unconfirmed = frame;
    if (!frame || this.resting) return;
    this.send({ type: "seen", index: frame.update.index, delay: frame.delay });
    this.unconfirmed = null;
    this.resting = true;
    setTimeout(() => {
      this.resting = false;
      this.confirm(this.unconfirmed);
    }, CONFIRM_MS);
  }
  close() {
    this.model.off("msg:custom", this.receive);
    this.send({ type: "gone" });
    this.isClosed = true;
    clearTimeout(this.pollTimer);
  }
  receive = (message, buffers) => {
    this.expectReply();
    if (message.type === "roll call") this.listener.rollCall(message.index);
    else if (message.type !== "outputs" && [this.name, "*"].includes(message.viewport))
      this.dispatch(message, buffers);
  };
  dispatch(message, buffers) {
    const { listener } = this;
    const [first] = buffers;
    switch (message.type) {
      case "audio":
        if (first) listener.audio(message, first);
        break;
      case "file":
        if (first) listener.file(first);
        break;
      case "overview":
        listener.overview(message, buffers);
        break;
      case "ranks":
        listener.ranks(message.map, buffers);
        break;
      case "graph":
        listener.graph(parsed(first));
        break;
      case "notice":
        listener.notice(message.text);
        break;
      default:
        this.isUnheard = message.viewport === "*";
        listener.frame(
          this.frameOf(message, parsed(buffers.at(-1))),
          message.type === "framebufferdata" ? first : void 0
        );
    }
  }
  frameOf(update, panes) {
    const [heading, pane] = [update.panes[update.active], panes[update.active] ?? null];
    const delay = this.delayOf(update);
    const takenAt = performance.now() - 1e3 * ((heading?.when?.age ?? 0) + delay);
    return { update, heading, pane, panes, delay, takenAt };
  }
  /** Returns how many seconds longer an update took to arrive than the quickest one did. */
  delayOf(update) {
    const now = Date.now() / 1e3;
    const transit = now - update.timestamp;
    this.quickest = Math.min(this.quickest + DRIFT * (now - this.heardAt), transit);
    this.heardAt = now;
    return transit - this.quickest;
  }
};
function parsed(json) {
  return JSON.parse(new TextDecoder().decode(json));
}

// src/axes.ts
var ROLES2 = ["rows", "columns", "tiles", "slider", "mean", "max", "abs-max", "std"];
var AxisControls = class {
  title;
  dims;
  pattern;
  inputError;
  showNames;
  axes = [];
  constructor(sliders, panel, send) {
    this.title = add(panel, "options-title");
    const roles = add(panel, "roles");
    this.dims = new TextField(
      panel,
      "Names",
      (text) => send({ type: "type", field: "dims", text })
    );
    this.pattern = new TextField(
      panel,
      "Pattern",
      (text) => send({ type: "type", field: "pattern", text })
    );
    this.dims.input.title = "Type a name for each axis, such as: batch token feature";
    this.pattern.input.title = "Type an einops pattern to rearrange the tensor before it is drawn";
    this.pattern.input.placeholder = "b (h w) c -> b c h w, h=14";
    this.inputError = add(panel, "input-error");
    this.inputError.role = "alert";
    this.showNames = whenChanged((names) => {
      sliders.replaceChildren();
      roles.replaceChildren();
      this.axes = names.map((name) => new Axis(sliders, roles, name, send));
    });
  }
  show({ update, pane }) {
    if (pane) {
      this.showNames(pane.axes.map((axis) => axis.name));
      for (const [position, axis] of pane.axes.entries()) this.axes[position]?.show(axis);
      const hasNames = pane.axes.some((axis) => !/^axis\d/.test(axis.name));
      const isGuess = hasNames && update.guessed && !update.pattern;
      write(this.title, isGuess ? "Axes (their names are guessed)" : "Axes");
    }
    const [field, inputError] = update.inputError ?? [null, ""];
    const guess = update.guessed ? update.dims : "";
    if (this.dims.input.placeholder !== guess) this.dims.input.placeholder = guess;
    this.dims.show(update.guessed ? "" : update.dims, field === "dims");
    this.pattern.show(update.pattern, field === "pattern");
    write(this.inputError, inputError);
  }
};
var Axis = class {
  chip;
  length;
  slider;
  at;
  showRole;
  isSample = false;
  constructor(sliders, roles, name, send) {
    const row = add(roles, "menu");
    this.length = addElement(addElement(row, "span", "caption", `${name} `), "span", "length");
    const select = addElement(row, "select", "select");
    select.ariaLabel = `${name} axis`;
    select.addEventListener("change", () => send({ type: "role", axis: name, role: select.value }));
    this.chip = add(sliders, "chip");
    add(this.chip, "caption", name);
    this.slider = new Slider(
      this.chip,
      `${name} index`,
      (at2) => send({ type: "slide", axis: name, isSample: this.isSample, at: at2 })
    );
    this.slider.input.addEventListener("input", () => write(this.at, this.slider.input.value));
    this.at = add(this.chip, "at");
    this.showRole = whenChanged((role) => {
      const offered = /* @__PURE__ */ new Set([...ROLES2, role]);
      select.replaceChildren(...[...offered].map((each) => new Option(each, each)));
      select.value = role;
    });
  }
  show(axis) {
    this.isSample = axis.isSample;
    write(this.length, count(axis.length));
    this.showRole(axis.role);
    show(this.chip, axis.role === "slider" && axis.length > 1);
    this.slider.show(axis.at, axis.length - 1);
    write(this.at, String(axis.at));
  }
};
var TextField = class {
  input;
  showText;
  constructor(parent, name, enter) {
    const label = addElement(parent, "label", "menu");
    addElement(label, "span", "caption", name);
    this.input = addElement(label, "input", "typed");
    this.input.spellcheck = false;
    this.input.addEventListener("change", () => enter(this.input.value));
    this.showText = whenChanged((text) => {
      this.input.value = text;
    });
  }
  show(text, wrong) {
    this.showText(text);
    if (this.input.ariaInvalid !== String(wrong)) this.input.ariaInvalid = String(wrong);
  }
};

// src/panes.ts
var MOST_PANES = 4;
var Panes = class {
  constructor(parent, send) {
    this.send = send;
    this.root = add(parent, "panes");
  }
  send;
  root;
  panes = [];
  show({ update, panes }) {
    while (this.panes.length > update.panes.length) this.panes.pop()?.root.remove();
    while (this.panes.length < update.panes.length) {
      const key = String(this.panes.length + 1);
      this.panes.push(new Pane(this.root, () => this.send({ type: "key", key })));
    }
    const differ = (of) => new Set(update.panes.flatMap((heading) => of(heading) ?? [])).size > 1;
    const apart = {
      layer: !update.isLayer,
      kind: differ(({ kind }) => kind),
      phase: differ(({ when }) => when?.phase),
      pass: differ(({ when }) => when?.pass)
    };
    const [own, ...others] = [update.active, ...update.panes.keys()].map(
      (at2) => JSON.stringify([update.panes[at2]?.tap, update.panes[at2]?.kind, panes[at2]?.slice])
    );
    const isCopy = !apart.phase && others.filter((each) => each === own).length > 1;
    this.root.classList.toggle("actiscope-blank", !panes.some(Boolean));
    this.root.classList.toggle("actiscope-several", update.panes.length > 1);
    for (const [position, heading] of update.panes.entries()) {
      const pane = this.panes[position];
      pane?.place(heading, update.size, position === update.active);
      pane?.show(heading, panes[position] ?? null, apart, isCopy && position === update.active);
    }
  }
};
function inset([left, top, right, bottom], [width, height]) {
  const shares = [top / height, 1 - right / width, 1 - bottom / height, left / width];
  return shares.map((share2) => `${100 * share2}%`).join(" ");
}
var Pane = class {
  root;
  title;
  name;
  detail;
  extras;
  reason;
  mark;
  showTokens;
  constructor(parent, activate) {
    this.root = add(parent, "pane");
    this.title = addButton(this.root, "title", "", activate);
    const essentials = addElement(this.title, "span", "essentials");
    this.name = addElement(addElement(essentials, "b", "title-name"), "bdi", "words");
    this.detail = addElement(essentials, "span", "caption");
    this.extras = [0, 1, 2].map(() => addElement(this.title, "span", "caption"));
    this.reason = add(this.root, "reason");
    this.mark = add(this.root, "marked");
    const text = add(this.root, "text");
    text.tabIndex = 0;
    this.showTokens = whenChanged((tokens) => {
      text.hidden = !tokens;
      text.replaceChildren();
      for (const [index2, word, value, colour, ink] of tokens ?? []) {
        const shown = word.replaceAll("\n", "\\n").replaceAll("	", "\\t");
        const token = addElement(text, "span", "token", shown);
        token.title = `${value} at ${index2}`;
        token.style.background = colour;
        token.style.color = ink === "dark" ? "#000" : "#fff";
        if (word.includes("\n")) addElement(text, "br", "break");
      }
    });
  }
  place({ box, mark }, size, active) {
    this.root.style.inset = inset(box, size);
    show(this.mark, mark);
    if (mark) this.mark.style.inset = inset(mark, [box[2] - box[0], box[3] - box[1]]);
    press(this.title, active);
  }
  show(heading, pane, apart, isCopy) {
    const { when, tap, title } = heading;
    const time = when?.step == null ? `pass ${count(when?.pass ?? 0)}` : `step ${count(when.step)}`;
    const minus = pane?.notes.find((note) => note.startsWith("minus "));
    const { low = 0, high = 0, unit = "" } = pane?.legend ?? {};
    const range = pane?.min != null && `colours ${numberText(low)} to ${numberText(high)} ${unit}`.trim();
    const ending = isCopy && !minus ? "← now choose another layer" : range;
    const details = apart.layer ? [apart.kind && title, apart.phase && when?.phase, minus, ending] : [];
    const extras = [!apart.layer && minus, apart.pass && when && time, !apart.layer && range];
    write(this.name, apart.layer ? tap ?? "" : title);
    write(this.detail, details.filter(Boolean).join(" · "));
    for (const [at2, extra] of this.extras.entries()) write(extra, extras[at2] || "");
    const whole = [tap, title, when?.phase, minus, when && time, range].filter(Boolean).join(" · ");
    if (this.title.title !== whole) this.title.title = whole;
    write(this.reason, heading.message ?? "");
    this.showTokens(pane?.text ?? null);
  }
};

// src/options.ts
var [LEAST_GAMMA, MOST_GAMMA] = [1, 50];
var PictureControls = class {
  root;
  axes;
  play;
  waveform;
  nearest;
  tools;
  freeze;
  pin;
  unpin;
  layer;
  gamma;
  gammaText;
  rewound = 0;
  constructor(parent, menus, send, pressKey) {
    this.root = add(parent, "controls");
    const part = add(this.root, "part");
    const sliders = add(part, "sliders");
    menus.add(part, "channel", "Channel", "Show all of them as a grid, or only one");
    const button = (within, name, text, key, hint) => Object.assign(
      addButton(within, name, text, () => pressKey(key)),
      { title: hint, hidden: true }
    );
    this.play = button(part, "play", "", "p", "");
    this.waveform = button(part, "waveform", "", "w", "");
    this.nearest = addButton(
      part,
      "nearest",
      "Go to the nearest picture",
      () => send({ type: "rewind", to: this.rewound })
    );
    this.nearest.hidden = true;
    const tools = add(this.root, "tools");
    this.tools = tools;
    this.freeze = button(
      tools,
      "freeze",
      "Freeze",
      "f",
      "Hold this picture while training goes on"
    );
    this.pin = button(
      tools,
      "pin",
      "Compare",
      "n",
      "Keep this layer on screen, and open a second pane beside it"
    );
    this.unpin = button(tools, "unpin", "Close pane", "u", "Close the pane that is underlined");
    const six = "Show this layer's input, weight and output, with their gradients below";
    this.layer = button(tools, "layer", "Layer view", "a", six);
    const options = new Popover(tools, "options", "View options");
    const panel = add(options.panel, "option-group");
    menus.add(panel, "view", "View");
    menus.add(
      panel,
      "order",
      "Order",
      "Sort the channels by index, by sum of squares (energy), or by their number of zeros"
    );
    menus.add(
      panel,
      "minus",
      "Subtract",
      "Subtract this pass from later ones, or subtract another model's tensor"
    );
    menus.add(panel, "colours", "Colours");
    menus.add(
      panel,
      "scale",
      "Scale",
      "The log scale keeps the sign of each value. dB is 20 log10 |x|"
    );
    const gamma = add(panel, "menu");
    addElement(gamma, "span", "caption", "Gamma").ariaHidden = "true";
    gamma.title = "A gamma below 1 makes small values easier to see";
    this.gamma = new Slider(gamma, "Gamma", (at2) => send({ type: "gamma", gamma: at2 / 10 }));
    this.gamma.input.min = String(LEAST_GAMMA);
    this.gammaText = add(gamma, "gamma");
    this.axes = new AxisControls(sliders, add(options.panel, "option-group"), send);
  }
  show(frame) {
    const { update, heading, pane } = frame;
    this.axes.show(frame);
    show(this.tools, pane || update.panes.some(({ tap }) => tap));
    show(this.play, heading?.waveform === "spectrogram");
    show(this.waveform, heading?.waveform === "spectrogram" || heading?.waveform === "values");
    write(this.waveform, heading?.waveform === "values" ? "Spectrogram" : "Values");
    this.rewound = update.rewound?.[0] ?? 0;
    show(this.nearest, update.rewound && !pane);
    show(this.freeze, update.frozen || update.run && !isOver(update.run) && !update.rewound);
    press(this.freeze, update.frozen);
    show(this.pin, update.panes.length < MOST_PANES);
    show(this.unpin, update.panes.length > 1 && !update.isLayer);
    show(this.layer, update.run);
    press(this.layer, update.isLayer);
    this.gamma.show(Math.round(10 * update.gamma), MOST_GAMMA);
    write(this.gammaText, update.gamma.toFixed(1));
  }
  showPlaying(isPlaying) {
    write(this.play, isPlaying ? "Stop" : "Play Waveform");
  }
};

// src/profiles.ts
function addProfile(parent, { name, lows, highs, at: at2 }) {
  const finite = [...lows, ...highs].filter((value) => value !== null);
  const [least, most] = [Math.min(...finite), Math.max(...finite)];
  const range = finite.length ? `min ${numberText(least)}, max ${numberText(most)}` : "not finite";
  add(parent, "note", `along ${name}: ${range}`);
  const chart = addShape(parent, "svg", { viewBox: `0 0 ${lows.length} 1` });
  chart.setAttribute("preserveAspectRatio", "none");
  const height = (value) => most > least ? (most - value) / (most - least) : 0.5;
  let [line, broken, isJoined] = ["", "", false];
  for (const [position, low] of lows.entries()) {
    const [x, high] = [position + 0.5, highs[position] ?? null];
    if (low === null || high === null) broken += `M${x} 0V1`;
    else line += `${isJoined ? "L" : "M"}${x} ${height(low)}V${height(high)}`;
    isJoined = low !== null && high !== null;
  }
  addShape(chart, "path", { class: "actiscope-here", d: `M${at2 * lows.length} 0V1` });
  addShape(chart, "path", { class: "actiscope-broken", d: broken });
  addShape(chart, "path", { d: line });
}

// src/overlay.ts
var GAP = 14;
var Overlay = class {
  root;
  message;
  tip;
  value;
  index;
  where;
  note;
  showProfiles;
  panes;
  showLabels;
  pointer = null;
  hovering = false;
  constructor(parent, send) {
    this.root = add(parent, "overlay");
    const labels = add(this.root, "labels");
    this.panes = new Panes(this.root, send);
    this.message = add(this.root, "message");
    this.tip = add(this.root, "tip");
    this.value = add(this.tip, "value");
    this.index = add(this.tip, "index");
    this.where = add(this.tip, "where");
    this.note = add(this.tip, "note");
    const profiles = add(this.tip, "profiles");
    this.showProfiles = whenChanged((list) => {
      profiles.replaceChildren();
      for (const profile of list) addProfile(profiles, profile);
    });
    this.tip.hidden = true;
    this.showLabels = whenChanged(([list, [width, height]]) => {
      while (labels.childElementCount > list.length) labels.lastElementChild?.remove();
      const made = [...labels.children];
      for (const [position, [role, x, y, text]] of list.entries()) {
        const label = made[position] ?? add(labels, role);
        if (label.className !== `actiscope-${role}`) label.className = `actiscope-${role}`;
        write(label, text);
        const { style } = label;
        style.left = `${100 * x / width}%`;
        style.top = `${100 * y / height}%`;
      }
    });
  }
  say(message) {
    write(this.message, message);
    show(this.message, message);
  }
  show(frame) {
    const { update, heading, panes } = frame;
    this.say(update.panes.length === 1 && heading?.message || "");
    this.panes.show(frame);
    this.showLabels([panes.flatMap((pane) => pane?.labels ?? []), update.size]);
    const hover = panes.find((pane) => pane?.hover)?.hover;
    this.hovering = Boolean(hover);
    if (hover) {
      write(this.value, hover.value);
      write(this.index, hover.index);
      write(this.where, hover.where ?? "");
      write(this.note, hover.note);
      this.showProfiles(hover.profiles ?? []);
    }
    this.point(this.pointer);
  }
  point(at2) {
    this.pointer = at2;
    show(this.tip, at2 && this.hovering);
    if (!at2 || !this.hovering) return;
    const [x, y] = at2;
    const shift = (flip) => flip ? `calc(-100% - ${GAP}px)` : `${GAP}px`;
    const across = shift(x > this.root.clientWidth / 2);
    const down = shift(y > this.root.clientHeight / 2);
    this.tip.style.transform = `translate(${x}px, ${y}px) translate(${across}, ${down})`;
  }
};

// src/scalars.ts
function shareOf({ first, last, isLog }, pass) {
  const [at2, length] = [Math.min(Math.max(pass, first), last) - first + 0.5, last - first + 1];
  return isLog ? Math.log1p(at2) / Math.log1p(length) : at2 / length;
}
function passAt({ first, last, isLog }, share2) {
  const length = last - first + 1;
  const at2 = isLog ? Math.expm1(share2 * Math.log1p(length)) : share2 * length;
  return Math.min(Math.max(first + Math.floor(at2), first), last);
}
function timeLabels({ times: times2, end, isLog }, gaps) {
  const [first = end] = times2;
  const mostRise = 4 * (end - first) / times2.length + 1;
  const rises = times2.map((time, at2) => (times2[at2 + 1] ?? end) - time);
  const labels = /* @__PURE__ */ new Map();
  if (!isLog && rises.every((rise) => rise >= 0 && rise <= mostRise)) {
    const least = Math.max((end - first) / gaps, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = power * ([1, 2, 5].find((each) => each * power >= least) ?? 10);
    for (let time = gap * Math.ceil(first / gap); time < end; time += gap) {
      const next = [...times2, end].findIndex((each) => each >= time);
      labels.set(time, times2[next] === time ? next : next - 1);
    }
  } else {
    for (let tick = 0; tick < gaps; tick++) {
      const column = Math.round(tick * times2.length / gaps);
      const time = times2[column] ?? end;
      if (!labels.has(time) && time !== end) labels.set(time, column);
    }
  }
  return [...labels];
}
var ScalarChart = class {
  plot;
  ends;
  svg;
  broken;
  line;
  constructor(parent) {
    const range = add(parent, "range");
    this.ends = ["high", "scale", "low"].map((name) => add(range, `range-${name}`));
    this.plot = add(parent, "plot");
    this.svg = addShape(this.plot, "svg", { preserveAspectRatio: "none" });
    this.svg.ariaHidden = "true";
    this.broken = addShape(this.svg, "path", { class: "actiscope-broken-steps" });
    this.line = addShape(this.svg, "path", {});
  }
  show(scalar) {
    const { lows = [], highs = [], broken = [] } = scalar ?? {};
    const known = [...lows, ...highs].filter((each) => each !== null);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const isLog = low > 0 && high > 100 * low;
    const scaled = isLog ? Math.log : (value) => value;
    const y = (value) => 1 - (high > low ? (scaled(value) - scaled(low)) / (scaled(high) - scaled(low)) : 0.5);
    const points = lows.flatMap((least, at2) => {
      const most = highs[at2];
      return least === null || most == null ? [] : [most, least].map((each) => `${at2 + 0.5} ${y(each).toFixed(3)}`);
    });
    this.svg.setAttribute("viewBox", `0 0 ${lows.length || 1} 1`);
    this.broken.setAttribute("d", broken.map((at2) => `M${at2} 0h1v1h-1z`).join(""));
    this.line.setAttribute("d", points.length ? `M${points.join("L")}` : "");
    this.line.setAttribute("class", points.length === 2 ? "actiscope-lone-point" : "");
    const [bottom, top] = high > low ? rangeEnds(low, high) : ["", ""];
    const middle = high === low ? "constant" : isLog ? "log" : "";
    for (const [at2, text] of [top, middle, bottom].entries()) write(this.ends[at2], text);
  }
};

// src/tree.ts
var ROW = 20;
var SPARE_ROWS = 4;
var LEVELS4 = ["over", "note", "warning"];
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
        const known = LEVELS4.indexOf(this.levelsWithin.get(up) ?? "");
        if (level && LEVELS4.indexOf(level) > known) this.levelsWithin.set(up, level);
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

// src/taps.ts
var MOST_UNFOLDED = 30;
var COLUMNS = ["mean", "std", "abs_max", "zeros", "dead", "grad_rms"];
var SIGNALS = {
  attention_logit: "largest attention logit",
  attention_entropy: "least attention entropy",
  residual_rms: "residual stream RMS",
  token_similarity: "token similarity",
  logsumexp: "logits' log-sum-exp",
  expert_share: "busiest expert's share"
};
var STATISTICS = {
  std: "std",
  mean: "mean",
  abs_max: "abs-max",
  zeros: "zeros",
  dead: "dead",
  grad_rms: "grad RMS",
  update_ratio: "update / weight",
  ...SIGNALS
};
function reading(statistic, value) {
  if (value === "broken") return "NaN";
  if (value == null) return "";
  return ["zeros", "dead", "expert_share"].includes(statistic) ? share(value) : brief(value);
}
var TapTree = class extends Tree {
  unit = "step";
  statistic = "std";
  measured = /* @__PURE__ */ new Map();
  known = /* @__PURE__ */ new Set();
  constructor(parent, select, moved) {
    const titles = ["layer", "shape", "values", ...COLUMNS.map((each) => STATISTICS[each] ?? "")];
    super(parent, [...titles, "over time"], select, moved);
  }
  grow(branches) {
    const isLarge = branches.length > MOST_UNFOLDED;
    for (const [at2, [name]] of branches.entries()) {
      const isBlock = /\d$/.test(name) && branches[at2 + 1]?.[1] === at2;
      if (isLarge && isBlock && !this.known.has(name)) this.folded.add(name);
      this.known.add(name);
    }
    super.grow(branches);
  }
  showStatistics(rows, statistic, unit) {
    [this.measured, this.statistic, this.unit] = [new Map(Object.entries(rows)), statistic, unit];
    this.draw();
  }
  isOnlyAGroup(name) {
    const isContainer = /^Module(List|Dict)$/.test(
      this.branches.find(([e]) => e === name)?.[2] ?? ""
    );
    return isContainer && !this.measured.has(name);
  }
  stateOf(name) {
    return JSON.stringify([this.measured.get(name) ?? null, this.statistic, this.unit]);
  }
  fill(row, name) {
    const measured = this.measured.get(name);
    row.classList.toggle("actiscope-stale", Boolean(measured?.isStale));
    if (!measured) return;
    const time = `at ${this.unit} ${count(measured.time)}`;
    add(row, "cell", measured.isStale ? time : briefShape(measured)).title = shapeText(measured);
    addSmall(row, bars(measured.histogram), "bars");
    const addReading = (part, statistic) => {
      const value = measured.statistics[statistic];
      const cell = add(row, part, reading(statistic, value));
      cell.classList.toggle("actiscope-alarm", value === "broken");
      return cell;
    };
    for (const statistic of COLUMNS) addReading("cell", statistic);
    addSmall(row, spark(measured.spark), "spark");
    addReading("chosen", this.statistic).title = `${STATISTICS[this.statistic]} ${time}`;
  }
};
function sortedPositions(values, isLargestFirst) {
  const key = (at2) => {
    const value = values[at2];
    if (typeof value !== "number") return -Number.MAX_VALUE;
    return isLargestFirst ? -value : value;
  };
  return [...values.keys()].filter((at2) => values[at2] !== null).sort((a, b) => key(a) - key(b));
}
function spark(values) {
  const known = values.filter((each) => typeof each === "number");
  const [low, high] = [Math.min(0, ...known), Math.max(0, ...known)];
  const points = values.map((value, at2) => {
    if (typeof value !== "number") return "";
    const y = 1 - (value - low) / (high - low || 1);
    const start = typeof values[at2 - 1] === "number" ? "L" : "M";
    return `${start}${at2 / values.length} ${y}H${(at2 + 0.5) / values.length}`;
  });
  return points.join("");
}

// src/charts.ts
var INK = [91, 135, 189];
var [ROW2, TALLEST_OPEN, TALLEST_ALONE] = [13, 480, 180];
var Charts = class {
  /** `changed` is called when another chart is needed. An exported page cannot open a block. */
  constructor(parent, send, changed, canOpenBlocks) {
    this.send = send;
    this.changed = changed;
    this.canOpenBlocks = canOpenBlocks;
    this.root = add(parent, "overview");
    const head = add(this.root, "chart-head");
    this.key = new HeatMapKey(head);
    this.logTime = addCheckbox(head, "log-scale time axis");
    this.logTime.title = "Use a logarithmic time axis, which gives the first steps more room";
    this.logTime.addEventListener("change", changed);
    const charts = add(this.root, "charts");
    this.map = add(charts, "heat-map");
    this.distribution = new LabelledPlot(charts, "spread");
    this.listen(this.distribution, () => null);
    this.scalars = add(charts, "scalars");
    this.cursor = add(add(charts, "track"), "now");
    this.showCursor(null);
    this.layOut = whenChanged(() => this.addSections());
  }
  send;
  changed;
  canOpenBlocks;
  root;
  logTime;
  /** The block whose layers each have a row. */
  opened = null;
  key;
  map;
  distribution;
  scalars;
  cursor;
  layOut;
  sections = [];
  /** The title of the section that is tall enough for each of its rows to be named. */
  expanded = null;
  timeline = null;
  chart = null;
  buffers = [];
  pointed = null;
  showScalars(timeline, values) {
    this.timeline = timeline;
    if (this.root.hidden) return;
    this.scalars.replaceChildren();
    for (const scalar of timeline.scalars.slice(1)) {
      const row = add(this.scalars, "scalar");
      const label = add(row, "scalar-label");
      addElement(label, "span", "caption", `${scalar.name} `);
      addElement(label, "b", "words", values.find(([name]) => name === scalar.name)?.[1]);
      label.title = scalar.name;
      new ScalarChart(row).show(scalar);
    }
  }
  show(chart, buffers) {
    [this.chart, this.buffers] = [chart, buffers];
    this.layOut([chart?.sections, chart?.bands, this.expanded, this.map.clientWidth > 0]);
    const [colours, cells, inks] = bytesOf(buffers);
    show(this.distribution.root, chart?.distribution);
    this.describe();
    if (!(chart && colours && cells)) return;
    const { columns, legend, statistic } = chart;
    this.map.dataset.statistic = statistic;
    this.key.show(colours, [reading(statistic, legend[0]), reading(statistic, legend[1])]);
    for (const section of this.sections) {
      const { plot, first, bands } = section;
      paint(
        plot.canvas,
        cells.subarray(first * columns, (first + bands) * columns),
        columns,
        colours
      );
      plot.hatch(chart.gaps.slice(first, first + bands), columns);
      this.mark(section, chart);
    }
    if (chart.distribution && inks) {
      const [tap, low, high, isLog, gaps] = chart.distribution;
      this.distribution.hatch([gaps], columns);
      paint(this.distribution.canvas, inks, columns, (level) => [...INK, 24 + level * 0.9]);
      this.distribution.label([
        [0.14, brief(high)],
        [0.5, `${tap}: histogram${isLog ? ", log" : ""}`],
        [0.86, brief(low)]
      ]);
    }
  }
  showCursor(share2) {
    show(this.cursor, share2 !== null);
    this.cursor.style.left = `${100 * (share2 ?? 1)}%`;
  }
  addSections() {
    const { sections = [], bands: all = [] } = this.chart ?? {};
    const focused = this.map.contains(document.activeElement) && document.activeElement?.textContent;
    this.map.replaceChildren();
    let first = 0;
    this.sections = sections.map(([title, bands]) => {
      const plot = new LabelledPlot(this.map, "depth");
      const section = { plot, marks: add(plot.plot, "pins"), first, bands };
      const own = all.slice(first, first + bands);
      first += bands;
      const isOpen = !title || title === this.expanded;
      const tallest = title ? TALLEST_OPEN : TALLEST_ALONE;
      const height = Math.max(isOpen ? Math.min(ROW2 * bands, tallest) : 0, bands, 18);
      plot.root.style.height = `${height}px`;
      if (isOpen) this.labelRows(plot, own, title);
      if (title) {
        const button = this.addTitle(plot, title, own, isOpen);
        if (button.textContent === focused) button.focus();
      }
      this.listen(plot, (row) => section.first + row, bands);
      return section;
    });
  }
  addTitle(plot, title, own, isOpen) {
    const button = addButton(plot.labels, "section", "", () => {
      this.expanded = isOpen ? null : title;
      if (this.opened !== null) {
        this.opened = null;
        this.changed();
      }
      this.show(this.chart, this.buffers);
    });
    addElement(addElement(button, "span", "own"), "bdi", "words", title);
    const what = own[0]?.isBlock ? "block" : "layer";
    const size = `${count(own.length)} ${what}${own.length > 1 ? "s" : ""}`;
    if (!isOpen) addElement(button, "span", "caption", size);
    button.title = `${title}: a row for each ${what}, with the first at the top`;
    button.ariaExpanded = String(isOpen);
    return button;
  }
  labelRows(plot, own, title) {
    const labels = own.map(({ label }) => label);
    const cut2 = own[0]?.isBlock ? sharedPrefix(labels).slice(0, -1).lastIndexOf(".") + 1 : 0;
    const short = labels.map(
      (label) => label === title ? "its output" : label.slice(label.startsWith(`${title}.`) ? title.length + 1 : cut2)
    );
    for (const [at2, label] of plot.labelRows(short)) {
      const band = own[at2];
      label.title = band.label;
      if (!(band.isBlock && this.canOpenBlocks)) continue;
      label.classList.add("actiscope-opens");
      label.title = `Show each layer of ${band.label}`;
      label.addEventListener("click", () => {
        this.opened = this.expanded = band.label;
        this.changed();
      });
    }
  }
  mark({ marks, first, bands }, chart) {
    const isOwn = (band) => first <= band && band < first + bands;
    marks.replaceChildren();
    for (const band of chart.selected.filter(isOwn)) {
      const { style } = add(marks, "band");
      [style.top, style.height] = [`${100 * (band - first) / bands}%`, `${100 / bands}%`];
    }
    for (const [band, column, level] of chart.findings.filter(([band2]) => isOwn(band2))) {
      const pin = add(marks, "spot");
      pin.dataset.level = level;
      pin.style.top = `${100 * (band - first + 0.5) / bands}%`;
      pin.style.left = `${100 * (column + 0.5) / chart.columns}%`;
    }
  }
  listen(plot, bandOf, rows = 1) {
    const cellAt = (event) => {
      const [row, column] = plot.cellAt(event, rows, this.chart?.columns);
      return [bandOf(row), column];
    };
    const point = (cell) => {
      this.pointed = cell;
      this.describe();
    };
    followPointer(
      plot.plot,
      cellAt,
      point,
      ([band, column]) => this.send({ type: "cell", band, column })
    );
  }
  describe() {
    const { chart, timeline } = this;
    if (!(chart && timeline)) {
      write(this.key.caption, "This statistic has not been measured for any layer yet.");
    } else if (this.pointed) {
      const [at2, column] = this.pointed;
      const parts = [`${timeline.unit} ${count(timeline.times[column] ?? 0)}`];
      const band = chart.bands[at2 ?? -1];
      if (at2 !== null && band) {
        const isGap = chart.gaps[at2]?.some(([start, stop]) => start <= column && column < stop);
        const cell = bytesOf(this.buffers)[1]?.[at2 * chart.columns + column] ?? BLANK;
        const extreme = chart.statistic === "attention_entropy" ? "lowest" : "highest";
        const where = `${count(band.taps)} layers ${band.isBlock ? "in" : "from"} ${band.label}`;
        parts.push(isGap ? "not measured" : wordsFor(chart, cell));
        parts.push(band.taps === 1 ? band.first : `the ${extreme} of ${where}`);
      }
      write(this.key.caption, parts.join(" · "));
    } else {
      const hasGaps = chart.gaps.some((each) => each.length);
      const histogramGaps = chart.distribution?.[4].length ? "steps with no histogram, below" : "";
      const marks = marksText(
        bytesOf(this.buffers)[1] ?? new Uint8Array(),
        hasGaps ? "not measured" : histogramGaps
      );
      const title = `${STATISTICS[chart.statistic]}, by layer and ${timeline.unit}`;
      write(this.key.caption, title + marks);
    }
  }
};
function sharedPrefix(names) {
  let prefix = (names[0] ?? "").replace(/[^.]*$/, "");
  while (!names.every((name) => name.startsWith(prefix))) prefix = prefix.replace(/[^.]*\.$/, "");
  return prefix;
}
function wordsFor({ legend: [low, high, isLog], statistic }, cell) {
  return cellText(
    cell,
    (share2) => reading(statistic, isLog ? low * (high / low) ** share2 : low + share2 * (high - low))
  );
}

// src/tabs.ts
var Tabs = class {
  constructor(panel) {
    this.panel = panel;
    this.root = add(panel, "side-tabs");
  }
  panel;
  root;
  tabs = /* @__PURE__ */ new Map();
  /** Adds a tab. The first is chosen. `turn` is told whenever it is chosen or left. */
  add(title, hint, turn = () => {
  }) {
    const tab = addButton(this.root, "side-tab", title, () => this.choose(tab));
    tab.title = hint;
    this.tabs.set(tab, turn);
    if (this.tabs.size === 1) this.choose(tab);
    else press(tab, false);
  }
  choose(chosen) {
    this.panel.dataset.tab = chosen.textContent ?? "";
    for (const [tab, turn] of this.tabs) {
      press(tab, tab === chosen);
      turn(tab === chosen);
    }
  }
};

// src/layers.ts
var SORTS = {
  none: ["down", "Sort, largest first"],
  down: ["up", "Sort, smallest first"],
  up: ["none", "Back to the model's order"]
};
var LayerList = class {
  tabs;
  tree;
  statistic;
  time;
  sortButton;
  sort = "none";
  sortedBy = "";
  hasTree = false;
  unwell;
  /** `changed` is called when the list needs other rows or figures. */
  constructor(side, select, changed) {
    this.tabs = new Tabs(side);
    const root = add(side, "layers");
    const filters = add(root, "filters");
    const search = addSearch(filters, "Find a layer");
    const trainable = addCheckbox(filters, "trainable only");
    const filter = () => this.tree.filter(search.value, trainable.checked);
    search.addEventListener("input", filter);
    trainable.addEventListener("change", filter);
    const head = add(root, "list-head");
    this.time = add(head, "as-of");
    this.statistic = addElement(head, "select", "choose");
    this.statistic.ariaLabel = "Statistic";
    this.statistic.title = "The statistic that this list and the overview show over time";
    for (const [name, title] of Object.entries(STATISTICS))
      this.statistic.add(new Option(title, name));
    this.statistic.addEventListener("change", changed);
    this.sortButton = addIconButton(head, "sort", SORTS.none[1], () => {
      this.sort = SORTS[this.sort][0];
      const [, label] = SORTS[this.sort];
      Object.assign(this.sortButton, { ariaLabel: label, title: label }).dataset.sort = this.sort;
      changed();
    });
    this.tree = new TapTree(root, select, changed);
    this.tabs.add("Layers", "Each layer, with one statistic");
    this.tabs.add("Table", "Each layer, with all of its statistics", (isChosen) => {
      if (!isChosen && trainable.checked) trainable.click();
    });
  }
  get isSorted() {
    return this.sort !== "none";
  }
  show({ tree, rows, values, signals }, unit) {
    for (const option of this.statistic.options)
      option.hidden = option.disabled = option.value in SIGNALS && !signals.includes(option.value);
    if (tree) {
      this.tree.grow(tree);
      if (!this.hasTree) this.tree.reveal(this.unwell);
      this.hasTree = tree.length > 0;
    }
    const sortedBy = values ? `${this.statistic.value} ${this.sort}` : "";
    if (tree || sortedBy !== this.sortedBy || !this.tree.scroller.matches(":hover"))
      this.tree.arrange(values && sortedPositions(values, this.sort === "down"));
    if (sortedBy !== this.sortedBy) {
      this.tree.scroller.scrollTop = 0;
      if (!values) this.tree.reveal();
    }
    this.sortedBy = sortedBy;
    this.tree.showStatistics(rows, this.statistic.value, unit);
    const time = Math.min(...Object.values(rows).flatMap((row) => row.isStale ? [] : row.time));
    write(this.time, Number.isFinite(time) ? `at ${unit} ${count(time)}` : "");
  }
  /** Marks the layers that have findings, and scrolls to the first that gets a warning. */
  showFindings(list) {
    this.tree.showLevels(new Map([...list].reverse().map((each) => [each.tap, levelOf(each)])));
    const first = mostImportant(list);
    const unwell = first?.level === "warning" ? first.tap : void 0;
    if (unwell && !this.unwell && !this.tree.scroller.matches(":hover")) this.tree.reveal(unwell);
    this.unwell = unwell;
  }
};

// src/timeline.ts
var TICK_SPACING = 110;
var DRAG_MS = 40;
var END = 4;
var KEYS4 = {
  ArrowLeft: ",",
  ArrowDown: ",",
  ArrowRight: ".",
  ArrowUp: "."
};
var Timeline = class {
  /** `moved` is told where the cursor is, as a fraction of the axis, or null if at the latest pass. */
  constructor(parent, send, moved) {
    this.send = send;
    this.moved = moved;
    this.root = add(parent, "timeline");
    const head = add(this.root, "timeline-head");
    const reading2 = add(head, "timeline-reading");
    this.name = addElement(reading2, "span", "caption");
    this.value = addElement(reading2, "b", "scalar-value");
    this.when = addElement(reading2, "span", "scalar-step");
    const steps = add(head, "time-buttons");
    addIconButton(steps, "earlier", "Earlier", () => send({ type: "key", key: "," }));
    this.later = addIconButton(steps, "later", "Later", () => send({ type: "key", key: "." }));
    this.live = addButton(steps, "live", "Live", () => send({ type: "rewind", to: null }));
    this.live.hidden = true;
    this.buttons = add(head, "drawer-buttons");
    this.chart = new ScalarChart(this.root);
    const { plot } = this.chart;
    Object.assign(plot, { role: "slider", tabIndex: 0, ariaLabel: "Time", ariaValueNow: "0" });
    const rug = addShape(plot, "svg", { class: "actiscope-pictures", preserveAspectRatio: "none" });
    rug.ariaHidden = "true";
    this.pictures = addShape(rug, "path", {});
    this.cursor = add(plot, "now");
    this.pointer = add(plot, "time-tip");
    this.pointer.hidden = true;
    this.marks = add(this.root, "flags");
    this.ticks = add(this.root, "ticks");
    this.listen(plot);
  }
  send;
  moved;
  root;
  /** Where the buttons that open the drawer above it go. */
  buttons;
  name;
  value;
  when;
  later;
  live;
  chart;
  pictures;
  marks;
  ticks;
  cursor;
  pointer;
  axis = null;
  findings = [];
  /** The pass and the step on screen, and whether the user has chosen to stay there. */
  shown = null;
  time;
  isHeld = false;
  labelledWidth = 0;
  throttle = throttled(DRAG_MS);
  /** Whether the picture is from an earlier step than the run's last. */
  get isBehind() {
    return (this.time ?? Infinity) < (this.axis?.end ?? 0);
  }
  showAxis(axis) {
    this.axis = axis;
    this.chart.show(axis.scalars[0]);
    this.pictures.parentElement?.setAttribute("viewBox", `0 0 ${axis.times.length} 1`);
    this.pictures.setAttribute("d", axis.pictures.map((at2) => `M${at2 + 0.5} 0v1`).join(""));
    this.labelTimes(axis);
    this.placeMarks();
    this.placeCursor();
  }
  tick() {
    if (this.axis && this.ticks.clientWidth !== this.labelledWidth) this.labelTimes(this.axis);
  }
  showValue([name, value] = ["", ""]) {
    write(this.name, `${name || this.axis?.scalars[0]?.name || "No loss seen"} `);
    const [number = "", when = ""] = value.split(/(?= \()/);
    write(this.value, number);
    write(this.when, when);
  }
  showFindings(list) {
    this.findings = list.filter((each) => !each.isRoutine).reverse();
    this.marks.replaceChildren();
    for (const finding of this.findings) {
      const { kind, tap, pass, title, since } = finding;
      const go = () => this.send({ type: "finding", kind, tap, pass });
      const flag = addIconButton(this.marks, "flag", `${title}, since ${since}`, go);
      Object.assign(flag, { tabIndex: -1 }).dataset.level = levelOf(finding);
    }
    this.placeMarks();
  }
  showFrame({ update, heading }) {
    const { rewound, run, frozen } = update;
    show(this.live, rewound);
    write(this.live, isOver(run) ? "Latest" : "Live");
    this.later.toggleAttribute("disabled", !rewound);
    this.shown = heading?.when?.pass ?? rewound?.[0] ?? null;
    this.time = heading?.when?.step ?? heading?.when?.pass;
    this.isHeld = Boolean(rewound) || frozen;
    const text = rewound?.[1] ?? "latest";
    if (this.chart.plot.ariaValueText !== text) this.chart.plot.ariaValueText = text;
    this.placeCursor();
  }
  placeCursor() {
    const { axis, shown } = this;
    const isEarlier = axis && shown !== null && (this.isHeld || shown < axis.last);
    const share2 = isEarlier ? shareOf(axis, shown) : null;
    const left = `${100 * (share2 ?? 1)}%`;
    if (this.cursor.style.left === left) return;
    this.cursor.style.left = left;
    this.chart.plot.ariaValueNow = String(Math.round(100 * (share2 ?? 1)));
    this.moved(share2);
  }
  placeMarks() {
    const { axis } = this;
    for (const [at2, { firstPass }] of this.findings.entries()) {
      const flag = this.marks.children[at2];
      show(flag, axis && axis.first <= firstPass);
      if (axis) flag.style.left = `${100 * shareOf(axis, firstPass)}%`;
    }
  }
  labelTimes(axis) {
    const { first, last, times: times2, end, unit } = axis;
    this.labelledWidth = this.ticks.clientWidth;
    const gaps = Math.max(Math.floor(this.labelledWidth / TICK_SPACING), 1);
    const middle = last - first < times2.length ? 0.5 : 0;
    const labels = /* @__PURE__ */ new Map();
    for (const [time, column] of timeLabels(axis, gaps))
      if (column < 0.85 * times2.length) labels.set(time, (column + middle) / times2.length);
    this.ticks.replaceChildren();
    for (const [time, share2] of labels.set(end, 1)) {
      const { style } = add(this.ticks, "tick", `${share2 === 1 ? `${unit} ` : ""}${count(time)}`);
      style.left = `${100 * share2}%`;
      style.transform = `translateX(${share2 === 1 ? -100 : share2 === 0 ? 0 : -50}%)`;
    }
  }
  listen(plot) {
    const follow = (event) => {
      const { left, width } = plot.getBoundingClientRect();
      const share2 = Math.min(Math.max((event.clientX - left) / width, 0), 1);
      this.point(share2);
      if (!this.axis || !plot.hasPointerCapture(event.pointerId)) return;
      const to = share2 * width > width - END ? null : passAt(this.axis, share2);
      this.throttle(
        () => this.send({ type: "rewind", to, picture: event.shiftKey ? null : "nearest" })
      );
    };
    plot.addEventListener("pointerdown", (event) => {
      if (event.button === 0) plot.setPointerCapture(event.pointerId);
      follow(event);
    });
    plot.addEventListener("pointermove", follow);
    plot.addEventListener("pointerleave", () => show(this.pointer, false));
    plot.addEventListener("keydown", (event) => {
      const key = KEYS4[event.key];
      if (key) this.send({ type: "key", key });
      else if (event.key === "Home") this.send({ type: "rewind", to: 0 });
      else if (event.key === "End") this.send({ type: "rewind", to: null });
      else return;
      event.preventDefault();
    });
  }
  point(share2) {
    const { axis, pointer } = this;
    show(pointer, axis);
    if (!axis) return;
    const column = indexAt(share2, axis.times.length);
    const [scalar] = axis.scalars;
    const value = scalar?.broken.includes(column) ? "NaN or Inf" : scalar?.highs[column];
    const words = [
      `${axis.unit} ${count(axis.times[column] ?? 0)}`,
      value != null && `${scalar?.name} ${typeof value === "number" ? numberText(value) : value}`,
      axis.pictures.length > 0 && "drag to rewind; a tick marks a saved picture"
    ];
    write(pointer, words.filter(Boolean).join(" · "));
    pointer.style.left = `${100 * share2}%`;
    pointer.style.translate = `${-100 * share2}% 0`;
  }
};

// src/overview.ts
var PATIENCE_MS = 5e3;
var GATHER_MS = 60;
var Overview = class {
  constructor({ side, drawer, bottom }, send, isVisible, hasKernel) {
    this.send = send;
    this.isVisible = isVisible;
    this.hasKernel = hasKernel;
    const changed = () => this.askSoon();
    this.layers = new LayerList(side, (tap) => send({ type: "select", tap }), changed);
    this.charts = new Charts(drawer, send, changed, hasKernel);
    this.timeline = new Timeline(bottom, send, (share2) => this.charts.showCursor(share2));
    this.button = addButton(
      this.timeline.buttons,
      "open-overview",
      "Overview",
      () => this.setOpen(!this.isOpen)
    );
    this.button.title = "Show a heat map of every layer over time";
    this.setOpen(false);
  }
  send;
  isVisible;
  hasKernel;
  layers;
  timeline;
  charts;
  button;
  axis = null;
  askedAt = Number.NEGATIVE_INFINITY;
  isAfresh = true;
  wasJustOpened = false;
  isGathering = false;
  get isOpen() {
    return !this.charts.root.hidden;
  }
  /** Opens the charts, on the given statistic if there is one. */
  open(statistic = "") {
    if (statistic) this.layers.statistic.value = statistic;
    this.setOpen(true);
  }
  show(answer, buffers) {
    this.isAfresh = false;
    this.axis = answer.timeline ?? this.axis;
    if (answer.timeline) this.timeline.showAxis(answer.timeline);
    const [first] = this.axis?.scalars ?? [];
    this.timeline.showValue(answer.scalars.find(([name]) => name === first?.name));
    this.layers.show(answer, this.axis?.unit ?? "step");
    if (this.axis) this.charts.showScalars(this.axis, answer.scalars);
    if (answer.chart !== void 0) {
      this.charts.show(answer.chart, buffers);
      if (this.wasJustOpened) this.timeline.root.scrollIntoView({ block: "nearest" });
      this.wasJustOpened = false;
    }
    this.askedAt = Number.NEGATIVE_INFINITY;
    this.ask();
  }
  showFindings({ list }) {
    this.layers.showFindings(list);
    this.timeline.showFindings(list);
  }
  tick() {
    this.layers.tree.draw();
    this.timeline.tick();
    if (performance.now() > this.askedAt + PATIENCE_MS) this.ask();
  }
  setOpen(isOpen) {
    show(this.charts.root, isOpen);
    press(this.button, isOpen);
    this.wasJustOpened = isOpen && this.hasKernel;
    this.askSoon();
  }
  askSoon() {
    if (this.isGathering) return;
    this.isGathering = true;
    setTimeout(() => {
      this.isGathering = false;
      this.ask();
    }, GATHER_MS);
  }
  ask() {
    if (!this.isVisible()) {
      this.askedAt = Number.NEGATIVE_INFINITY;
      return;
    }
    this.askedAt = performance.now();
    this.send({
      type: "overview",
      statistic: this.layers.statistic.value,
      logTime: this.charts.logTime.checked,
      rows: this.layers.tree.inSight,
      afresh: this.isAfresh,
      isSorted: this.layers.isSorted,
      hasChart: this.isOpen,
      opened: this.charts.opened
    });
  }
};

// src/player.ts
var AudioPlayer = class {
  constructor(parent, send, onChange) {
    this.send = send;
    this.onChange = onChange;
    this.cursor = add(parent, "cursor");
    this.cursor.hidden = true;
  }
  send;
  onChange;
  cursor;
  context = null;
  source = null;
  frame = null;
  /** Identifies the tensor being played: the one on screen when the picture froze. */
  heard = null;
  get playing() {
    return this.context !== null;
  }
  /** Call this from a click or key handler: browsers let nothing else start a sound. */
  toggle() {
    if (this.playing) this.stop();
    else if (this.frame?.pane?.sound) {
      this.context = new AudioContext();
      this.send({ type: "play" });
      this.onChange();
    }
  }
  start({ rate, channels }, data) {
    const { context } = this;
    if (!context || this.source) return;
    if (!context.destination.maxChannelCount) {
      this.stop("There is no sound device to play on.");
      return;
    }
    const all = new Float32Array(
      data.buffer.slice(data.byteOffset, data.byteOffset + data.byteLength)
    );
    const length = all.length / channels;
    const buffer = context.createBuffer(channels, length, rate);
    for (let channel = 0; channel < channels; channel++) {
      buffer.getChannelData(channel).set(all.subarray(channel * length, (channel + 1) * length));
    }
    this.source = new AudioBufferSourceNode(context, { buffer });
    this.source.connect(context.destination);
    this.source.onended = () => setTimeout(
      () => context === this.context && this.stop(),
      1e3 * (context.outputLatency || 0)
    );
    this.source.start();
    this.follow(context, context.currentTime);
  }
  show(frame) {
    this.frame = frame;
    if (!this.playing) return;
    const { frozen } = frame.update;
    const { tap, kind, when } = frame.heading ?? {};
    const shown = JSON.stringify([tap, kind, when?.pass, frame.pane?.slice]);
    if (frozen) this.heard ??= shown;
    if (!frame.pane?.sound || this.heard && (!frozen || shown !== this.heard)) this.stop();
  }
  stop(problem) {
    if (!this.context) return;
    this.context.close();
    this.context = this.source = this.heard = null;
    this.cursor.hidden = true;
    this.send({ type: "stop" });
    this.onChange(problem);
  }
  follow(context, began) {
    const sound = this.frame?.pane?.sound;
    if (context !== this.context || !sound || !this.frame) return;
    const seconds = Math.max(context.currentTime - began - (context.outputLatency || 0), 0);
    const x = sound.start + (sound.end - sound.start) * seconds / sound.seconds;
    const [[left, top, right, bottom], [width, height]] = [sound.box, this.frame.update.size];
    this.cursor.hidden = x < left || x > right;
    Object.assign(this.cursor.style, {
      left: `${100 * x / width}%`,
      top: `${100 * top / height}%`,
      height: `${100 * (bottom - top) / height}%`
    });
    requestAnimationFrame(() => this.follow(context, began));
  }
};

// src/pointer.ts
var DOUBLE_CLICK_MS = 280;
var SLOP2 = 4;
function sendClicks(image, send) {
  let from = [0, 0];
  let waiting;
  image.addEventListener("pointerdown", (event) => {
    clearTimeout(waiting);
    from = [event.offsetX, event.offsetY];
  });
  image.addEventListener("click", ({ offsetX: x, offsetY: y, detail }) => {
    if (detail < 2 && Math.hypot(x - from[0], y - from[1]) < SLOP2) {
      waiting = window.setTimeout(() => send({ type: "click", x, y }), DOUBLE_CLICK_MS);
    }
  });
}

// src/preview.ts
var PATIENCE_MS2 = 3e3;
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
    const media = hasFrame || performance.now() < this.waitingSince + PATIENCE_MS2 ? "" : "not all";
    if (this.style.media !== media) this.style.media = media;
  }
};

// src/ranks.ts
var MOST_TICKS = 16;
var RankMapPanel = class {
  button;
  root;
  choice;
  key;
  strip;
  marks;
  ticks;
  map = null;
  cells = new Uint8Array();
  pointed = null;
  constructor(bar, parent, send, changed) {
    this.button = addButton(bar, "open-ranks", "Ranks", () => {
      this.open(this.root.hidden !== false);
      changed();
    });
    this.root = add(parent, "ranks");
    const head = add(this.root, "chart-head");
    this.choice = addElement(head, "select", "choose");
    this.choice.ariaLabel = "Statistic of the ranks";
    for (const name of ["std", "abs_max", "grad_rms"])
      this.choice.add(new Option(STATISTICS[name], name));
    this.choice.addEventListener("change", changed);
    this.key = new HeatMapKey(head);
    this.strip = new LabelledPlot(this.root, "depth");
    this.marks = add(this.strip.plot, "pins");
    this.ticks = add(this.root, "ticks");
    const { plot } = this.strip;
    const cellAt = (event) => this.strip.cellAt(event, this.map?.bands.length, this.map?.columns.length);
    followPointer(
      plot,
      cellAt,
      (cell) => this.point(cell),
      ([band, column]) => send({ type: "rank cell", band, column })
    );
    this.offer(false);
    this.point(null);
  }
  /** The chosen statistic, or null while the panel is closed. */
  get statistic() {
    return this.root.hidden ? null : this.choice.value;
  }
  offer(isJob) {
    this.button.hidden = !isJob;
    if (!isJob) this.open(false);
  }
  show(map, buffers) {
    const [colours, cells] = buffers;
    this.map = map;
    this.strip.root.style.visibility = this.ticks.style.visibility = map ? "" : "hidden";
    if (map && colours && cells) {
      this.cells = cells;
      paint(this.strip.canvas, cells, map.columns.length, colours);
      this.key.show(colours, [times(-map.span), times(map.span)]);
      this.strip.labelRows(map.bands.map(([first]) => first));
      this.labelRanks(map);
    }
    this.point(this.pointed);
  }
  open(isOpen) {
    this.root.hidden = !isOpen;
    press(this.button, isOpen);
  }
  labelRanks({ columns, rank, first }) {
    this.ticks.replaceChildren();
    this.marks.replaceChildren();
    add(this.ticks, "unit", "rank");
    const every = 2 ** Math.ceil(Math.log2(Math.max(columns.length / MOST_TICKS, 1)));
    for (const [at2, [low, high]] of columns.entries()) {
      const [left, width] = [100 * at2 / columns.length, 100 / columns.length];
      const isFirst = first.some((each) => low <= each && each <= high);
      if (at2 % every === 0) {
        const { style } = add(this.ticks, "tick", count(low));
        [style.left, style.transform] = [`${left + width / 2}%`, "translateX(-50%)"];
      }
      if (low <= rank && rank <= high) {
        const { style } = add(this.marks, "own-rank");
        [style.left, style.width] = [`${left}%`, `${width}%`];
      }
      if (isFirst && first.length < columns.length) {
        const flag = add(this.marks, "first-rank", columns.length > MOST_TICKS ? "" : "first");
        flag.style.left = `${left + width / 2}%`;
      }
    }
  }
  point(at2) {
    this.pointed = at2;
    write(
      this.key.caption,
      this.map ? this.words(this.map) : "Waiting for statistics from the ranks…"
    );
  }
  words({
    bands,
    columns,
    span,
    step,
    unit,
    furthest,
    compared
  }) {
    const when = `${unit} ${count(step)}`;
    const [band, column] = this.pointed ?? [-1, -1];
    const [taps, ranks] = [bands[band], columns[column]];
    if (!(taps && ranks)) {
      const [rank, tap, doublings] = furthest ?? [];
      const most = furthest ? ` · furthest: rank ${rank} at ${tap}, ${times(doublings ?? 0)}` : "";
      const key = marksText(this.cells, this.cells.includes(BLANK) ? "not known" : "");
      const [some, all] = compared.map(count);
      const median = some === all ? "ranks' median" : `median of ${some} of ${all} ranks`;
      return `relative to the ${median}, at ${when}${most}${key}`;
    }
    const cell = this.cells[band * columns.length + column] ?? 0;
    const value = cellText(cell, (share2) => times((2 * share2 - 1) * span));
    const range = ([first, last]) => first === last ? `${first}` : `${first} to ${last}`;
    return [`rank ${range(ranks)}`, range(taps), value, when].join(" · ");
  }
};
function times(doublings) {
  const size = 2 ** Math.abs(doublings);
  return `${doublings < 0 ? "÷" : "×"}${size < 1.1 ? size.toFixed(2) : brief(size)}`;
}

// src/statistics.ts
var STATISTICS2 = {
  shape: shapeText,
  dtype: (pane) => pane.dtype,
  device: (pane) => pane.device,
  min: (pane) => numberText(pane.min),
  max: (pane) => numberText(pane.max),
  mean: (pane) => numberText(pane.mean),
  std: (pane) => numberText(pane.std),
  zeros: (pane) => percent(pane.zeros / pane.counted),
  NaN: (pane) => count(pane.nan),
  Inf: (pane) => count(pane.inf)
};
var StatsPanel = class {
  cells = /* @__PURE__ */ new Map();
  constructor(parent) {
    const root = add(parent, "statistics");
    for (const name of Object.keys(STATISTICS2)) {
      const cell = add(root, "statistic");
      cell.dataset.name = name;
      add(cell, "caption", name);
      this.cells.set(name, add(cell, "number", "–"));
    }
  }
  show(pane) {
    for (const [name, cell] of this.cells) write(cell, (pane && STATISTICS2[name]?.(pane)) ?? "–");
    this.cells.get("NaN")?.classList.toggle("actiscope-alarm", Boolean(pane?.nan));
    this.cells.get("Inf")?.classList.toggle("actiscope-alarm", Boolean(pane?.inf));
  }
};

// src/wheel.ts
var PIXELS_PER_DOUBLING = 240;
var PIXELS_PER_UNIT = [1, 16, 400];
var GESTURE_MS2 = 400;
function zoomOnWheel(image, isZoomed, send, signal) {
  let scrolledAt = Number.NEGATIVE_INFINITY;
  let zoomedAt = Number.NEGATIVE_INFINITY;
  const onWheel = (event) => {
    const now = event.timeStamp;
    const zooms = event.deltaY < 0 || isZoomed() || now < zoomedAt + GESTURE_MS2;
    if (event.target !== image || now < scrolledAt + GESTURE_MS2 || !zooms) scrolledAt = now;
  };
  window.addEventListener("wheel", onWheel, { capture: true, passive: true, signal });
  image.addEventListener(
    "wheel",
    (event) => {
      if (scrolledAt === event.timeStamp) return;
      event.preventDefault();
      zoomedAt = event.timeStamp;
      const pixels = event.deltaY * (PIXELS_PER_UNIT[event.deltaMode] ?? 1);
      const factor = 2 ** (-pixels / PIXELS_PER_DOUBLING);
      send({ type: "zoom", factor, x: event.offsetX, y: event.offsetY });
    },
    { passive: false, signal }
  );
}

// src/viewport.ts
var TICK_MS = 250;
var READINGS_MS = 150;
var THIS_MACHINE = /^(localhost|127\.[\d.]+|\[::1\])$/;
var VS_CODE_FRAME_BYTES = 4e4;
function isVsCode() {
  return "vscodeThemeKind" in document.body.dataset;
}
var Viewport = class {
  constructor(parent, model, alone) {
    this.model = model;
    this.alone = alone;
    const isRun = model.get("is_run");
    const layout = new Layout(add(parent, "view"), isRun);
    const { toolbar, banners, side, main, drawer } = layout;
    this.root = layout.root;
    this.isDisconnected = watchKernel(model);
    const send = (request) => {
      if (request.type === "select") this.frames.expectAnother();
      this.link.send(request);
    };
    const tell = (text) => this.footer.tell(text);
    const press2 = (key) => this.press(key);
    this.link = new KernelLink(model, {
      frame: (frame, image) => {
        this.showRun(frame);
        this.frames.show(frame, image);
      },
      rollCall: (index2) => this.describeScreen(index2),
      graph: (parts) => this.graph?.show(parts),
      audio: (audio, data) => this.player.start(audio, data),
      notice: tell,
      file: (png) => this.toolbar.download(png),
      overview: (answer, buffers) => this.run?.overview.show(answer, buffers),
      ranks: (map, buffers) => this.run?.ranks.show(map, bytesOf(buffers))
    });
    const first = add(toolbar, "first-menus");
    this.menus = new Dropdowns(send);
    this.listsTaps = alone || model.get("front_end") === "marimo";
    if (this.listsTaps) this.menus.add(first, "tap", "Layer");
    if (this.listsTaps) this.menus.add(first, "kind", "Show");
    const remote = add(banners, "remote");
    this.menus.add(remote, "run", "Run");
    this.menus.add(remote, "rank", "Rank");
    const ask = (command) => send({ type: "graph", command });
    if (model.get("graph") === "trace") this.graph = new TraceExplorer(layout, ask, tell);
    if (isRun) {
      const isVisible = () => !document.hidden && this.isPartlyInSight && !this.hasStopped;
      const overview = new Overview(layout, send, isVisible, true);
      const findings = new FindingList(toolbar, banners, send, (chart) => overview.open(chart));
      const ranks = new RankMapPanel(remote, drawer, send, () => this.describeScreen());
      this.run = { findings, overview, ranks };
      const select = (tap) => send({ type: "select", tap });
      if (model.get("graph") === "live")
        this.graph = new LiveGraph(overview.layers.tabs, side, ask, select);
    }
    this.header = new Header(main, alone);
    this.menus.add(this.header.menus, "phase", "Phase");
    this.menus.add(
      this.header.menus,
      "turn",
      "Turn",
      "The model runs several times in each step. Choose which of those passes to show"
    );
    this.toolbar = new Toolbar(isRun ? toolbar : this.header.root, banners, {
      send,
      press: press2,
      tell,
      canPause: model.get("can_pause") !== false,
      ...alone ? {} : { popOut: (inBrowser) => this.popOut(inBrowser) }
    });
    this.frames = new FrameBuffer(
      add(main, "picture"),
      model,
      (event) => this.handle(event),
      (frame) => this.show(frame)
    );
    if (alone) {
      this.root.role = "main";
      if (this.frames.keyCatcher) this.root.append(this.frames.keyCatcher);
    }
    this.overlay = new Overlay(this.frames.wrapper, send);
    this.keyList = addKeyList(this.overlay.root);
    this.player = new AudioPlayer(this.overlay.root, send, (problem) => {
      tell(problem ?? "");
      this.showHeader();
    });
    if (this.graph instanceof TraceExplorer) main.append(this.graph.following.root);
    this.controls = new PictureControls(main, this.menus, send, press2);
    const readings = add(main, "readings");
    this.legend = new ColourBar(readings, send);
    this.statistics = new StatsPanel(readings);
    this.footer = new Footer(layout);
    this.preview = new StaticPreview(this.root, alone ? "" : model.get("preview"));
    this.overlay.say("Waiting for the kernel…");
    this.listen();
    this.tick();
  }
  model;
  alone;
  root;
  link;
  isDisconnected;
  menus;
  /** Whether the viewport draws the Layer and Show dropdowns itself. */
  listsTaps;
  toolbar;
  header;
  controls;
  /** The parts that only a run has. */
  run = null;
  graph = null;
  frames;
  overlay;
  legend;
  statistics;
  footer;
  player;
  preview;
  keyList;
  ending = new AbortController();
  frame = null;
  /** Whether the picture is in sight, and whether any part of the viewport is. */
  inSight = false;
  isPartlyInSight = false;
  isPointing = false;
  hasStopped = false;
  throttle = throttled(READINGS_MS);
  subject = "";
  described = "";
  dragFrom = null;
  close() {
    this.ending.abort();
    this.player.stop();
    this.graph?.close();
    this.frames.close();
    this.link.close();
  }
  listen() {
    const { signal } = this.ending;
    const describe = () => this.describeScreen();
    document.addEventListener("visibilitychange", describe, { signal });
    const expectAnother = ({ target }) => {
      const box = target.closest(".actiscope-dropdowns")?.parentElement;
      if (!box?.contains(this.root)) return;
      this.frames.expectAnother();
      this.link.expectReply();
    };
    document.addEventListener("change", expectAnother, { signal });
    const leave = () => this.link.send({ type: "gone", isPageClosing: true });
    window.addEventListener("pagehide", leave, { signal });
    const { wrapper } = this.frames;
    Object.assign(wrapper, { tabIndex: 0, role: "application" });
    wrapper.ariaLabel = "Picture. Press ? for its keys";
    this.root.dataset.lmSuppressShortcuts = "true";
    const onKey = (event) => {
      const isOurs = wrapper.contains(event.target) || event.target === document.body;
      const isOwn = event.target instanceof HTMLButtonElement || event.key === "Tab";
      if (!isOurs || isOwn || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.target === wrapper) event.preventDefault();
      this.press(event.key, event.shiftKey);
    };
    (this.alone ? document.documentElement : wrapper).addEventListener("keydown", onKey, {
      signal
    });
    this.root.addEventListener("keydown", (event) => {
      const isRunning = event.ctrlKey || event.metaKey || event.shiftKey && event.key === "Enter";
      if (!this.alone && !isRunning) event.stopPropagation();
    });
    this.frames.image.addEventListener("pointerup", () => {
      wrapper.focus({ preventScroll: true, focusVisible: false });
    });
    sendClicks(this.frames.image, (request) => this.link.send(request));
    const isZoomed = () => (this.frame?.pane?.zoom ?? 1) > 1;
    zoomOnWheel(this.frames.image, isZoomed, (request) => this.link.send(request), signal);
    const timer = setInterval(() => this.tick(), TICK_MS);
    const observer = new IntersectionObserver((entries) => {
      this.isPartlyInSight = entries.at(-1)?.isIntersecting ?? false;
      this.run?.overview.tick();
    });
    observer.observe(this.root);
    signal.addEventListener("abort", () => {
      observer.disconnect();
      clearInterval(timer);
    });
  }
  show(frame) {
    this.frame = frame;
    this.link.confirm(frame);
    this.player.show(frame);
    this.showHeader();
    this.overlay.show(frame);
    this.controls.show(frame);
    this.toolbar.show(frame);
    this.run?.overview.timeline.showFrame(frame);
    this.footer.countPass(frame);
    const { heading, pane, update } = frame;
    const subject = JSON.stringify([
      [heading?.tap, heading?.kind, update.rewound, update.frozen, update.locked, update.problem],
      [pane?.shape, pane?.slice, pane?.legend.low, pane?.legend.high, Boolean(pane?.nan)]
    ]);
    const showReadings = () => {
      this.legend.show(pane?.legend, update.locked);
      this.statistics.show(pane);
      this.footer.show(frame);
    };
    this.throttle(showReadings, subject !== this.subject);
    this.subject = subject;
  }
  /** Shows the run's state as soon as a frame arrives, since its image may be skipped. */
  showRun({ update, heading }) {
    const tap = heading?.tap ?? null;
    if (update.menus) this.menus.show(update.menus);
    if (!this.run) return;
    const { findings, overview, ranks } = this.run;
    const graph = this.graph instanceof LiveGraph ? this.graph : null;
    if (update.menus) ranks.offer("rank" in update.menus);
    this.toolbar.showRun(update.run);
    for (const each of [overview.layers.tree, findings, graph]) each?.showSelected(tap);
    for (const each of [findings, this.footer]) each.showCoverage(update.coverage);
    if (!update.findings) return;
    findings.show(update.findings);
    for (const each of [overview, graph]) each?.showFindings(update.findings);
  }
  /** Returns a word and a sentence for why no more frames can come, or empty ones if they can. */
  whyStopped() {
    const closed = this.model.get("closed");
    if (closed) return ["closed", closed];
    return this.isDisconnected() ? ["disconnected", DISCONNECTED] : ["", ""];
  }
  showHeader() {
    this.header.show(this.frame, this.whyStopped()[0], this.run?.overview.timeline.isBehind);
    this.controls.showPlaying(this.player.playing);
  }
  tick() {
    const [, why] = this.whyStopped();
    this.showHeader();
    this.footer.tick();
    this.run?.overview.tick();
    this.preview.tick(this.inSight, this.frame !== null);
    this.describeScreen();
    if (!this.alone) matchTheme(this.model, this.root);
    if (why) this.stop(why);
  }
  /** Leaves the last picture and its figures on show, and takes away whatever needs the kernel. */
  stop(why) {
    if (this.frame?.pane) this.footer.warn(why);
    else this.overlay.say(why);
    if (this.hasStopped) return;
    this.hasStopped = true;
    this.root.classList.add("actiscope-closed");
    const box = this.root.closest(".actiscope") ?? this.root;
    for (const each of box.querySelectorAll("select, input"))
      each.disabled = true;
    const parts = ".actiscope-layers, .actiscope-drawer, .actiscope-timeline, .actiscope-panes";
    for (const each of this.root.querySelectorAll(parts)) each.inert = true;
  }
  describeScreen(answers = null) {
    const { width, height } = this.frames.image.getBoundingClientRect();
    const size = { width, height, ratio: window.devicePixelRatio };
    const visible = this.inSight && !document.hidden && width * height > 0;
    const screen2 = {
      ...size,
      background: this.background(),
      visible,
      listsTaps: this.listsTaps,
      mostBytes: isVsCode() ? VS_CODE_FRAME_BYTES : null,
      showsGraph: Boolean(this.graph?.isOpen),
      rankStatistic: this.run?.ranks.statistic ?? null
    };
    const text = JSON.stringify(visible && screen2);
    if (text !== this.described || answers !== null) {
      this.link.send({ type: "screen", ...screen2, answers });
    }
    this.described = text;
  }
  background() {
    const colour = getComputedStyle(this.root).backgroundColor.match(/[\d.]+/g) ?? [];
    return [0, 1, 2].map((part) => Math.round(Number(colour[part] ?? 255)));
  }
  popOut(inBrowser) {
    this.footer.tell("");
    const wantsDesktop = isVsCode() || !inBrowser && THIS_MACHINE.test(location.hostname);
    if (wantsDesktop && this.model.get("has_display")) {
      this.link.send({ type: "pop out", background: this.background() });
    } else if (!openPopup(this.model, this.root)) {
      this.footer.tell(
        isVsCode() ? "No window can be opened: VS Code allows no pop-ups, and the kernel's machine has no display." : "The browser blocked the window. Allow pop-ups for this page."
      );
    }
  }
  press(key, shift = false) {
    if (key === "?" || key === "Escape" && !this.keyList.hidden) {
      this.keyList.hidden = !this.keyList.hidden;
    } else if (key === "Escape" && this.alone) window.close();
    else if (key.toLowerCase() === "p") this.player.toggle();
    else
      this.link.send({ type: "key", key: shift && key.startsWith("Arrow") ? `Shift+${key}` : key });
  }
  handle(event) {
    switch (event.type) {
      case "resize":
        this.describeScreen();
        break;
      case "show":
      case "hide":
        this.inSight = event.type === "show";
        this.describeScreen();
        break;
      case "pointer_down":
        this.dragFrom = [event.x, event.y];
        break;
      case "pointer_move":
        this.dragFrom = event.buttons.includes(1) ? this.dragFrom ?? [event.x, event.y] : null;
        this.move(event.x, event.y);
        break;
      case "pointer_leave":
        this.point(null);
        break;
      case "double_click":
        this.link.send({ type: "fit" });
        break;
      case "key_down":
        if (event.modifiers.every((key) => key === "Shift"))
          this.press(event.key, event.modifiers.length > 0);
        break;
    }
  }
  move(x, y) {
    if (this.dragFrom) {
      this.link.send({ type: "drag", dx: x - this.dragFrom[0], dy: y - this.dragFrom[1] });
      this.dragFrom = [x, y];
      this.point(null);
      return;
    }
    this.point(this.frames.image.matches(":hover") ? [x, y] : null);
  }
  point(at2) {
    if (!at2 && !this.isPointing) return;
    this.isPointing = at2 !== null;
    this.overlay.point(this.hasStopped ? null : at2);
    this.link.send({ type: "pointer", at: at2 });
  }
};

// src/widget.ts
var widget_default = () => {
  let lasting;
  return {
    initialize({ model }) {
      lasting = model;
      for (const name of ["pop_out_key", "cell"])
        model.on(`change:${name}`, () => takeOverPopup(model));
      takeOverPopup(model);
      restoreOutputs(model);
    },
    /** popup.ts sets `alone` for a viewport that has a browser window to itself. */
    render({ model, el, alone }) {
      if (!alone && model.get("front_end") === "marimo") el.classList.add("actiscope-in-marimo");
      const viewport = new Viewport(el, lasting ?? model, alone === true);
      return () => viewport.close();
    }
  };
};
export {
  widget_default as default
};
/*! Bundled license information:

@dagrejs/dagre/dist/dagre.esm.js:
  (*! For license information please see dagre.esm.js.LEGAL.txt *)
*/
