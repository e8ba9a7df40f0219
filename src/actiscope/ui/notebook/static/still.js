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

// src/menus.ts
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
    const times = add(this.line, "before-after");
    this.before = addButton(times, "before", "Before the problem", () => this.goTo(true));
    this.before.title = "Show the layer's last picture from before the problem began";
    this.after = addButton(times, "after", "With the problem", () => this.goTo(false));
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
    const cause = first && list.filter((e, at) => !e.isEffect && at <= list.indexOf(first)).pop();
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
function isOver(run) {
  return run?.[0] === "recorded" || run?.[0] === "ended";
}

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

// src/header.ts
var LIVE_SECONDS = 2;
var MEANINGS = {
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
      Object.assign(this.lamp, { title: MEANINGS[state] ?? "" }).dataset.state = state;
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
var KEYS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };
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
      const direction = KEYS[event.key];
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
      (at) => JSON.stringify([update.panes[at]?.tap, update.panes[at]?.kind, panes[at]?.slice])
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
      for (const [index, word, value, colour, ink] of tokens ?? []) {
        const shown = word.replaceAll("\n", "\\n").replaceAll("	", "\\t");
        const token = addElement(text, "span", "token", shown);
        token.title = `${value} at ${index}`;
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
    for (const [at, extra] of this.extras.entries()) write(extra, extras[at] || "");
    const whole = [tap, title, when?.phase, minus, when && time, range].filter(Boolean).join(" · ");
    if (this.title.title !== whole) this.title.title = whole;
    write(this.reason, heading.message ?? "");
    this.showTokens(pane?.text ?? null);
  }
};

// src/profiles.ts
function addProfile(parent, { name, lows, highs, at }) {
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
  addShape(chart, "path", { class: "actiscope-here", d: `M${at * lows.length} 0V1` });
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
  point(at) {
    this.pointer = at;
    show(this.tip, at && this.hovering);
    if (!at || !this.hovering) return;
    const [x, y] = at;
    const shift = (flip) => flip ? `calc(-100% - ${GAP}px)` : `${GAP}px`;
    const across = shift(x > this.root.clientWidth / 2);
    const down = shift(y > this.root.clientHeight / 2);
    this.tip.style.transform = `translate(${x}px, ${y}px) translate(${across}, ${down})`;
  }
};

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
    const rows = [...names.keys()].filter((at) => at % every === Math.floor(every / 2));
    const labels = this.label(rows.map((at) => [(at + 0.5) / names.length, names[at] ?? ""]));
    return new Map(labels.map((label, at) => [rows[at], label]));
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
function indexAt(share2, count2) {
  return Math.min(Math.max(Math.floor(share2 * count2), 0), count2 - 1);
}
function paint(canvas, cells, columns, colours) {
  const colourOf = (level) => typeof colours === "function" ? colours(level) : colours.subarray(4 * level, 4 * level + 4);
  const image = new ImageData(columns, cells.length / columns);
  for (const [at, cell] of cells.entries()) {
    if (cell === BLANK) continue;
    image.data.set(
      cell === BROKEN ? MAGENTA : cell === ZERO ? BLACK : colourOf(cell - FIRST_LEVEL),
      4 * at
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
    const levels = Uint8Array.from({ length: LEVELS }, (_, at) => at + FIRST_LEVEL);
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

// src/scalars.ts
function shareOf({ first, last, isLog }, pass) {
  const [at, length] = [Math.min(Math.max(pass, first), last) - first + 0.5, last - first + 1];
  return isLog ? Math.log1p(at) / Math.log1p(length) : at / length;
}
function passAt({ first, last, isLog }, share2) {
  const length = last - first + 1;
  const at = isLog ? Math.expm1(share2 * Math.log1p(length)) : share2 * length;
  return Math.min(Math.max(first + Math.floor(at), first), last);
}
function timeLabels({ times, end, isLog }, gaps) {
  const [first = end] = times;
  const mostRise = 4 * (end - first) / times.length + 1;
  const rises = times.map((time, at) => (times[at + 1] ?? end) - time);
  const labels = /* @__PURE__ */ new Map();
  if (!isLog && rises.every((rise) => rise >= 0 && rise <= mostRise)) {
    const least = Math.max((end - first) / gaps, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = power * ([1, 2, 5].find((each) => each * power >= least) ?? 10);
    for (let time = gap * Math.ceil(first / gap); time < end; time += gap) {
      const next = [...times, end].findIndex((each) => each >= time);
      labels.set(time, times[next] === time ? next : next - 1);
    }
  } else {
    for (let tick = 0; tick < gaps; tick++) {
      const column = Math.round(tick * times.length / gaps);
      const time = times[column] ?? end;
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
    const points = lows.flatMap((least, at) => {
      const most = highs[at];
      return least === null || most == null ? [] : [most, least].map((each) => `${at + 0.5} ${y(each).toFixed(3)}`);
    });
    this.svg.setAttribute("viewBox", `0 0 ${lows.length || 1} 1`);
    this.broken.setAttribute("d", broken.map((at) => `M${at} 0h1v1h-1z`).join(""));
    this.line.setAttribute("d", points.length ? `M${points.join("L")}` : "");
    this.line.setAttribute("class", points.length === 2 ? "actiscope-lone-point" : "");
    const [bottom, top] = high > low ? rangeEnds(low, high) : ["", ""];
    const middle = high === low ? "constant" : isLog ? "log" : "";
    for (const [at, text] of [top, middle, bottom].entries()) write(this.ends[at], text);
  }
};

// src/tree.ts
var ROW = 20;
var SPARE_ROWS = 4;
var LEVELS2 = ["over", "note", "warning"];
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
    for (const [at, [name]] of levels.size ? this.branches.entries() : []) {
      const level = levels.get(name);
      for (let up = level ? at : -1; up >= 0; up = this.branches[up]?.[1] ?? -1) {
        const known = LEVELS2.indexOf(this.levelsWithin.get(up) ?? "");
        if (level && LEVELS2.indexOf(level) > known) this.levelsWithin.set(up, level);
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
    const flat = this.order?.filter((at) => kept[at]);
    for (let at = branches.length - 1; at >= 0; at--) {
      const parent = branches[at]?.[1] ?? -1;
      if (kept[at] && parent >= 0) kept[parent] = true;
    }
    for (const [at, [, parent]] of branches.entries()) {
      const above = branches[parent]?.[0];
      if (above !== void 0 && (!kept[parent] || !search && this.folded.has(above)))
        kept[at] = false;
    }
    this.listed = flat ?? [...kept.keys()].filter((at) => kept[at]);
    this.body.style.height = `${ROW * this.listed.length}px`;
    this.body.replaceChildren();
    this.made.clear();
    this.draw();
  }
  draw() {
    const first = Math.max(Math.floor(this.scroller.scrollTop / ROW) - SPARE_ROWS, 0);
    const lines = Math.ceil(this.scroller.clientHeight / ROW) + 2 * SPARE_ROWS;
    const shown = this.listed.slice(first, first + lines);
    for (const [at, { row }] of this.made) {
      if (shown.includes(at)) continue;
      row.remove();
      this.made.delete(at);
    }
    for (const [offset, at] of shown.entries()) this.drawRow(at, first + offset);
    const names = shown.map((at) => this.branches[at]?.[0] ?? "");
    const hasMoved = names.join("\n") !== this.inSight.join("\n");
    this.inSight = names;
    if (hasMoved) this.moved();
  }
  /** Reuses the row's element, since replacing it between a press and a release loses the click. */
  drawRow(at, line) {
    const [name = ""] = this.branches[at] ?? [];
    const made = this.made.get(at) ?? { row: this.addRow(at, line), state: "" };
    this.made.set(at, made);
    const { row } = made;
    const isSelected = String(name === this.selected);
    if (row.ariaSelected !== isSelected) row.ariaSelected = isSelected;
    const isFolded = row.ariaExpanded === "false";
    const level = (isFolded ? this.levelsWithin.get(at) : this.levels.get(name)) ?? "";
    if (row.dataset.level !== level) row.dataset.level = level;
    const state = this.stateOf(name);
    if (state === made.state) return;
    made.state = state;
    while (row.childElementCount > 1) row.lastElementChild?.remove();
    this.fill(row, name, at);
  }
  addRow(at, line) {
    const [name = "", parent = -1, kind = ""] = this.branches[at] ?? [];
    const row = add(this.body, "branch");
    Object.assign(row, { role: "treeitem", title: kind ? `${name} (${kind})` : name });
    const depth = this.order ? 0 : this.depths[at] ?? 0;
    row.ariaLevel = String(depth + 1);
    row.style.top = `${ROW * line}px`;
    row.dataset.tap = name;
    row.addEventListener("click", () => {
      if (row.ariaExpanded && this.isOnlyAGroup(name)) this.fold(name, !this.folded.has(name));
      else this.select(name, at);
    });
    const label = add(row, "twig");
    label.style.paddingLeft = `${Math.min(6 * depth, 60)}px`;
    const fold = addElement(label, "span", "fold");
    if (!this.order && this.branches[at + 1]?.[1] === at) {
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
    const names = this.listed.map((at) => this.branches[at]?.[0] ?? "");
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
    (share2, at) => `V${1 - Math.sqrt(share2 / most)}H${(at + 1) / shares.length}`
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
    for (const [at, [name]] of branches.entries()) {
      const isBlock = /\d$/.test(name) && branches[at + 1]?.[1] === at;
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
  const key = (at) => {
    const value = values[at];
    if (typeof value !== "number") return -Number.MAX_VALUE;
    return isLargestFirst ? -value : value;
  };
  return [...values.keys()].filter((at) => values[at] !== null).sort((a, b) => key(a) - key(b));
}
function spark(values) {
  const known = values.filter((each) => typeof each === "number");
  const [low, high] = [Math.min(0, ...known), Math.max(0, ...known)];
  const points = values.map((value, at) => {
    if (typeof value !== "number") return "";
    const y = 1 - (value - low) / (high - low || 1);
    const start = typeof values[at - 1] === "number" ? "L" : "M";
    return `${start}${at / values.length} ${y}H${(at + 0.5) / values.length}`;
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
    const cut = own[0]?.isBlock ? sharedPrefix(labels).slice(0, -1).lastIndexOf(".") + 1 : 0;
    const short = labels.map(
      (label) => label === title ? "its output" : label.slice(label.startsWith(`${title}.`) ? title.length + 1 : cut)
    );
    for (const [at, label] of plot.labelRows(short)) {
      const band = own[at];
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
      const [at, column] = this.pointed;
      const parts = [`${timeline.unit} ${count(timeline.times[column] ?? 0)}`];
      const band = chart.bands[at ?? -1];
      if (at !== null && band) {
        const isGap = chart.gaps[at]?.some(([start, stop]) => start <= column && column < stop);
        const cell = bytesOf(this.buffers)[1]?.[at * chart.columns + column] ?? BLANK;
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
var KEYS2 = {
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
    this.pictures.setAttribute("d", axis.pictures.map((at) => `M${at + 0.5} 0v1`).join(""));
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
    for (const [at, { firstPass }] of this.findings.entries()) {
      const flag = this.marks.children[at];
      show(flag, axis && axis.first <= firstPass);
      if (axis) flag.style.left = `${100 * shareOf(axis, firstPass)}%`;
    }
  }
  labelTimes(axis) {
    const { first, last, times, end, unit } = axis;
    this.labelledWidth = this.ticks.clientWidth;
    const gaps = Math.max(Math.floor(this.labelledWidth / TICK_SPACING), 1);
    const middle = last - first < times.length ? 0.5 : 0;
    const labels = /* @__PURE__ */ new Map();
    for (const [time, column] of timeLabels(axis, gaps))
      if (column < 0.85 * times.length) labels.set(time, (column + middle) / times.length);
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
      const key = KEYS2[event.key];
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

// src/still.ts
var ExportedPage = class {
  constructor(content) {
    this.content = content;
    this.picture = content.view;
    this.places = new Map(content.overview.rows.map(([tap], at) => [tap, at]));
    const handle = (request) => this.handle(request);
    const layout = new Layout(addElement(document.body, "main", "view"), true);
    const { toolbar, banners, main } = layout;
    addElement(toolbar, "h1", "run-title", content.title);
    add(toolbar, "written", `written by actiscope, ${content.written}`);
    this.back = addButton(
      toolbar,
      "back",
      "Back to the opening picture",
      () => this.show(content.view)
    );
    const findings = new FindingList(
      toolbar,
      banners,
      handle,
      (chart) => this.overview.open(chart)
    );
    banners.append(findings.popover.panel);
    this.overview = new Overview(layout, handle, () => true, false);
    add(banners, "problem", content.notice).role = "note";
    if (!content.notice.includes(content.ending)) add(banners, "ending", content.ending);
    this.header = new Header(main, false);
    const picture = add(main, "picture");
    this.image = addElement(picture, "img", "image");
    this.overlay = new Overlay(picture, handle);
    const readings = add(main, "readings");
    this.legend = new ColourBar(readings, handle);
    this.statistics = new StatsPanel(readings);
    this.footer = new Footer(layout, "");
    findings.showCoverage(content.coverage);
    this.footer.showCoverage(content.coverage);
    findings.show(content.findings);
    findings.popover.open(content.findings.list.length > 0);
    this.overview.showFindings(content.findings);
    this.show(content.view);
    this.overview.open();
  }
  content;
  back;
  overview;
  header;
  image;
  overlay;
  legend;
  statistics;
  footer;
  places;
  picture;
  asked = null;
  get tap() {
    return this.picture.headings[this.picture.active]?.tap ?? null;
  }
  handle(request) {
    const { content } = this;
    if (request.type === "select") {
      this.showTap(request.tap);
    } else if (request.type === "cell") {
      const band = content.overview.charts[this.asked?.statistic ?? ""]?.chart?.bands[request.band ?? -1];
      if (band) this.showTap(band.first);
    } else if (request.type === "finding") {
      const own = content.evidence.find(
        ([kind, tap, pass]) => kind === request.kind && tap === request.tap && pass === request.pass
      );
      if (own) this.show(own[3]);
      else this.showTap(request.tap);
      this.image.scrollIntoView({ block: "nearest" });
    } else if (request.type === "key") {
      this.show({ ...this.picture, active: Number(request.key) - 1 });
    } else if (request.type === "overview") {
      if (JSON.stringify(request) === JSON.stringify(this.asked)) return;
      this.asked = request;
      queueMicrotask(() => this.answer(request));
    }
  }
  showTap(tap) {
    const { view, taps } = this.content;
    const [width, height] = view.size;
    const message = "No picture of this layer was exported with this page.";
    const heading = {
      tap,
      kind: "output",
      title: "output",
      waveform: null,
      message,
      when: null,
      mark: null
    };
    const headings = [{ ...heading, box: [0, 0, width, height] }];
    const none = { ...view, image: null, active: 0, headings, panes: [] };
    this.show(taps.find(([name]) => name === tap)?.[1] ?? none);
  }
  show(picture) {
    this.picture = picture;
    const frame = frameOf(picture);
    this.image.hidden = !picture.image;
    if (picture.image) this.image.src = picture.image;
    this.image.alt = `A picture of ${this.tap}`;
    this.back.hidden = picture.headings === this.content.view.headings;
    this.header.show(frame, "closed");
    this.overlay.show(frame);
    this.legend.show(frame.pane?.legend, false);
    this.statistics.show(frame.pane);
    this.footer.showNotes(
      frame,
      picture.squeezed && "image quality is lowered to keep this page small"
    );
    this.overview.layers.tree.showSelected(this.tap);
    if (this.asked) this.answer({ ...this.asked, afresh: false });
  }
  answer({ statistic, rows, afresh, isSorted }) {
    const { places, tap } = this;
    const { overview } = this.content;
    const {
      chart = null,
      buffers = [],
      sparks = [],
      values = [],
      bands = []
    } = overview.charts[statistic] ?? {};
    const [, distribution = null, cells = ""] = overview.distributions.find(([name]) => name === tap) ?? [];
    const selected = bands[places.get(tap ?? "") ?? -1] ?? [];
    const valueAt2 = (name) => values[places.get(name) ?? -1] ?? null;
    const listed = rows.flatMap((name) => {
      const at = places.get(name) ?? -1;
      const row = overview.rows[at]?.[1];
      const statistics = { ...row?.statistics, [statistic]: valueAt2(name) };
      return row ? [[name, { ...row, statistics, spark: sparks[at] ?? [] }]] : [];
    });
    this.overview.show(
      {
        type: "overview",
        viewport: "",
        ...afresh ? { tree: overview.tree, timeline: overview.timeline } : {},
        chart: chart && { ...chart, selected, distribution },
        rows: Object.fromEntries(listed),
        values: isSorted ? overview.tree.map(([name]) => valueAt2(name)) : null,
        scalars: overview.scalars,
        signals: Object.keys(overview.charts)
      },
      [...buffers, cells].map(decoded)
    );
  }
};
function frameOf({ headings, panes, active, size }) {
  const isLayer = headings.length > MOST_PANES;
  const update = { panes: headings, active, size, isLayer };
  const pane = panes[active] ?? null;
  return { update, heading: headings[active], pane, panes, takenAt: 0, delay: 0 };
}
function decoded(text) {
  return new DataView(Uint8Array.from(atob(text), (each) => each.charCodeAt(0)).buffer);
}
new ExportedPage(JSON.parse(document.getElementById("actiscope-content")?.textContent ?? ""));
